"""Implements transactions on an SQLite file."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path

from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.exc import DatabaseError

from al_loop.exceptions import StorageError

BUSY_TIMEOUT_SECONDS = 60
WRITER_SLOT_SECONDS = 0.005

_READ_ONLY_REMEDY = "Even reading it writes to its directory, so make that writable or use a copy."
_REMEDIES = {
    sqlite3.SQLITE_FULL: "Make room and try again: what was stored is safe.",
    sqlite3.SQLITE_IOERR: "If the disk is full, make room and try again.",
    sqlite3.SQLITE_CANTOPEN: _READ_ONLY_REMEDY,
    sqlite3.SQLITE_READONLY: _READ_ONLY_REMEDY,
    sqlite3.SQLITE_CORRUPT: "Restore it from a copy.",
}


class SQLiteFile:
    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._slot_end_time = 0.0
        self.engine = create_engine(
            URL.create("sqlite", database=self.name),
            connect_args={"timeout": BUSY_TIMEOUT_SECONDS},
            max_overflow=-1,
        )
        event.listen(self.engine, "connect", _configure_connection)

    def begin_read(self) -> AbstractContextManager[Connection]:
        return self._begin_transaction("BEGIN")

    @contextmanager
    def begin_write(self, *, durable: bool) -> Iterator[Connection]:
        synchronous = f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}"
        with ExitStack() as stack:
            # The lock costs as much as a small write, so non-durable writes reuse a recent one.
            has_slot = not durable and time.monotonic() < self._slot_end_time
            with nullcontext() if has_slot else self._acquire_writer_lock():
                # Without IMMEDIATE, reading and then writing fails if another process wrote.
                connection = stack.enter_context(
                    self._begin_transaction(synchronous, "BEGIN IMMEDIATE")
                )
            yield connection

    @contextmanager
    def begin_migration(self) -> Iterator[Connection]:
        # A migration copies and drops tables, which would violate foreign keys.
        with self._begin_transaction("PRAGMA foreign_keys = OFF", "BEGIN IMMEDIATE") as connection:
            yield connection
        self.engine.dispose()  # New connections have foreign keys on again.

    @contextmanager
    def _acquire_writer_lock(self) -> Iterator[None]:
        """Block other processes from starting a write transaction until this one has started.

        A waiting SQLite writer only polls, so a run that writes continuously would starve it.
        """
        from filelock import FileLock

        with FileLock(f"{self.name}-turn", BUSY_TIMEOUT_SECONDS, poll_interval=0.001):
            yield
        self._slot_end_time = time.monotonic() + WRITER_SLOT_SECONDS

    @contextmanager
    def _begin_transaction(self, *statements: str) -> Iterator[Connection]:
        try:
            with self.engine.begin() as connection:
                for statement in statements:
                    connection.exec_driver_sql(statement)
                yield connection
        except (DatabaseError, sqlite3.DatabaseError) as error:
            cause = getattr(error, "orig", error)
            # The low byte is the primary result code; the higher bytes extend it.
            if remedy := _REMEDIES.get(getattr(cause, "sqlite_errorcode", 0) & 0xFF):
                raise StorageError(f"{self.name} cannot be used: {cause}. {remedy}") from error
            raise


def _configure_connection(connection: sqlite3.Connection, record: object) -> None:
    connection.isolation_level = None
    connection.execute("PRAGMA foreign_keys = ON")
    # The switch to WAL ignores the busy timeout while another connection is also switching.
    deadline = time.monotonic() + BUSY_TIMEOUT_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(WRITER_SLOT_SECONDS)
