"""Tests that importing a run's predictions preserves their direction."""

import pandas as pd
import pytest

import al_loop
from al_loop.formats.reading import read_pairs
from al_loop.run_store.directory import RunDirectory
from al_loop.run_store.predictions_file import write_final_predictions
from tests.support.run_factories import make_pair, store_run


@pytest.mark.parametrize("as_frame", [False, True])
def test_imported_predictions_keep_their_direction(tmp_path, as_frame):
    predictions = [(make_pair("Ada", "Bo"), "parent", 0.9), (make_pair("Cy", "Di"), "^parent", 0.9)]
    run = store_run(tmp_path / "run", predictions)
    run_directory = RunDirectory(run)
    with run_directory.open_database() as database, database.read() as connection:
        write_final_predictions(connection, run_directory)
    path = run_directory.predictions
    source = pd.read_json(path, lines=True, dtype=False) if as_frame else path

    assert al_loop.import_labels(run, source, reviewer="kim") == 2
    assert [(each.head_text, each.relations) for each in read_pairs(path)] == [
        ("Ada", ("parent",)),
        ("Cy", ("^parent",)),
    ]
    assert set(pd.read_json(path, lines=True)["source"]) == {"person"}
    assert al_loop.import_labels(run, al_loop.labels(run), reviewer="kim") == 0
