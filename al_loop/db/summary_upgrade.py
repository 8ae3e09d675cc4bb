"""Converts the round summaries stored by version 0.1.0 to the current metric names."""

from typing import Any

from sqlalchemy import Connection

from al_loop.db.repositories.labels import get_reviewer_names
from al_loop.db.repositories.run_state import MANIFEST


def upgrade_summary(connection: Connection, summary: dict[str, Any]) -> dict[str, Any]:
    """Return `summary` in the current form. The stored row is not changed."""
    if "estimated_agreement" in summary:
        return summary
    estimates: dict[str, Any] = {"estimated_accuracy": None, "estimated_agreement": None}
    if estimate := summary["estimated_accuracy"]:
        is_tuned = MANIFEST.read(connection)["model.tune"]
        is_by_people = set(estimate["against"].split(" and ")) <= get_reviewer_names(connection)
        metric = "accuracy" if is_by_people and not is_tuned else "agreement"
        estimate = {metric if key == "accuracy" else key: value for key, value in estimate.items()}
        estimates[f"estimated_{metric}"] = estimate | {"model_round": summary["round"]}
    scores = {
        split: summary[split] and _upgrade_scores(summary[split]) for split in ("test", "pool")
    }
    return summary | estimates | scores


def _upgrade_scores(scores: dict[str, Any]) -> dict[str, Any]:
    """Rename the stored scores to `matched_*`. Scores by name are None: they need gold labels."""
    upgraded = dict(scores)
    for key in ("accuracy", "micro_f1"):
        if key in scores:
            upgraded |= {key: None, f"matched_{key}": scores[key]}
    if "thresholds" in scores:
        upgraded["thresholds"] = list(map(_upgrade_scores, scores["thresholds"]))
    return upgraded
