"""The LLM answer cache, which all of a user's runs use so that no answer is paid for twice."""

import sqlite3
import threading
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from al_loop.exceptions import StorageError
from al_loop.utils.paths import get_cache_directory


class AnswerCache:
    """The usable answers of one model at one endpoint, by prompt key and vote index."""

    def __init__(self, endpoint: str, model: str) -> None:
        self._source = (endpoint, model)
        self._path = get_cache_directory() / "answers.db"
        self._lock = threading.Lock()
        self._pending_rows: deque[tuple[str, str, str, int, str]] = deque()
        with self._lock_database():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.touch(mode=0o600)  # The LLM's reasoning quotes the user's text.
            self._connection = sqlite3.connect(self._path, timeout=60, check_same_thread=False)
            weakref.finalize(self, self._connection.close)
            # WAL is disabled, because home directories are often on a network file system.
            self._connection.executescript(
                """
                PRAGMA journal_mode = TRUNCATE;
                CREATE TABLE IF NOT EXISTS answers (
                    endpoint TEXT, model TEXT, prompt TEXT, vote INTEGER, answer TEXT NOT NULL,
                    PRIMARY KEY (endpoint, model, prompt, vote)
                ) WITHOUT ROWID;
                """
            )

    def get_answers(self, prompt_key: str) -> list[str]:
        query = "SELECT answer FROM answers WHERE (endpoint, model, prompt) = (?, ?, ?)"
        with self._lock_database():
            rows = self._connection.execute(f"{query} ORDER BY vote", (*self._source, prompt_key))
            return [answer for (answer,) in rows]

    def add_answers(self, prompt_key: str, answers: Sequence[str]) -> None:
        """Store a prompt's answers, starting with the first vote. Existing answers are kept."""
        rows = [(*self._source, prompt_key, vote, answer) for vote, answer in enumerate(answers)]
        self._pending_rows.extend(rows)
        # A commit blocks on disk I/O, so the thread with the lock writes all pending rows.
        with self._lock_database(), self._connection:
            rows = [self._pending_rows.popleft() for _ in range(len(self._pending_rows))]
            if rows:
                insert = "INSERT OR IGNORE INTO answers VALUES (?, ?, ?, ?, ?)"
                self._connection.executemany(insert, rows)

    def is_empty(self) -> bool:
        query = "SELECT 1 FROM answers WHERE (endpoint, model) = (?, ?) LIMIT 1"
        with self._lock_database():
            return self._connection.execute(query, self._source).fetchone() is None

    @contextmanager
    def _lock_database(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except (OSError, sqlite3.DatabaseError) as error:
            raise StorageError(
                f"The answer cache {self._path} cannot be used ({error}): delete it, or set "
                "AL_LOOP_CACHE to another directory."
            ) from error
