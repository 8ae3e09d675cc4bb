from datetime import timedelta

import pytest
from scipy.stats import binomtest

from al_loop.db.repositories import review_queue
from al_loop.metrics.intervals import compute_wilson_interval
from tests.support.review_client import RequestRejectedError, Reviewer, run_query


def test_queue_orders_by_priority_without_repeats(ada, run_directory):
    cards = []
    while ada.get_next_card():
        cards.append(ada.accept_next())

    assert len(cards) == len({card["row"] for card in cards}) == 120
    assert [card["reason"] for card in cards[:4]] == ["informative"] * 2 + ["audit", "informative"]
    main = [card["reason"] for card in cards if card["reason"] != "audit"]
    assert main == sorted(main, key=review_queue.MAIN_SORT_KEY_RANGES.get)
    assert {"tie", "divided", "disputed", "unsure"} <= set(main)
    tie = next(card for card in cards if card["reason"] == "tie")
    assert [vote["failure"] for vote in tie["votes"]] == [None] * 4 + ["refusal"]
    assert run_query(run_directory, "SELECT DISTINCT source, author FROM standing_labels") == [
        ("person", "Ada")
    ]
    assert ada.get("overview")["open"] == {}


def test_lease_is_exclusive_until_skip_or_expiry(ada, bo, monkeypatch):
    leased_card = ada.get_next_card()
    assert Reviewer(ada.client, " ada ").get_next_card() == leased_card
    assert bo.get_next_card()["row"] != leased_card["row"]

    assert (
        ada.post("queue", row=leased_card["row"], action="skip")["card"]["row"]
        != leased_card["row"]
    )
    monkeypatch.setattr(review_queue, "LEASE_DURATION", timedelta(0))
    assert Reviewer(ada.client, "Cy").get_next_card()["row"] == leased_card["row"]
    assert Reviewer(ada.client, "Di").get_next_card()["row"] == leased_card["row"]


def test_undo_reverts_own_decisions_and_keeps_history(ada, bo, run_directory):
    before = run_query(run_directory, "SELECT * FROM standing_labels")
    relations = ada.get("relations")
    first = ada.get_next_card()
    second = ada.post("queue", row=first["row"], name="a slip of the finger")["card"]
    third = ada.post("queue", row=second["row"], action="skip")["card"]
    ada.post("queue", row=third["row"], action="flag")
    with pytest.raises(RequestRejectedError, match="nothing to undo"):
        bo.post("undo")

    for card in (third, second, first):
        ada.post("undo")
        assert ada.get_next_card()["row"] == card["row"]
    assert run_query(run_directory, "SELECT * FROM standing_labels") == before
    assert ada.get("relations") == relations
    kinds = [
        kind
        for (kind,) in run_query(run_directory, "SELECT kind FROM review_history ORDER BY decision")
    ]
    assert kinds == ["review", "skip", "review", "undo", "undo", "undo"]


@pytest.mark.parametrize("overlap", [1.0])
def test_second_review_is_blind_and_correction_resolves_conflict(ada, bo, run_directory):
    reviewed_ids = {ada.accept_next()["row"] for _ in range(4)}
    assert ada.accept_next()["reason"] != "second"
    second_reviews = []
    while len(second_reviews) < 2:
        if (card := bo.get_next_card())["reason"] == "second":
            second_reviews.append(card)
        differs = card["reason"] == "second" and len(second_reviews) == 1
        bo.post("queue", row=card["row"], **{"name": "rival"} if differs else card["options"][0])
    disputed = second_reviews[0]
    assert {card["row"] for card in second_reviews} <= reviewed_ids
    assert disputed["people"] == []

    team = ada.get("team")
    assert (team["agreement"]["accuracy"], team["agreement"]["pairs"]) == (0.5, 2)
    assert [line["row"] for line in team["disagreements"]] == [disputed["row"]]
    label_sql = "SELECT relation, agreement FROM standing_labels WHERE pair = ?"
    assert run_query(run_directory, label_sql, disputed["id"]) == [("rival", 0.5)]

    ada.post("corrections", row=disputed["row"], id=0)
    assert run_query(run_directory, label_sql, disputed["id"]) == [("no_relation", 1)]
    assert ada.get("team")["disagreements"] == []
    assert ada.get("team")["agreement"] == team["agreement"]


