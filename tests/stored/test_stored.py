"""Each release's stored run opens, resumes and exports under this one. Never rebuild an archive."""

import pandas as pd
import pytest

import al_loop
from tests.stored.archives import (
    open_reviewer,
    parametrize_archives,
    query_run,
    read_json_lines,
    read_options,
)

pytestmark = parametrize_archives("run/oracle.db")

LABELS_SQL = "SELECT pair, relation, source FROM standing_labels"


def test_stored_run_opens_for_status_report_and_review(archive):
    status = al_loop.status("run")
    assert (status.state, len(status.rounds)) == ("budget_exhausted", 3)
    assert status.spent_usd == status.rounds[-1].spent_usd > 0
    assert status.oracle == "gpt-4o-2024-08-06"
    assert "rival of" in al_loop.report("run", "new.html").read_text("utf-8")

    with open_reviewer("run") as reviewer:
        assert reviewer.post("undo")["kind"] == "merge"
        reviewer.accept_next()
    assert al_loop.status("run").labels >= status.labels


def test_stored_run_exports_the_same_graph_and_labels(archive):
    al_loop.export_run("run", "new.csv", min_confidence=0)
    expected_graph = pd.read_csv("graph.csv")
    pd.testing.assert_frame_equal(pd.read_csv("new.csv")[expected_graph.columns], expected_graph)
    al_loop.export_run("run", "new.jsonl", "pairs")
    records = zip(read_json_lines("new.jsonl"), read_json_lines("labels.jsonl"), strict=True)
    for actual, expected in records:
        assert actual == actual | expected


def test_stored_weights_give_the_same_predictions(archive):
    actual = al_loop.predict("run", "test.jsonl")
    expected = pd.DataFrame(read_json_lines("predicted.jsonl"))
    # bfloat16 and float32 hardware differ slightly, which can swap two close predictions.
    assert list(actual["confidence"]) == pytest.approx(list(expected["confidence"]), abs=0.1)
    is_confident = expected["confidence"] > 0.6
    assert is_confident.any()
    assert list(actual["relation"][is_confident]) == list(expected["relation"][is_confident])


def test_stored_run_resumes_without_repeating_requests(server):
    stored_labels = query_run("run", LABELS_SQL)
    stored_history = query_run("run", "SELECT decision, kind, pair FROM review_history")
    # A split withdraws labels, so that their pairs are queried again by design.
    withdrawn_pairs = query_run(
        "run",
        "SELECT given_id FROM labels JOIN pairs ON pairs.id = pair_id "
        "WHERE withdrawn_by IN (SELECT id FROM decisions WHERE kind = 'split')",
    )
    before = al_loop.status("run")

    after = al_loop.run(**read_options("run"), base_url=server.url, rounds=3, budget=1)

    assert (after.state, after.rounds[:3]) == ("finished", before.rounds)
    assert after.rounds[3].new_labels > 0
    assert after.spent_usd == pytest.approx(before.spent_usd + server.bill)
    assert set(stored_labels) < set(query_run("run", LABELS_SQL))
    assert query_run("run", "SELECT decision, kind, pair FROM review_history") == stored_history
    repeated_pairs = query_run(
        "run",
        "SELECT pair FROM oracle_labels WHERE outcome IS NOT NULL GROUP BY 1 HAVING count(*) > 1",
    )
    assert set(repeated_pairs) <= set(withdrawn_pairs)
