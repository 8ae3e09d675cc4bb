"""Opens a run's database, migrates it, and provides transactions on it."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Concatenate, Self

from sqlalchemy import Connection, inspect, text
from sqlalchemy.exc import DatabaseError

from al_loop.db.schema import REVISION
from al_loop.db.sqlite import SQLiteFile
from al_loop.db.url import DatabaseUrl, is_url
from al_loop.exceptions import StorageError

if TYPE_CHECKING:
    from al_loop.db.postgresql import PostgresSchema

__all__ = ["Connection", "Database"]  # Other packages import `Connection` from here.

MIGRATIONS_DIRECTORY = Path(__file__).with_name("migrations")
WRITE_BATCH_SIZE = 1000


# Alembic keeps the connection that it migrates in a global.
_MIGRATION_LOCK = threading.Lock()


class Database:
    """A run's database. Opening it creates the tables or upgrades them to the current schema.

    Args:
        location: The path of an SQLite file, or a PostgreSQL URL.
        durable: Whether each commit is flushed to disk, so that it survives a power failure.
            Commits survive a killed process either way.
        create: If False, a PostgreSQL schema without tables raises `StorageError`.

    Attributes:
        name: The location, without any password.
        server: The PostgreSQL backend, or None for an SQLite file.
    """

    def __init__(self, location: Path | str, *, durable: bool = True, create: bool = True) -> None:
        self.server: PostgresSchema | None = None
        if is_url(location):
            from al_loop.db import postgresql

            self.server = postgresql.PostgresSchema(DatabaseUrl.parse(str(location)))
        self._backend = self.server or SQLiteFile(Path(location))
        self.name = self._backend.name
        self.durable = durable
        # Threads wait on this lock, since SQLite's lock polls and PostgreSQL's uses a connection.
        self._write_lock = threading.Lock()
        try:
            self._upgrade_schema(create=create)
        except BaseException as error:
            self.close()
            if isinstance(error, DatabaseError):
                raise StorageError(f"{self.name} cannot be opened: {error.orig}.") from error
            raise

    def read(self) -> AbstractContextManager[Connection]:
        """Begin a read on a consistent snapshot. Readers and writers do not block each other."""
        return self._backend.begin_read()

    @contextmanager
    def write(self, *, durable: bool = True) -> Iterator[Connection]:
        """Begin an exclusive write transaction, which commits at the end of the block.

        Args:
            durable: If False, the commit is not flushed to disk until the next durable commit.
        """
        with (
            self._write_lock,
            self._backend.begin_write(durable=durable and self.durable) as connection,
        ):
            yield connection

    def fetch[**Arguments, Result](
        self,
        query: Callable[Concatenate[Connection, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """Call one repository function in its own read transaction, and return its result."""
        with self.read() as connection:
            return query(connection, *args, **kwargs)

    def commit[**Arguments](
        self,
        change: Callable[Concatenate[Connection, Arguments], object],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> None:
        """Call one repository function in its own write transaction."""
        with self.write() as connection:
            change(connection, *args, **kwargs)

    def write_in_batches[Item](
        self,
        write: Callable[[Connection, list[Item]], None],
        items: Iterable[Item],
        batch_size: int = WRITE_BATCH_SIZE,
    ) -> None:
        """Call `write` in one transaction per `batch_size` items, so reviewers can interleave."""
        for batch in batched(items, batch_size, strict=False):
            with self.write(durable=False) as connection:
                write(connection, list(batch))

    def close(self) -> None:
        self._backend.engine.dispose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _upgrade_schema(self, *, create: bool) -> None:
        with self.read() as connection:
            tables = inspect(connection).get_table_names()
            if tables and not {"alembic_version", "facts"}.issubset(tables):
                alternative = "?schema=NAME" if self.server else "directory"
                raise StorageError(
                    f"{self.name} is another program's database. Use another {alternative}."
                )
            if self.server and not (tables or create):
                raise StorageError(f"{self.name} holds no run. Check the database and the schema.")
            query = text("SELECT version_num FROM alembic_version")
            revision = connection.scalar(query) if tables else None
        if revision == REVISION:
            return
        if revision is not None and revision > REVISION:
            raise StorageError(f"{self.name} was written by a newer al-loop. Upgrade al-loop.")

        # Imported here, since it would double the time that `status` takes.
        from alembic import command
        from alembic.config import Config

        with _MIGRATION_LOCK, self._backend.begin_migration() as connection:
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", str(MIGRATIONS_DIRECTORY).replace("%", "%%"))
            command.upgrade(config, "head")
