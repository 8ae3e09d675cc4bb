"""The activation cache's files, leases and size limit. This module does not import torch.

A run holds a lease on the keys that it encodes or reads. Leased rows are never evicted.
"""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from al_loop.exceptions import ConfigurationError

LIMIT_VARIABLE = "AL_LOOP_CACHE_GB"
DEFAULT_LIMIT_GB = 20


def get_size_limit() -> float:
    """Return the cache's size limit in bytes, from AL_LOOP_CACHE_GB or the default."""
    value = os.environ.get(LIMIT_VARIABLE) or str(DEFAULT_LIMIT_GB)
    try:
        gigabytes = float(value.strip().lower().removesuffix("gb"))
    except ValueError:
        gigabytes = -1
    if not gigabytes >= 0:
        raise ConfigurationError(
            f"{LIMIT_VARIABLE} must be a number of GB, such as 50 or 0.5, got {value!r}."
        )
    return gigabytes * 1e9


class CacheDirectory:
    """The cache directory of one encoder configuration.

    Attributes:
        temporary_path: The file that compaction writes, and then renames to `rows_path`.
        lock: Guards all files in `path`. It is never deleted, since other processes may be waiting
            on it.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.rows_path, self.index_path, self.temporary_path = (
            path / name for name in ("rows", "index", "spare")
        )
        self.lock = FileLock(path / "lock")
        self._access_marker = path / "used"

    @classmethod
    def list_directories(cls, parent: Path) -> list[Self]:
        """Return the non-empty cache directories in `parent`, least recently used first."""
        directories = (cls(path) for path in parent.glob("*") if path.is_dir())
        return sorted(filter(cls.get_size, directories), key=cls.get_last_access_time)

    def get_size(self) -> int:
        return sum(
            stat.st_size
            for stat in _stat_files(self.rows_path, self.index_path, self.temporary_path)
        )

    def get_last_access_time(self) -> float:
        return max(
            (stat.st_mtime for stat in _stat_files(self._access_marker, self.rows_path)), default=0
        )

    @contextmanager
    def acquire_lease(self, keys: bytes) -> Iterator[None]:
        """Protect the concatenated `keys` from eviction until the context or process exits."""
        self.path.mkdir(parents=True, exist_ok=True)
        keys_path = self.path / f"{uuid.uuid4().hex}.keys"
        # The garbage collector may release it, in any thread.
        lease = FileLock(keys_path.with_suffix(".lease"), thread_local=False)
        with self.lock:
            self.get_active_leases()
            keys_path.write_bytes(keys)
            self._access_marker.touch()
            acquired = lease.acquire()
        with acquired:
            yield

    def get_active_leases(self) -> list[bytes]:
        """Return the keys of each active lease, and delete the files of expired leases."""
        leases = []
        with self.lock:
            for keys_path in self.path.glob("*.keys"):
                lease = keys_path.with_suffix(".lease")
                try:
                    FileLock(lease).acquire(blocking=False).lock.release()
                except Timeout:
                    leases.append(keys_path.read_bytes())
                else:
                    lease.unlink(missing_ok=True)
                    keys_path.unlink()
        return leases

    def clear(self) -> bool:
        """Delete all rows unless a lease is active. Return whether they were deleted."""
        with self.lock:
            if self.get_active_leases():
                return False
            self.temporary_path.unlink(missing_ok=True)
            return self.remove_rows()

    def remove_rows(self) -> bool:
        """Delete the rows and the index. The caller must hold `lock`.

        Returns:
            False if the deletion is denied, as on Windows while another process maps the file.
        """
        try:
            self.rows_path.unlink(missing_ok=True)
        except PermissionError:
            return False
        self.index_path.unlink(missing_ok=True)
        return True


def _stat_files(*paths: Path) -> Iterator[os.stat_result]:
    """Yield the status of each existing path. Another run may delete one at any time."""
    for path in paths:
        try:
            yield path.stat()
        except FileNotFoundError:
            continue
