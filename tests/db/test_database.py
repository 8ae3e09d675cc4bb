import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import insert, text
from sqlalchemy.exc import IntegrityError

from al_loop.data.pair import Pair, Span
from al_loop.db import schema
from al_loop.db.database import Database
from al_loop.db.repositories.pairs import add_pairs, get_all_pairs
from al_loop.db.repositories.run_state import OUTCOME, StateKey
from al_loop.exceptions import UserError

COUNTER = StateKey("count", 0)


def test_migrations_match_schema(location):
    with Database(location) as database, database.read() as connection:
        context = MigrationContext.configure(connection)
        assert context.get_current_revision() == schema.REVISION
        assert compare_metadata(context, schema.metadata) == []


def test_foreign_keys_are_enforced_after_migration(location):
    insertion = insert(schema.sample).values(position=0, pair_id=1, round=1)
    with Database(location) as database, pytest.raises(IntegrityError), database.write() as writer:
        writer.execute(insertion)


def test_uncommitted_write_does_not_block_reader_and_rolls_back(location):
    with Database(location) as database:
        with suppress(KeyboardInterrupt), database.write() as writer:
            OUTCOME.write(writer, "half-written")
            with Database(database.name) as other, other.read() as reader:
                assert OUTCOME.read(reader) == OUTCOME.default
            raise KeyboardInterrupt
        with database.read() as reader:
            assert OUTCOME.read(reader) == OUTCOME.default


def test_open_rejects_newer_revision(location):
    with Database(location) as database, database.write() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(UserError, match="newer al-loop"):
        Database(location)


def test_read_transaction_keeps_snapshot(location):
    with Database(location) as database, database.read() as reader:
        assert OUTCOME.read(reader) == OUTCOME.default
        with database.write() as writer:
            OUTCOME.write(writer, "new")
        assert OUTCOME.read(reader) == OUTCOME.default


def test_concurrent_writers_are_serialized(location):
    def increment_counter(_):
        with Database(location, durable=False) as database:
            for _ in range(10):
                with database.write() as connection:
                    COUNTER.write(connection, COUNTER.read(connection) + 1)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(increment_counter, range(4)))
    with Database(location) as database, database.read() as connection:
        assert COUNTER.read(connection) == 40


def test_open_waits_for_locked_new_file(tmp_path):
    with closing(sqlite3.connect(tmp_path / "new.db", check_same_thread=False)) as other:
        other.execute("BEGIN IMMEDIATE")
        threading.Timer(0.3, other.rollback).start()
        with Database(tmp_path / "new.db") as database, database.read() as connection:
            assert connection.scalar(text("PRAGMA journal_mode")) == "wal"


def test_special_characters_round_trip(location):
    special_text = "A\0 😀 %s :name 'B'\\"
    pair = Pair(special_text, special_text, Span(0, 1), Span(15, 16))
    with Database(location) as database, database.write() as connection:
        add_pairs(connection, "pool", [(pair, None)])
        StateKey("odd", None).write(connection, [special_text, "\ud83d"])
        assert get_all_pairs(connection, "pool") == [(pair, 1)]
        assert StateKey("odd", None).read(connection) == [special_text, "\ud83d"]


def test_open_rejects_foreign_tables(location):
    with Database(location) as database, database.write() as connection:
        connection.execute(text("ALTER TABLE facts RENAME TO invoices"))
    with pytest.raises(UserError, match="another program"):
        Database(location)


def test_open_rejects_non_database_file(tmp_path):
    (tmp_path / "oracle.db").write_text("These are notes, and not a database.")
    with pytest.raises(UserError, match="not a database"):
        Database(tmp_path / "oracle.db")
