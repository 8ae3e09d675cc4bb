"""Callback types through which the library reports progress, independent of the display."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

Advance = Callable[[int], None]
Progress = Callable[[str, int], AbstractContextManager[Advance]]
"""Used as `with progress("Encoding", total) as advance: ... advance(amount)`."""


@contextmanager
def null_progress(description: str, total: int) -> Iterator[Advance]:
    """Yield a callback that discards progress updates."""
    yield lambda amount: None
