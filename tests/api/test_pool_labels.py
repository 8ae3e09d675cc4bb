import logging

import pytest

import al_loop
from al_loop import UserError
from tests.support.llm_server import LLMServer


@pytest.fixture
def partly_labelled_pool(corpus):
    return corpus["pool"][:30] + [pair.strip_labels() for pair in corpus["pool"][30:]]


def test_kept_labels_are_not_paid_for_or_scored(run, corpus, partly_labelled_pool, query):
    with LLMServer(corpus["known"] + corpus["pool"]) as server:
        options = {"pool": partly_labelled_pool, "oracle": "openai", "base_url": server.url}
        with pytest.raises(UserError, match=r"30 of the pool's 100.*pool_labels=.keep"):
            run(**options)
        assert not server.requests
        options |= {"query_fraction": 0.5}
        run(**options, rounds=1, pool_labels="keep")
        result = run(**options, rounds=2)
        with pytest.raises(UserError, match="pool_labels was keep"):
            run(**options, rounds=2, pool_labels="gold")
    expected = {pair.id: pair.relations[0] for pair in partly_labelled_pool[:30]}
    person_labels = query(
        result, "SELECT pair, relation, reversed FROM standing_labels WHERE source = 'person'"
    )
    assert {pair: "^" * is_reversed + name for pair, name, is_reversed in person_labels} == expected
    queried_ids = {pair for (pair,) in query(result, "SELECT pair FROM oracle_labels")}
    assert queried_ids == {pair.id for pair in partly_labelled_pool[30:]}
    assert all(summary.pool is None for summary in result.rounds)
    plan = al_loop.plan(**options, out=result.folder)
    assert [planned.questions for planned in plan.rounds] == [50, 20]


def test_gold_labels_are_logged_and_round_0_leaves_pool_labels_unset(
    run, corpus, partly_labelled_pool, caplog
):
    caplog.set_level(logging.INFO, "al_loop")
    with LLMServer(corpus["known"] + corpus["pool"]) as server:
        options = {"pool": partly_labelled_pool, "oracle": "openai", "base_url": server.url}
        run(**options, rounds=0)
        messages = [record.message for record in caplog.records if record.levelno == logging.INFO]
        assert "held out as gold" in messages[0]
        with pytest.raises(UserError, match="`pool_labels="):
            run(**options, rounds=1)
        assert not server.requests
        result = run(**options, rounds=1, pool_labels="gold")
    assert result.rounds[1].pool
    assert result.labels_by_people == 0
