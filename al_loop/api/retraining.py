"""Trains a run's model on reviews, using only the run's directory."""

from collections.abc import Callable

from al_loop.api.execution import execute_run
from al_loop.api.jobs import RetrainingJob
from al_loop.model.base import Classifier
from al_loop.run_store.directory import RunDirectory
from al_loop.run_store.run_status import RoundSummary, RunStatus
from al_loop.utils.files import AnyPath
from al_loop.utils.progress import Progress, null_progress


def retrain(
    run: AnyPath,
    *,
    device: str | None = None,
    classifier: type[Classifier] | None = None,
    progress: Progress = null_progress,
    on_round: Callable[[RoundSummary], None] = lambda summary: None,
) -> RunStatus:
    """Add a round that trains on the reviews since the last round. No oracle is queried.

    The run's database holds no gold labels, so this round has no scores against them.

    Args:
        run: A run's directory.
        device: Such as "cpu" or "cuda". By default, the fastest.
        classifier: The class that the run was started with, if it was not the default.
        progress: Shows progress bars.
        on_round: Called with the new round's summary.
    """
    job = RetrainingJob(
        RunDirectory(run), device, classifier=classifier, progress=progress, on_round=on_round
    )
    return execute_run(job)
