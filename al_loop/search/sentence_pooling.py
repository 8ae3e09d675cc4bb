"""Reads and applies the pooling mode that a sentence-transformers model declares."""

import json
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
from huggingface_hub.errors import LocalEntryNotFoundError, RemoteEntryNotFoundError
from torch import Tensor

from al_loop.exceptions import ModelError
from al_loop.search.config import DefaultRecipe, PaperRecipe

# Each maps hidden states, [texts, tokens, D], and an attention mask, [texts, tokens, 1], to
# [texts, D]. The result is normalized afterwards, so a sum is equivalent to a mean.
POOLING_FUNCTIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "mean": lambda hidden, mask: (hidden * mask).sum(dim=1),
    "weightedmean": lambda hidden, mask: (hidden * mask * mask.cumsum(1)).sum(dim=1),
    "max": lambda hidden, mask: hidden.masked_fill(mask == 0, -torch.inf).amax(dim=1),
    "cls": lambda hidden, mask: (hidden * mask * (mask.cumsum(1) == 1)).sum(dim=1),
    "lasttoken": lambda hidden, mask: (hidden * mask * (mask.cumsum(1) == mask.sum(1, True))).sum(
        1
    ),
}

log = logging.getLogger(__name__)


def read_pooling_mode(name: str) -> str:
    """Return the key of `POOLING_FUNCTIONS` that the model declares, or "mean" if it has none.

    Raises:
        ModelError: The model declares an unknown mode, or concatenates several.
    """
    if name in (DefaultRecipe.sentence_encoder, PaperRecipe.encoder):
        return "mean"  # Both declare it. Skipping the request keeps offline searches fast.
    modules = _read_json(name, "modules.json") or []
    paths = {module["type"].rpartition(".")[2]: module["path"] for module in modules}
    if skipped := paths.keys() - {"Transformer", "Pooling", "Normalize"}:
        log.warning(f"These modules of {name} are not applied: {', '.join(sorted(skipped))}.")
    config = _read_json(name, f"{paths['Pooling']}/config.json") if "Pooling" in paths else None
    if config is None:
        return "mean"
    # Older files have one flag per mode, such as pooling_mode_cls_token.
    flags = [key for key, value in config.items() if key.startswith("pooling_mode_") and value]
    declared = config.get("pooling_mode") or [flag.removeprefix("pooling_mode_") for flag in flags]
    modes = [declared] if isinstance(declared, str) else declared
    if len(modes) == 1 and (mode := modes[0].partition("_")[0]) in POOLING_FUNCTIONS:
        return str(mode)
    raise ModelError(
        f"The sentence encoder {name} declares the pooling modes {modes}. "
        f"Choose a model with one of: {', '.join(POOLING_FUNCTIONS)}."
    )


def _read_json(name: str, filename: str) -> Any:
    """Parse a file of a local or hub model. Return None if the file is not available."""
    if Path(name).is_dir():
        path = Path(name, filename)
        return json.loads(path.read_bytes()) if path.exists() else None
    try:
        # A cached result that is not a path records that the repository has no such file.
        cached = huggingface_hub.try_to_load_from_cache(name, filename)
        location = cached or huggingface_hub.hf_hub_download(name, filename)
    except RemoteEntryNotFoundError:
        return None
    except LocalEntryNotFoundError:
        log.warning(f"Cannot download {filename} of {name}, so mean pooling is used.")
        return None
    return json.loads(Path(location).read_bytes()) if isinstance(location, str) else None
