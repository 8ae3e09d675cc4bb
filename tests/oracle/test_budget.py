from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from al_loop.exceptions import BudgetExhaustedError, UserError
from al_loop.oracle.config import OracleConfig
from al_loop.oracle.pricing.estimator import CostEstimator
from al_loop.oracle.pricing.prices import Usage, find_prices
from al_loop.oracle.providers.openai.endpoint import OPENAI_URL, Endpoint
from al_loop.oracle.providers.openai.responses import parse_response
from tests.support.fault_schedules import run_schedule
from tests.support.llm_server import GPT_4O, LUNA, LLMServer
from tests.support.oracle_factories import (
    RELATIONS,
    label_pairs,
    make_pairs,
    open_ledger,
    open_server_oracle,
    resolve_test_model,
    strip_labels,
)
from tests.support.server_profiles import PAID_PROFILES

PAIRS = make_pairs(100)
PRICES = [find_prices(OracleConfig(), Endpoint(OPENAI_URL), model) for model in (GPT_4O, LUNA)]
TOKEN_COUNTS = st.integers(0, 200_000)


@given(
    st.sampled_from(PRICES + [p.apply_batch_discount() for p in PRICES]),
    st.tuples(*[TOKEN_COUNTS] * 5),
)
def test_cost_never_exceeds_worst_case(prices, counts):
    uncached, cached, written, output, margin = counts
    usage = Usage(uncached + cached + written, output, cached, written)
    assert (
        prices.compute_cost(usage)
        <= prices.compute_worst_case_cost(usage.input_tokens + margin, output) + 1e-12
    )


@pytest.mark.parametrize(
    "usage",
    [None, {}, "a", {"prompt_tokens": 0, "completion_tokens": 0}, {"prompt_tokens": -5}],
)
def test_invalid_usage_is_unknown(usage):
    assert parse_response({"usage": usage}).usage is None


@pytest.mark.parametrize("seed", range(5))
def test_ledger_covers_bill_and_stays_within_budget(tmp_path, seed):
    result = run_schedule(seed, tmp_path)
    assert 0 < result.bill_usd <= result.ledger_usd + 1e-9
    assert result.ledger_usd <= result.budget_usd


@pytest.mark.parametrize(("seed", "profile"), list(enumerate(PAID_PROFILES)))
def test_budget_holds_on_each_paid_server(tmp_path, seed, profile):
    result = run_schedule(seed, tmp_path, profile)
    assert 0 < result.bill_usd <= result.ledger_usd + 1e-9
    assert result.ledger_usd <= result.budget_usd


@pytest.mark.parametrize("limit", ["allowance", "budget"])
@pytest.mark.parametrize("relation_count", [8, 6])
def test_budget_is_spent_on_first_pairs(tmp_path, limit, relation_count):
    budget, allowance = (0.1, 9) if limit == "budget" else (9, 0.1)
    with LLMServer(PAIRS, latency=0.01) as server, open_ledger(tmp_path / "a.db", budget) as ledger:
        verdicts = label_pairs(
            open_server_oracle(server, ledger), PAIRS, RELATIONS[:relation_count], allowance
        )
    assert 0.08 < server.bill <= 0.1
    assert all(verdict.choice for verdict in verdicts.values())
    if (limit, relation_count) != ("budget", 6):  # Only an allowance reserves for merging.
        assert {pair.id for pair in PAIRS[:25]} <= verdicts.keys()
    assert not {pair.id for pair in PAIRS[70:]} & verdicts.keys()


def test_larger_budget_resumes_without_duplicate_requests(tmp_path):
    clusters = {n: strip_labels(PAIRS[10 * n :][:10]) for n in range(8)}
    with LLMServer(PAIRS) as server:
        with open_ledger(tmp_path / "a.db", 0.02) as ledger, pytest.raises(BudgetExhaustedError):
            open_server_oracle(server, ledger).name_clusters(clusters, [])
        assert server.requests
        with open_ledger(tmp_path / "a.db", 5) as ledger:
            assert len(open_server_oracle(server, ledger).name_clusters(clusters, [])) == 8
            assert set(server.answered.values()) == {1}
            server.answered.clear()
            assert (
                0
                < len(label_pairs(open_server_oracle(server, ledger), PAIRS, allowance=0.05))
                < len(PAIRS)
            )
            verdicts = label_pairs(open_server_oracle(server, ledger), PAIRS)
    assert server.answered.total() == sum(len(verdict.votes) for verdict in verdicts.values())


