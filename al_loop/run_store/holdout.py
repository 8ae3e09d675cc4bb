"""Tells whether a run's pool predictions are held out from their own labels."""

from collections.abc import Mapping
from typing import Any


def has_holdout(settings: Mapping[str, Any]) -> bool:
    """Return whether each pool pair is predicted by a fold that did not train on its label."""
    # A tuned encoder layer is common to all folds, so it is trained on every label.
    return settings["model.folds"] >= 2 and not settings["model.tune"]
