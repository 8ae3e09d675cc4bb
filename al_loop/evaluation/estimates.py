"""Compares held-out predictions with the labels of the random sample."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from al_loop.data.ids import RowId
from al_loop.data.labels import Prediction, StoredLabel
from al_loop.db.database import Connection
from al_loop.db.repositories.labels import get_rows_labelled_before
from al_loop.db.repositories.relations import read_relation_schema
from al_loop.db.repositories.rounds import read_predictions
from al_loop.db.repositories.run_state import MANIFEST
from al_loop.metrics.intervals import estimate_proportion
from al_loop.run_store.holdout import has_holdout


@dataclass(frozen=True)
class SampleComparison:
    """The outcome for each sampled pair whose prediction was not trained on its label.

    Attributes:
        model_round: The round that made the predictions.
        matches: Whether each prediction equals its label.
        confidences: The confidence of each prediction.
        authors: The authors of the labels.
    """

    model_round: int
    matches: list[bool]
    confidences: list[float]
    authors: list[str]

    def compute_estimate(self, metric: Literal["accuracy", "agreement"]) -> dict[str, Any] | None:
        """Return the match rate under the key `metric`, with its interval, or None if empty."""
        interval = estimate_proportion(sum(self.matches), len(self.matches), metric)
        details = {"against": " and ".join(self.authors), "model_round": self.model_round}
        return interval and {**interval, **details}


def compare_with_sample(
    connection: Connection,
    round_number: int,
    predictions: Mapping[RowId, Prediction],
    labels: Mapping[RowId, StoredLabel],
) -> SampleComparison:
    """Compare `labels` with `predictions`, or the previous round's if the model trained on them."""
    manifest, model_round = MANIFEST.read(connection), round_number
    if round_number and labels and not has_holdout(manifest):
        # Every label trains weights that predict its own pair, so no fold is held out.
        model_round -= 1
        predictions = read_predictions(connection, model_round)
        trained_row_ids = get_rows_labelled_before(connection, round_number)
        labels = {
            row_id: label for row_id, label in labels.items() if row_id not in trained_row_ids
        }
    resolve = read_relation_schema(connection).resolve
    return SampleComparison(
        model_round,
        [
            resolve(predictions[row_id].category) == resolve(labels[row_id].category)
            for row_id in labels
        ],
        [predictions[row_id].confidence for row_id in labels],
        sorted({label.author for label in labels.values()}),
    )
