"""Locates the cache directory that all runs use."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def get_cache_directory() -> Path:
    """Return AL_LOOP_CACHE if set, else the user's cache directory. It may not exist yet."""
    override = os.environ.get("AL_LOOP_CACHE")
    return Path(override).expanduser() if override else user_cache_path("al-loop")
