"""`query_fraction="auto"` spreads the budget, and a fixed fraction reports what it leaves."""

import re

import pytest

import al_loop
from al_loop import UserError
from tests.support.oracles import ScriptedOracle

BUDGET_USD = 0.3
AUTO = {"query_fraction": "auto", "budget": BUDGET_USD}


class InterruptError(Exception):
    pass


def test_budget_is_spread_over_rounds_and_resume_keeps_round_size(run, query, tmp_path):
    result = run(**AUTO)
    assert (result.state, result.reason, len(result.rounds)) == ("finished", None, 4)
    assert 0.75 * BUDGET_USD < result.simulated_usd <= BUDGET_USD
    assert all(summary.new_labels > result.labels / 6 for summary in result.rounds[1:])

    def interrupt_after_first_round(summary):
        if summary.round == 1:
            raise InterruptError

    with pytest.raises(InterruptError):
        run(**AUTO, out=tmp_path / "resumed", on_round=interrupt_after_first_round)
    resumed = run(query_fraction="auto", out=tmp_path / "resumed")
    assert 0.75 * BUDGET_USD < resumed.simulated_usd <= BUDGET_USD
    # Round 2 is sized after the restart. Later sizes follow from what its requests cost.
    sql = "SELECT round, pair_id FROM questions WHERE round <= 2 ORDER BY id"
    assert query(resumed, sql) == query(result, sql)


def test_empty_budget_selects_nothing_until_it_is_raised(run):
    assert run(query_fraction="auto", budget=0, rounds=1).state == "budget_exhausted"
    assert run(**AUTO, rounds=1).simulated_usd > BUDGET_USD / 2


@pytest.mark.parametrize("budget", [0.3, 100])
def test_plan_prices_the_budget_or_the_whole_pool(corpus, budget):
    plan = al_loop.plan(**corpus, oracle="simulated", query_fraction="auto", budget=budget)
    query_counts = [planned.questions for planned in plan.rounds]
    assert sum(query_counts) == min(plan.labels_in_budget, len(corpus["pool"]))
    assert len(query_counts) == 3
    assert max(query_counts) - min(query_counts) <= 2
    assert plan.expected_usd <= budget


def test_oracle_without_price_uses_default_fraction(run, corpus):
    result = run(query_fraction="auto", oracle=ScriptedOracle(corpus["pool"]), rounds=1)
    assert result.labels == 10


def test_shared_budget_is_rejected(run, tmp_path):
    with pytest.raises(UserError, match="whole `shared_budget`"):
        run(**AUTO, shared_budget=tmp_path / "budget.db")


def test_unspent_budget_message_names_rounds_that_spend_it(run):
    first = run(rounds=1, budget=0.2)
    label_count, rounds = re.search(r"buy about (\d+) more.*`rounds=(\d+)`", first.reason).groups()
    second = run(rounds=int(rounds))
    assert second.labels - first.labels == pytest.approx(int(label_count), rel=0.4)
    assert "unspent" not in (second.reason or "")
