"""Runs callables as Ray tasks."""

from collections.abc import Callable, Generator, Sequence
from typing import Any

import ray

from al_loop.distributed.cluster import MAX_RETRIES, get_worker_resources
from al_loop.exceptions import UserError, WorkerError


def run_as_tasks[Argument, Result](
    calls: Sequence[tuple[Callable[[Argument], Result], str | None]], argument: Argument
) -> Generator[tuple[int, Result]]:
    """Yield the index and result of each call as it completes. An error cancels the other calls.

    Args:
        calls: Each callable with its device. It must be resumable, because it is retried if its
            worker dies.
        argument: Passed to every callable.
    """
    task: Any = ray.remote(max_retries=MAX_RETRIES)(_run_task)
    argument_reference = ray.put(argument)
    pending = {
        task.options(**get_worker_resources(device)[1]).remote(call, argument_reference): index
        for index, (call, device) in enumerate(calls)
    }
    try:
        while pending:
            (completed,), _ = ray.wait(list(pending))
            result = ray.get(completed)
            if isinstance(result, UserError):
                raise result
            yield pending.pop(completed), result
    except ray.exceptions.WorkerCrashedError, ray.exceptions.OutOfMemoryError:
        raise WorkerError(
            "A Ray task crashed repeatedly, possibly out of memory. See Ray's logs, then run the "
            "same command again."
        ) from None
    finally:
        for reference in pending:
            ray.cancel(reference, force=True)


def _run_task[Argument, Result](
    call: Callable[[Argument], Result], argument: Argument
) -> Result | UserError:
    try:
        return call(argument)
    except UserError as error:  # Returned, because Ray would wrap it in a traceback.
        return error
