from collections import Counter
from statistics import fmean

import pytest

from al_loop.data.pair import NO_RELATION
from al_loop.data.relation import NO_RELATION_ID, Relation
from al_loop.oracle.base import Choice
from al_loop.utils.paths import get_cache_directory
from tests.support.oracle_factories import (
    IDS,
    RELATIONS,
    label_pairs,
    make_pair,
    make_pairs,
    open_simulated_oracle,
    strip_labels,
)


def make_cluster(first_index, *labels):
    return [make_pair(first_index + index, name) for index, name in enumerate(labels)]


def name_clusters(ledger, clusters, relations, **settings):
    oracle = open_simulated_oracle(
        [pair for pairs in clusters.values() for pair in pairs], ledger, **settings
    )
    return oracle.name_clusters(
        {key: strip_labels(pairs) for key, pairs in clusters.items()}, relations
    )


@pytest.mark.parametrize("repair", [True, False])
def test_simulated_errors_survive_voting_and_favour_similar_relations(ledger, repair):
    pairs = make_pairs(800)
    verdicts = label_pairs(
        open_simulated_oracle(pairs, ledger, simulated_accuracy=0.7, repair=repair), pairs
    )
    outcomes = [(IDS[pair.relations[0]], verdicts[pair.id]) for pair in pairs]
    correct = [verdict for gold, verdict in outcomes if verdict.choice.relation_id == gold]
    incorrect = [
        (gold, verdict) for gold, verdict in outcomes if verdict.choice.relation_id != gold
    ]
    assert len(correct) / len(pairs) == pytest.approx(0.7, abs=0.04)
    is_similar = [(gold + 1) // 2 == (v.choice.relation_id + 1) // 2 for gold, v in incorrect]
    assert fmean(is_similar) == pytest.approx(0.57, abs=0.08)
    assert fmean(len(v.votes) > 3 for _, v in incorrect) > 2 * fmean(
        len(v.votes) > 3 for v in correct
    )
    assert ledger.get_spent_usd() > 0
    assert not (get_cache_directory() / "answers.db").exists()


def test_repair_detects_direction_no_relation_and_multiple_labels(ledger):
    pairs = [make_pair(1, "^mother"), make_pair(2, NO_RELATION), make_pair(3, "rival", "father")]
    verdicts = label_pairs(open_simulated_oracle(pairs, ledger, simulated_accuracy=1), pairs)
    assert [verdicts[pair.id].choice for pair in pairs] == [
        Choice(IDS["mother"], reversed=True),
        Choice(NO_RELATION_ID),
        Choice(IDS["father"]),
    ]


def test_errors_on_unrelated_pairs_select_candidate_relations(ledger):
    pairs = make_pairs(40, [NO_RELATION])
    verdicts = label_pairs(open_simulated_oracle(pairs, ledger, simulated_accuracy=0), pairs)
    assert {verdict.choice.relation_id for verdict in verdicts.values()} <= set(IDS.values())


def test_missing_relation_maps_to_most_similar_without_repair(ledger):
    pairs = make_pairs(60)
    oracle = open_simulated_oracle(pairs, ledger, simulated_accuracy=1, repair=False)
    mothers = [pair for pair in pairs if pair.relations == ("mother",)]
    verdicts = label_pairs(oracle, mothers, RELATIONS[1:])
    assert {verdict.choice for verdict in verdicts.values()} == {Choice(IDS["father"])}


def test_unknown_relation_name_is_matched_by_example(ledger):
    pairs = make_cluster(0, "mother", "mother")
    candidates = [Relation(7, "R7", examples=(pairs[0].strip_labels(),)), RELATIONS[1]]
    verdicts = label_pairs(
        open_simulated_oracle(pairs, ledger, simulated_accuracy=1), pairs[1:], candidates
    )
    assert verdicts["p1"].choice == Choice(7)


def test_proposal_variants_merge_and_rerun_is_free(ledger):
    pairs = make_pairs(80, ["place of birth", "^place of birth", "P108"])
    oracle = open_simulated_oracle(pairs, ledger, simulated_accuracy=1)
    verdicts = label_pairs(oracle, pairs, RELATIONS[:2])
    for pair in pairs:
        choice = verdicts[pair.id].choice
        assert "^" * choice.reversed + choice.name == pair.relations[0]
        assert choice.definition
    spent_usd = ledger.get_spent_usd()
    repeated_verdicts = label_pairs(
        open_simulated_oracle(pairs, ledger, simulated_accuracy=1), pairs[50:], RELATIONS[:2]
    )
    assert repeated_verdicts == {pair.id: verdicts[pair.id] for pair in pairs[50:]}
    assert ledger.get_spent_usd() == spent_usd


def test_repair_merges_clusters_and_matches_existing_relations(ledger):
    clusters = {
        10: make_cluster(0, "P108", "P108", "mother"),
        11: make_cluster(10, "P108"),
        12: make_cluster(20, "^P108"),
        13: make_cluster(30, "mother", "mother", "P108"),
        14: make_cluster(40, NO_RELATION),
        15: [],
    }
    names = name_clusters(ledger, clusters, RELATIONS[:2])
    assert names[10] == names[11]
    assert (names[10].name, names[12].name, names[12].reversed) == ("P108", "P108", True)
    assert "any kind" in names[10].definition
    assert (names[13], names[14]) == (Choice(IDS["mother"]), Choice(NO_RELATION_ID))
    assert 15 not in names


def test_cluster_names_are_unique_without_repair(ledger):
    labels = ["P108", "^P108", "mother", NO_RELATION] * 8
    clusters = {index: make_cluster(index, name) for index, name in enumerate(labels)}
    names = name_clusters(ledger, clusters, RELATIONS[:2], repair=False).values()
    assert set(Counter(choice.name for choice in names).values()) == {1}
    assert len(names) == len(labels)
    assert not any(choice.reversed or choice.relation_id is not None for choice in names)


def test_reversed_relation_is_separate_class_without_repair(ledger):
    pairs = make_cluster(0, "mother", "^mother")
    oracle = open_simulated_oracle(pairs, ledger, simulated_accuracy=1, repair=False)
    names = oracle.name_clusters({1: strip_labels(pairs[:1]), 2: strip_labels(pairs[1:])}, [])
    verdicts = label_pairs(
        oracle, pairs, [Relation(key, c.name, c.definition) for key, c in names.items()]
    )
    assert [verdicts[pair.id].choice for pair in pairs] == [Choice(1), Choice(2)]
