"""The directory that holds a run. It contains no absolute paths, so it can be moved."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from al_loop.db.database import Connection, Database
from al_loop.db.repositories.rounds import get_next_round_number
from al_loop.db.transfer import truncate_tables
from al_loop.db.url import DatabaseUrl, is_url
from al_loop.exceptions import ConfigurationError, RunStateError
from al_loop.utils.files import AnyPath

RUNS_DIRECTORY = Path("runs")

# `status` acquires the lock briefly to test it, so `run` needs a timeout above 0.
LOCK_TIMEOUT_SECONDS = 0.5


def is_same_path(first: Path, second: Path) -> bool:
    """Return whether two paths name one file, allowing for links and case-insensitivity."""
    try:
        return first.samefile(second)
    except OSError:
        return first.resolve() == second.resolve()


class RunDirectory:
    """The paths and locks of a run. Its tables are in `database`, or at a stored URL."""

    def __init__(self, path: AnyPath) -> None:
        if is_url(path):  # It may contain a password, so the message omits it.
            raise ConfigurationError(
                "A run is a directory, not a URL. `al-loop connect URL` creates one."
            )
        self.path = Path(path)
        self.database = self.path / "oracle.db"
        self.database_url_path = self.path / "database.url"
        self.settings = self.path / "settings.json"
        self.predictions = self.path / "predictions.jsonl"
        self.aliases = self.path / "aliases.csv"
        self.report = self.path / "report.html"
        self._rounds = self.path / "rounds"
        self._lock = self.path / "run.lock"

    def get_database_url(self) -> DatabaseUrl | None:
        """Return the URL of the run's PostgreSQL schema, or None if the run uses SQLite."""
        return (
            DatabaseUrl.parse(self.database_url_path.read_text("utf-8-sig"))
            if self.database_url_path.is_file()
            else None
        )

    def has_run(self) -> bool:
        return self.database_url_path.is_file() or self.database.is_file()

    def open_database(self, *, durable: bool = True, create: bool = False) -> Database:
        """Open the run's database. It must exist unless `create` is true."""
        if not (create or self.has_run()):
            raise RunStateError(f"{self.path} holds no run. Pass the output directory of `run`.")
        url = self.get_database_url()
        return Database(str(url) if url else self.database, durable=durable, create=create)

    @contextmanager
    def read_database(self) -> Iterator[Connection]:
        """Open the database for one read transaction, and close it afterwards."""
        with self.open_database() as database, database.read() as connection:
            yield connection

    def has_conflicting_files(self) -> bool:
        """Return whether starting a run here would overwrite files that no run wrote."""
        if self.has_run() or self._lock.exists():
            return False
        outputs = (self.settings, self.predictions, self.report, self._rounds)
        return self.path.is_file() or any(map(Path.exists, outputs))

    def owns_path(self, path: Path) -> bool:
        """Return whether the run depends on `path`, so that no export may overwrite it."""
        journals = (Path(f"{self.database}{suffix}") for suffix in ("-wal", "-shm", "-journal"))
        files = (
            self.database,
            self.database_url_path,
            self.settings,
            self.predictions,
            self.report,
            self._lock,
        )
        target = path.resolve()
        return any(is_same_path(target, file) for file in (*files, *journals)) or any(
            is_same_path(parent, self._rounds) for parent in (target, *target.parents)
        )

    def remove_database(self) -> None:
        if self.get_database_url():
            with self.open_database() as database, database.write() as connection:
                truncate_tables(connection)
            return
        # Delete the write-ahead log first, or SQLite could replay it into the next database.
        for suffix in ("-wal", "-shm", ""):
            Path(f"{self.database}{suffix}").unlink(missing_ok=True)

    def get_checkpoint_path(self, round_number: int) -> Path:
        return self._rounds / str(round_number)

    def save_checkpoint(self, round_number: int, save: Callable[[Path], None]) -> None:
        """Call `save` on a temporary directory, then rename it atomically."""
        partial, final = self._rounds / "partial", self.get_checkpoint_path(round_number)
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        save(partial)
        # Flush before the database marks the round finished.
        for path in filter(Path.is_file, partial.rglob("*")):
            with path.open("ab") as file:
                os.fsync(file.fileno())
        # An existing checkpoint is damaged, or belongs to an unfinished round.
        shutil.rmtree(final, ignore_errors=True)
        partial.rename(final)

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Lock the directory. The operating system releases the lock if the process dies."""
        from filelock import FileLock, Timeout

        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self._lock).acquire(timeout=LOCK_TIMEOUT_SECONDS)
        except Timeout:
            raise RunStateError(
                f"{self.path} is in use by another run. Wait for it, or pass another `out`."
            ) from None
        with lock:
            yield

    @contextmanager
    def acquire_database_lock(self) -> Iterator[None]:
        """Lock a PostgreSQL schema against runs that use it from other directories."""
        if not self.get_database_url():
            yield
            return
        with self.open_database() as database:
            assert database.server
            with database.server.acquire_database_lock():
                round_count = database.fetch(get_next_round_number)
                if round_count and not self.get_checkpoint_path(round_count - 1).is_dir():
                    raise RunStateError(
                        f"{self.path} lacks the weights of round {round_count - 1}. Run it where "
                        "it was trained, or copy its rounds/ directory from there."
                    )
                yield

    def is_in_use(self) -> bool:
        if self.get_database_url():
            with self.open_database() as database:
                return database.server is not None and database.server.is_database_locked()

        from filelock import FileLock, Timeout

        try:
            with FileLock(self._lock, blocking=False):
                return False
        except Timeout:
            return True
