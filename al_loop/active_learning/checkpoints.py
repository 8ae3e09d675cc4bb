"""Saves and loads each round's model, whether it classifies pairs or passages."""

import logging
from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Protocol

from al_loop.db.database import Database
from al_loop.model.base import DamagedCheckpointError
from al_loop.model.config import ModelConfig
from al_loop.run_store.directory import RunDirectory
from al_loop.utils.progress import Progress, null_progress

log = logging.getLogger(__name__)


class Checkpointable(Protocol):
    def save_checkpoint(self, directory: Path) -> None: ...

    def load_checkpoint(self, directory: Path) -> None: ...


@dataclass(eq=False)
class CheckpointManager[Model: Checkpointable, Output](ABC):
    """Holds one classifier, and tracks which round's weights it has.

    Attributes:
        database: The database of the current run.
        directory: The directory that holds the checkpoints.
        config: The model's settings.
        seed: The run's seed.
        device: Such as "cpu" or "cuda". None selects the fastest.
        progress: Shows progress bars.
    """

    database: Database
    directory: RunDirectory
    config: ModelConfig
    _: KW_ONLY
    seed: int
    device: str | None = None
    progress: Progress = null_progress
    _loaded_round: int | None = field(default=None, init=False)
    _pool_predictions: Output | None = field(default=None, init=False)

    @abstractmethod
    def discover_relations(self) -> list[int]:
        """Train round 0, and return the relation ids of its clusters."""

    @abstractmethod
    def train_round(self, round_number: int, *, rebuild: bool = False) -> None:
        """Train a round on every effective label.

        With `rebuild`, labels and relation changes of later rounds are excluded.
        """

    def load_round_model(self, round_number: int) -> Model:
        """Return the classifier with a round's weights. A damaged checkpoint is retrained."""
        if self._loaded_round != round_number:
            path = self.directory.get_checkpoint_path(round_number)
            self._loaded_round = None
            try:
                self._classifier.load_checkpoint(path)
            except DamagedCheckpointError:
                if round_number == 0:
                    raise
                log.warning(
                    f"The model of round {round_number} is damaged, so it is trained again."
                )
                self.train_round(round_number, rebuild=True)
                self._classifier.load_checkpoint(path)
            self._set_loaded_round(round_number)
        return self._classifier

    @property
    @abstractmethod
    def _classifier(self) -> Model:
        """Built on first use, so that a run with nothing left to train never imports torch."""

    def _save_checkpoint(self, round_number: int) -> None:
        self.directory.save_checkpoint(round_number, self._classifier.save_checkpoint)
        self._set_loaded_round(round_number)

    def _set_loaded_round(self, round_number: int) -> None:
        """Record a change of weights, which makes the cached predictions stale."""
        self._loaded_round, self._pool_predictions = round_number, None