def test_oracle_accuracy_uses_reviewed_sample_prefix(ada, run_directory):
    joined = "sample LEFT JOIN labels USING (pair_id)"
    sample = run_query(
        run_directory, f"SELECT pair_id, relation_id FROM {joined} ORDER BY position"
    )
    for row_id, _ in sample[7:]:
        ada.post("corrections", row=row_id, name="picked out for being wrong")
    assert ada.get("team")["audit"] is None

    labelled = [row_id for row_id, relation in sample[:6] if relation]
    for row_id, relation in sample[:6]:
        ada.post("corrections", row=row_id, id=0 if row_id == labelled[0] else relation or 0)
    audit = ada.get("team")["audit"]
    assert (audit["pairs"], audit["accuracy"]) == (
        len(labelled),
        pytest.approx(1 - 1 / len(labelled)),
    )


@pytest.mark.parametrize(("correct_count", "total"), [(0, 1), (1, 1), (7, 9), (930, 1000)])
def test_wilson_interval_matches_scipy(correct_count, total):
    expected = binomtest(correct_count, total).proportion_ci(method="wilson")
    assert compute_wilson_interval(correct_count, total) == pytest.approx(tuple(expected))


def test_search_filters_and_paginates(ada, run_directory):
    def count_matches(**filters):
        return ada.get("pairs", **filters)["count"]

    pages = [row_id for offset in (0, 50, 100) for row_id in ada.get_row_ids(offset=offset)]
    assert len(set(pages)) == count_matches() == 120
    assert (
        count_matches(agreement="tie"),
        count_matches(agreement="divided"),
        count_matches(round=1),
    ) == (6, 6, 42)
    assert (
        count_matches(source="oracle"),
        count_matches(source="model"),
        count_matches(agreement="unanimous"),
    ) == (
        42,
        78,
        36,
    )
    assert (
        count_matches(search="éVA WED")
        == count_matches(search="%")
        == count_matches(search="odd")
        == 1
    )
    assert count_matches(search="'; DROP TABLE pairs; --") == 0
    confidences = [line["confidence"] for line in ada.get("pairs", order="sure")["lines"]]
    assert confidences == sorted(confidences, reverse=True)
    assert count_matches(lowest=confidences[9]) == sum(
        value >= confidences[9] for value in confidences
    )

    [first, second, *_] = ada.get_row_ids(source="oracle")
    saved = ada.post("corrections", row=first, name="rival")["saved"]
    ada.post("corrections", row=second, action="flag")
    assert ada.get_row_ids(relation=saved["id"]) == [first]
    assert ada.get_row_ids(source="flagged") == [second]
    assert (count_matches(source="oracle"), ada.get_row_ids(source="person", round=2)) == (
        40,
        [first, second],
    )
    for relation, sizes in ada.get("sizes").items():
        assert sum(sizes.values()) == count_matches(relation=relation) or not sizes


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"id": 999}, "no relation 999"),
        ({}, "id or name"),
        ({"name": " ?! "}, "needs a letter"),
        ({"name": "^parent"}, "cannot start"),
        ({"name": "x" * 201}, "at most 200"),
        ({"id": 0, "row": 1}, "pool has no pair"),
        ({"id": 0, "row": 160}, "pool has no pair"),
        ({"id": 0, "row": 10**30}, "row is not valid"),
        ({"id": 0, "reviewer": ""}, "reviewer is not valid"),
    ],
)
def test_invalid_decision_is_rejected_and_not_stored(ada, run_directory, fields, message):
    with pytest.raises(RequestRejectedError, match=message):
        ada.post("queue", **{"row": ada.get_next_card()["row"]} | fields)
    assert run_query(run_directory, "SELECT count(*) FROM decisions") == [(0,)]
