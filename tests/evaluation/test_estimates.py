"""Accuracy is measured against people's labels, and only on held-out predictions."""

import json
import shutil
from pathlib import Path
from statistics import fmean

import pytest

import al_loop
from al_loop.cli.display import show_round
from al_loop.data.labels import StoredLabel
from al_loop.data.relation import DirectedRelation
from al_loop.db.repositories.labels import add_label
from al_loop.evaluation.oracle_accuracy import estimate_oracle_accuracy
from al_loop.run_store.directory import RunDirectory
from tests.support.review_client import KNOWN, POOL, run_query

SAMPLE_LABELS = """SELECT given_id, pair_id, relation_id, labels.round FROM sample
    JOIN labels USING (pair_id) JOIN pairs ON pairs.id = pair_id
    WHERE source = 'oracle' ORDER BY position"""
AUDIT_ROWS = "SELECT pair_id FROM queue WHERE lane = 'audit' ORDER BY place"


def add_person_labels(result, row_ids, author):
    with RunDirectory(result.folder).open_database() as database, database.write() as connection:
        for row_id in row_ids:
            add_label(
                connection,
                row_id,
                StoredLabel(DirectedRelation(0), "person", author),
                len(result.rounds),
            )


def compute_agreement(result, labels, round_number):
    predicted = result.predictions("pool", round_number).set_index("id")["relation_id"]
    return fmean(predicted[pair_id] == relation_id for pair_id, _, relation_id, _ in labels)


def test_accuracy_counts_only_peoples_labels_of_the_uniform_sample(run_loop, capsys):
    first = run_loop(rounds=1, test=None, pool=[pair.strip_labels() for pair in POOL])
    show_round(first.rounds[1])
    output = capsys.readouterr().out
    assert "agreement: " in output
    assert "accuracy" not in output

    row_ids = [row_id for (row_id,) in run_query(first.folder, AUDIT_ROWS)]
    add_person_labels(first, row_ids[:2], "--pool")
    # The pair at index 30 is unreviewed, so the labels after it are not part of a uniform sample.
    add_person_labels(first, row_ids[2:30] + row_ids[31:50], "Ada")
    result = run_loop(rounds=2, test=None, pool=[pair.strip_labels() for pair in POOL])

    predicted = dict(
        run_query(result.folder, "SELECT pair_id, relation_id FROM predictions WHERE round = 2")
    )
    accuracy, agreement = result.rounds[2].estimated_accuracy, result.rounds[2].estimated_agreement
    assert (accuracy["pairs"], accuracy["against"], accuracy["model_round"]) == (28, "Ada", 2)
    assert accuracy["accuracy"] == pytest.approx(
        fmean(predicted[row_id] == 0 for row_id in row_ids[2:30])
    )
    labels = [
        label for label in run_query(result.folder, SAMPLE_LABELS) if label[1] not in row_ids[:2]
    ]
    assert (agreement["pairs"], agreement["against"]) == (len(labels), "GoldOracle")
    assert agreement["agreement"] == pytest.approx(compute_agreement(result, labels, 2))
    with RunDirectory(result.folder).open_database() as database, database.read() as connection:
        assert estimate_oracle_accuracy(connection)["pairs"] == len(labels)
    page = (result.folder / "report.html").read_text()
    assert "Accuracy is against the labels of Ada" in page
    assert "28 pairs against people&#39;s labels" in page


@pytest.mark.parametrize("repair", [True, False])
def test_known_pairs_are_excluded_from_estimates(run_loop, repair):
    result = run_loop(rounds=1, known=KNOWN[:30] + POOL[:60], repair=repair, oracle="simulated")
    known_ids = {pair.id for pair in POOL[:60]}
    sample = run_query(result.folder, "SELECT given_id FROM sample JOIN pairs ON id = pair_id")
    assert any(pair_id in known_ids for (pair_id,) in sample)
    labels = [
        label for label in run_query(result.folder, SAMPLE_LABELS) if label[0] not in known_ids
    ]
    assert [summary.estimated_accuracy for summary in result.rounds] == [None, None]
    assert result.rounds[1].estimated_agreement["pairs"] == len(labels)


def test_tuned_model_is_measured_on_pairs_labelled_after_its_training(run_loop, capsys):
    result = run_loop(rounds=2, tune=True)
    labels = [label for label in run_query(result.folder, SAMPLE_LABELS) if label[3] == 2]
    estimate = result.rounds[2].estimated_agreement
    assert (estimate["pairs"], estimate["model_round"]) == (len(labels), 1)
    assert estimate["agreement"] == pytest.approx(compute_agreement(result, labels, 1))
    show_round(result.rounds[2])
    assert "agreement of round 1's model" in capsys.readouterr().out


def test_single_fold_model_is_not_measured_on_its_training_labels(run_loop):
    options = {"folds": 1, "random_share": 0}
    first = run_loop(rounds=1, **options)
    row_ids = [row_id for (row_id,) in run_query(first.folder, AUDIT_ROWS)][:30]
    trained_row_ids = {
        row_id for (row_id,) in run_query(first.folder, "SELECT pair_id FROM labels")
    }
    add_person_labels(first, row_ids, "Ada")
    estimate = run_loop(rounds=2, **options).rounds[2].estimated_accuracy
    assert estimate["pairs"] == len(set(row_ids) - trained_row_ids) < 30
    assert estimate["model_round"] == 1


def test_version_0_1_0_metrics_load_under_current_names(tmp_path, capsys):
    shutil.unpack_archive(Path(__file__).parents[1] / "stored" / "0.1.0.zip", tmp_path)
    [(stored,)] = run_query(tmp_path / "run", "SELECT summary FROM rounds WHERE number = 1")
    stored, summary = json.loads(stored), al_loop.status(tmp_path / "run").rounds[1]
    assert summary.estimated_accuracy is None
    assert summary.estimated_agreement["agreement"] == stored["estimated_accuracy"]["accuracy"]
    assert summary.test["accuracy"] is None
    assert summary.test["matched_accuracy"] == stored["test"]["accuracy"]
    show_round(summary)
    assert "accuracy" not in capsys.readouterr().out
