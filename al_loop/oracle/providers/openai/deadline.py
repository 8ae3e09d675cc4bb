"""A deadline for a whole HTTP request. The HTTP client's timeouts apply only to each read."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextvars import ContextVar
from typing import override

import httpx2

_deadline: ContextVar[float] = ContextVar("deadline")


def call_with_deadline[Result](function: Callable[[], Result], seconds: float) -> Result:
    """Return `function()`, which runs in a daemon thread so that no blocked read can delay this.

    Raises:
        TimeoutError: It did not return within `seconds`.
    """
    future: Future[Result] = Future()
    deadline = time.monotonic() + seconds

    def run_function() -> None:
        _deadline.set(deadline)
        try:
            future.set_result(function())
        except BaseException as error:  # It is raised again in the caller's thread.
            future.set_exception(error)

    threading.Thread(target=run_function, daemon=True).start()
    return future.result(min(seconds, threading.TIMEOUT_MAX))


def limit_response_stream(response: httpx2.Response) -> None:
    """Close `response` at the deadline, so that the server stops. This is an HTTP event hook."""
    assert isinstance(response.stream, httpx2.SyncByteStream)
    response.stream = _DeadlineStream(response.stream, _deadline.get())


class _DeadlineStream(httpx2.SyncByteStream):
    def __init__(self, stream: httpx2.SyncByteStream, deadline: float) -> None:
        self._stream = stream
        self._deadline = deadline

    @override
    def __iter__(self) -> Iterator[bytes]:
        for chunk in self._stream:
            if time.monotonic() > self._deadline:
                raise httpx2.ReadTimeout("The response did not end before the deadline.")
            yield chunk

    @override
    def close(self) -> None:
        self._stream.close()
