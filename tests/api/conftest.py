import sqlite3
from contextlib import closing

import pytest

import al_loop
from al_loop.datasets.demo import load_demo_corpus


@pytest.fixture(scope="session")
def corpus():
    """A slice of the demo corpus, as keyword arguments of `run`."""
    known, pool, test = load_demo_corpus()
    return {"known": known[:40], "pool": pool[:100], "test": test[:20]}


@pytest.fixture
def run(tmp_path, corpus, tiny_encoder):
    """Call `al_loop.run` on `corpus` with a tiny model and a fixed output directory."""
    model_options = {"encoder": tiny_encoder, "epochs": 3, "round_epochs": 1, "starts": 2}
    defaults = (
        corpus | model_options | {"out": tmp_path / "run", "relations": 4, "oracle": "simulated"}
    )
    return lambda **options: al_loop.run(**defaults | options)


@pytest.fixture
def query():
    """Execute SQL on a run's database with a plain SQLite client."""

    def fetch_rows(result, sql):
        with closing(sqlite3.connect(result.folder / "oracle.db")) as connection:
            return connection.execute(sql).fetchall()

    return fetch_rows
