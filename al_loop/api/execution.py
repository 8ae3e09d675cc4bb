"""The entry point that `run`, `retrain` and `compare` share."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from al_loop.active_learning.loop import RunOutcome
from al_loop.active_learning.training import BaseTrainer
from al_loop.db.repositories.run_state import OUTCOME
from al_loop.exceptions import UserError
from al_loop.reporting.run_report import report
from al_loop.run_store.directory import RunDirectory
from al_loop.run_store.predictions_file import write_final_predictions
from al_loop.run_store.run_status import RunStatus, status


class PreparedRun(NamedTuple):
    """An open run. `run_rounds` does the work, and returns None for a plain "finished"."""

    trainer: BaseTrainer
    run_rounds: Callable[[], RunOutcome | None]


class RunJob(Protocol):
    """Work on the run in `directory`."""

    @property
    def directory(self) -> RunDirectory: ...

    def prepare_run(self) -> AbstractContextManager[PreparedRun | None]:
        """Lock and open the run. The context's value is None if there is no work."""


def execute_run(job: RunJob) -> RunStatus:
    """Run `job`, record its outcome even on failure, and write the predictions and the report."""
    with job.prepare_run() as prepared:
        if prepared:
            _run_and_record_outcome(prepared, job.directory)
            report(job.directory.path)
    return status(job.directory.path)


def _run_and_record_outcome(prepared: PreparedRun, directory: RunDirectory) -> None:
    database = prepared.trainer.database

    database.commit(OUTCOME.write, RunOutcome("running")._asdict())
    try:
        prepared.trainer.predict_added_data()
        outcome = prepared.run_rounds() or RunOutcome("finished")
        with database.read() as connection:
            write_final_predictions(connection, directory)
    except Exception as error:
        # Another library's message could contain an API key, so only its type is stored.
        reason = str(error) if isinstance(error, UserError) else type(error).__name__
        database.commit(OUTCOME.write, RunOutcome("failed", reason)._asdict())
        raise
    database.commit(OUTCOME.write, outcome._asdict())
