"""Rows, the unit of reading: each is parsed, reported or skipped as a whole."""

from collections.abc import Callable, Iterable

from al_loop.data.pair import Pair


class InvalidRowError(Exception):
    """An error in one row. The message is the cause; the caller adds the file and the location."""


class UnusableAnnotationError(InvalidRowError):
    """A well-formed annotation that cannot be a pair. It is left out and logged."""


class InvalidFileError(Exception):
    """An error that stops the reading of a file. The caller adds the file name."""


ParsedItem = Pair | UnusableAnnotationError
"""A parser yields the error, instead of raising it, to keep the other pairs of its row."""

Row = tuple[str, Pair | Callable[[], Iterable[ParsedItem]]]
"""A location, such as "line 3", and either a pair or a function that parses the row's pairs.

The function may raise InvalidRowError, and reading can then continue with the next row. A pair
whose id is "" receives a generated id.
"""
