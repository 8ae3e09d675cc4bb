"""Silences library logs during model loading, and converts failures to one-line errors."""

import errno
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import huggingface_hub
import transformers
from safetensors import SafetensorError

from al_loop.exceptions import ModelError, StorageError

log = logging.getLogger(__name__)


@contextmanager
def wrap_model_loading(kind: str, name: str, parameter: str) -> Iterator[dict[str, Any]]:
    """Wrap the calls that load a model, and yield the keywords for each `from_pretrained`.

    Args:
        kind: The model's role in messages, such as "encoder".
        name: A Hugging Face model name, or a directory.
        parameter: The parameter that selects the model, for error messages.
    """
    # They would list the weights of the heads that are not used, and each retry of a request.
    levels = {
        library: library.logging.get_verbosity() for library in (transformers, huggingface_hub)
    }
    for library in levels:
        library.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    is_cached = False
    try:
        if not (is_cached := _is_cached(name)):
            log.info(f"Downloading the {kind} {name}, which is needed only once.")
        yield {"local_files_only": is_cached}
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        if reason := _find_full_disk_reason(error):
            raise StorageError(
                f"Cannot download the {kind} {name} to {huggingface_hub.constants.HF_HUB_CACHE}: "
                f"{reason}. Free some space, or set HF_HOME to a directory on another disk."
            ) from error
        if isinstance(error, RuntimeError):
            raise
        cause = str(error).partition("\n")[0].rstrip(".")
        remedy = (
            "Check that its files are intact" if is_cached else "Check the name and the connection"
        )
        raise ModelError(
            f"Cannot load the {kind} {name}: {cause}. {remedy}, "
            f"or set `{parameter}` to a directory."
        ) from error
    finally:
        for library, level in levels.items():
            library.logging.set_verbosity(level)


def _find_full_disk_reason(error: BaseException | None) -> str | None:
    """Return the operating system's message if a full disk or quota caused `error`.

    transformers wraps the OSError, and the Xet downloader raises a RuntimeError with only its text.
    """
    while error is not None:
        for reason in map(os.strerror, (errno.ENOSPC, errno.EDQUOT)):
            if reason in str(error):
                return reason
        error = error.__cause__ or error.__context__
    return None


def _is_cached(name: str) -> bool:
    """Return whether the model is on disk. Offline, a hub request would retry for minutes."""
    return Path(name).is_dir() or all(
        isinstance(huggingface_hub.try_to_load_from_cache(name, filename), str)
        for filename in ("tokenizer_config.json", "model.safetensors")
    )
