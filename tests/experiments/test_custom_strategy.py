"""Tests of user-defined query strategies in the grid."""

import sqlite3
from contextlib import closing

import pytest

STRATEGY_SOURCE = """
def select_first(context, count):
    return list(context.unlabelled_indices)[:count]
"""


@pytest.mark.parametrize("jobs", [1, 2])
def test_grid_accepts_import_path_and_callable(compare, corpus, tmp_path, monkeypatch, jobs):
    def select_last(context, count):
        return list(context.unlabelled_indices)[-count:]

    monkeypatch.chdir(tmp_path)
    (tmp_path / "grid_strategies.py").write_text(STRATEGY_SOURCE)
    grid = {"selection": ["grid_strategies:select_first", select_last]}
    result = compare(grid=grid, jobs=jobs, rounds=1, random_share=0, control=False)

    first, last = result.trials.query("round == 1").itertuples()
    assert first.variant == "selection=grid_strategies:select_first"
    assert last.variant.endswith("select_last")
    for trial, expected_pairs in ((first, corpus["pool"][:12]), (last, corpus["pool"][-12:])):
        with closing(sqlite3.connect(result.folder / trial.folder / "oracle.db")) as connection:
            queried_ids = {row[0] for row in connection.execute("SELECT pair FROM oracle_labels")}
        assert queried_ids == {pair.id for pair in expected_pairs}