def test_reported_token_count_reduces_reservations(ledger):
    with LLMServer(PAIRS) as server:
        oracle = open_server_oracle(server, ledger)
        (prompt,) = oracle.prompts.build_classification_prompts(PAIRS[1:2], RELATIONS)
        initial_usd = oracle.naming_executor.compute_reservation(prompt)
        label_pairs(oracle, PAIRS[:1])
    assert (
        server.bill / len(server.requests)
        < oracle.naming_executor.compute_reservation(prompt)
        < 0.6 * initial_usd
    )


def test_duplicate_texts_are_billed_once(ledger):
    with LLMServer(PAIRS) as server:
        verdicts = label_pairs(
            open_server_oracle(server, ledger), [PAIRS[0], replace(PAIRS[0], id="duplicate")]
        )
    assert server.answered.total() == len(verdicts["duplicate"].votes) == len(verdicts["p0"].votes)


def test_closing_iterator_stops_requests_and_settles_in_flight(ledger):
    with LLMServer(PAIRS, latency=0.05) as server:
        verdicts = open_server_oracle(server, ledger, concurrency=4).label(
            strip_labels(PAIRS), RELATIONS, 5
        )
        next(verdicts)
        verdicts.close()
    assert len(server.requests) < len(PAIRS) / 2
    assert ledger.get_spent_usd() == pytest.approx(server.bill)


@pytest.mark.parametrize("offline", [False, True])
def test_second_run_replays_cache_without_server(ledger, other_ledger, offline):
    def name_and_label(oracle):
        names = oracle.name_clusters({1: strip_labels(PAIRS[:10])}, RELATIONS[:2])
        return names, {
            key: v.choice for key, v in label_pairs(oracle, PAIRS[:30], RELATIONS[:6]).items()
        }

    with LLMServer(PAIRS, faults={"malformed": 0.2 * offline}) as server:
        first = name_and_label(open_server_oracle(server, ledger))
    assert (None in first[1].values()) == offline
    assert resolve_test_model(model=GPT_4O, base_url=server.url, offline=offline) == GPT_4O
    assert name_and_label(open_server_oracle(server, other_ledger, offline=offline)) == first
    assert other_ledger.get_spent_usd() == 0
    with pytest.raises(UserError, match="cannot be reached"):
        label_pairs(open_server_oracle(server, other_ledger, model=LUNA), PAIRS[:30])


@pytest.mark.parametrize("settings", [{}, {"repair": False}, {"model": LUNA}, {"batch": True}])
def test_estimator_matches_actual_request_and_cost(ledger, settings):
    with LLMServer(PAIRS) as server:
        config = OracleConfig(**{"model": GPT_4O, "base_url": server.url} | settings)
        estimator = CostEstimator(config, strip_labels(PAIRS))
        oracle = open_server_oracle(server, ledger, **settings)
        label_pairs(oracle, PAIRS[:50])
        assert estimator.build_first_request(PAIRS[0], RELATIONS).body in server.requests
        label_usd, server.bill = server.bill / 50, 0
        oracle.name_clusters(
            {n: strip_labels(PAIRS[10 * n :][:10]) for n in range(8)}, RELATIONS[:2]
        )
    labelling, naming = (
        estimator.estimate_label_cost(RELATIONS),
        estimator.estimate_naming_cost(8, RELATIONS[:2]),
    )
    assert labelling.expected_usd == pytest.approx(label_usd, rel=0.15)
    assert naming.expected_usd == pytest.approx(server.bill, rel=0.6)
    assert label_usd < labelling.worst_case_usd
    assert server.bill < naming.worst_case_usd


def test_label_costs_under_half_of_five_requests(ledger):
    with LLMServer(PAIRS) as server:
        label_pairs(open_server_oracle(server, ledger), PAIRS[:40])
        oracle_usd, server.bill = server.bill, 0
        for body in {body["messages"][1]["content"]: body for body in server.requests}.values():
            for _ in range(5):
                server.complete_chat(body | {"n": 1})
    assert oracle_usd < server.bill / 2
