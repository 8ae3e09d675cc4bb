from collections import Counter, defaultdict
from statistics import fmean

import pytest

from al_loop.data.pair import NO_RELATION
from al_loop.data.relation import NO_RELATION_ID
from tests.support.oracle_factories import (
    IDS,
    PHRASES,
    RELATIONS,
    label_pairs,
    make_pairs,
    open_simulated_oracle,
    strip_labels,
)


def open_realistic_oracle(pairs, ledger, **settings):
    return open_simulated_oracle(pairs, ledger, simulated_profile="realistic", **settings)


def test_errors_depend_on_the_class(ledger):
    pairs = make_pairs(640)
    verdicts = label_pairs(open_realistic_oracle(pairs, ledger, simulated_accuracy=0.6), pairs)
    answers = defaultdict(list)
    for pair in pairs:
        answers[IDS[pair.relations[0]]].append(verdicts[pair.id].choice.relation_id)
    recalls = {gold: ids.count(gold) / len(ids) for gold, ids in answers.items()}
    assert fmean(recalls.values()) == pytest.approx(0.6, abs=0.1)
    assert max(recalls.values()) - min(recalls.values()) > 0.6
    worst_id = min(recalls, key=recalls.get)
    [(answer, _)] = Counter(answers[worst_id]).most_common(1)
    assert answer != worst_id
    assert (answer + 1) // 2 == (worst_id + 1) // 2
    assert not any(NO_RELATION_ID in ids for ids in answers.values())


def test_no_relation_is_rare_and_direction_is_often_ignored(ledger):
    unrelated, reversed_pairs = make_pairs(150, [NO_RELATION]), make_pairs(150, ["^mother"], 150)
    pairs = unrelated + reversed_pairs
    verdicts = label_pairs(open_realistic_oracle(pairs, ledger, simulated_accuracy=1), pairs)
    recall = fmean(verdicts[pair.id].choice.relation_id == NO_RELATION_ID for pair in unrelated)
    assert recall == pytest.approx(0.2, abs=0.1)
    choices = [verdicts[pair.id].choice for pair in reversed_pairs]
    assert {choice.relation_id for choice in choices} == {IDS["mother"]}
    assert fmean(choice.reversed for choice in choices) == pytest.approx(0.5, abs=0.12)


def test_some_synonyms_survive_merging(ledger):
    pairs = make_pairs(200)
    oracle = open_realistic_oracle(pairs, ledger, simulated_accuracy=1)
    verdicts = label_pairs(oracle, pairs, RELATIONS[:1]).values()
    names = {vote.choice.name for verdict in verdicts for vote in verdict.votes} - {""}
    assert names - set(PHRASES)
    assert len(names & set(PHRASES)) >= 5


def test_cluster_of_a_confused_class_gets_an_incorrect_name(ledger):
    pairs = make_pairs(160)
    clusters = {
        IDS[name]: strip_labels(pair for pair in pairs if pair.relations == (name,))
        for name in PHRASES
    }
    oracle = open_realistic_oracle(pairs, ledger, simulated_accuracy=0.6)
    choices = oracle.name_clusters(clusters, RELATIONS)
    correct_count = sum(choice.relation_id == key for key, choice in choices.items())
    assert 2 <= correct_count < len(clusters)
