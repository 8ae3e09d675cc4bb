import asyncio
import json
import time
from itertools import pairwise

import pytest

from al_loop.data.relation import NO_RELATION_ID
from al_loop.exceptions import UserError
from al_loop.oracle.base import Choice
from al_loop.oracle.execution.admission import AdaptiveConcurrencyLimiter, RequestPermit
from al_loop.oracle.providers.errors import MAX_ATTEMPTS
from tests.support.llm_server import LUNA, LLMServer, make_error
from tests.support.oracle_factories import (
    RELATIONS,
    label_pairs,
    make_pair,
    make_pairs,
    open_server_oracle,
    strip_labels,
)

PAIRS = make_pairs(20)


def get_choices(verdicts):
    return {key: verdict.choice for key, verdict in verdicts.items()}


def get_task_name(body):
    return body["response_format"]["json_schema"]["name"]


@pytest.mark.parametrize(
    ("fault", "failure"),
    [
        ("refusal", "refused"),
        ("filtered", "filtered"),
        ("blocked_prompt", "filtered"),
        ("truncated", "truncated"),
        ("malformed", "malformed"),
        ("unknown_class", "unknown class"),
        ("error_body", "error"),
        ("not_json", "error"),
    ],
)
def test_invalid_response_fails_vote_and_is_not_replayed(ledger, fault, failure):
    with LLMServer(PAIRS, faults={fault: 1.0}) as server:
        (verdict,) = label_pairs(open_server_oracle(server, ledger), PAIRS[:1]).values()
        assert verdict.choice is None
        assert [vote.failure for vote in verdict.votes] == [failure] * 3
        server.faults = {}
        assert label_pairs(open_server_oracle(server, ledger), PAIRS[:1])["p0"].choice


def test_failed_choice_keeps_other_votes(ledger):
    with LLMServer(PAIRS, faults={"truncated": 0.2}) as server:
        verdicts = label_pairs(open_server_oracle(server, ledger), PAIRS).values()
    assert any(v.choice and any(vote.failure for vote in v.votes) for v in verdicts)


@pytest.mark.parametrize("settings", [{"n": "ignored"}, {"n": "refused"}, {"model": LUNA}])
def test_missing_votes_are_requested_without_n_support(ledger, other_ledger, settings):
    with LLMServer(PAIRS) as server:
        expected = label_pairs(open_server_oracle(server, other_ledger), PAIRS)
    with LLMServer(PAIRS, n=settings.get("n", "accepted")) as server:
        oracle = open_server_oracle(server, ledger, model=settings.get("model", server.models[0]))
        assert get_choices(label_pairs(oracle, PAIRS)) == get_choices(expected)
    assert ledger.get_spent_usd() == pytest.approx(server.bill, abs=1e-6)


@pytest.mark.parametrize(
    "fault", ["rate_limit", "overloaded", "server_error", "dropped", "timeout"]
)
def test_transient_errors_are_retried_and_charged(ledger, fault):
    with LLMServer(PAIRS, faults={fault: 0.15}) as server:
        verdicts = label_pairs(open_server_oracle(server, ledger, timeout=0.5), PAIRS)
    assert server.injected[fault]
    assert len(verdicts) == len(PAIRS)
    assert ledger.get_spent_usd() >= server.bill - 1e-9


def test_retries_respect_retry_after_and_max_attempts(ledger):
    with LLMServer(PAIRS, faults={"rate_limit": 1.0}) as server:
        server.retry_after = 0.05
        with pytest.raises(UserError, match="keeps failing"):
            label_pairs(open_server_oracle(server, ledger), PAIRS)
    assert len(server.requests) <= 2 * MAX_ATTEMPTS
    assert min(later - earlier for earlier, later in pairwise(server.arrivals)) >= 0.05
    assert ledger.get_spent_usd() == 0


@pytest.mark.parametrize(
    ("fatal", "remedy"), [("quota", "add credit"), ("bad_key", "API_KEY"), ("retired", "`model`")]
)
def test_fatal_error_raises_after_finished_verdicts(ledger, fatal, remedy):
    verdicts = []
    with LLMServer(PAIRS, fatal=(fatal, 8)) as server:
        oracle = open_server_oracle(server, ledger, concurrency=2)
        with pytest.raises(UserError, match=remedy):
            verdicts.extend(oracle.label(strip_labels(PAIRS), RELATIONS, 1.0))
    assert len(verdicts) >= 4
    assert len(server.requests) <= 10


@pytest.mark.parametrize("status", [400, 500])
def test_failing_prompt_does_not_stop_other_jobs(ledger, status):
    def fail_one_prompt(body):
        return (
            make_error(status, "Too long.") if "Head3<" in body["messages"][1]["content"] else None
        )

    with LLMServer(PAIRS, script=fail_one_prompt) as server:
        verdicts = label_pairs(open_server_oracle(server, ledger), PAIRS)
    assert [key for key, verdict in verdicts.items() if not verdict.choice] == ["p3"]
    assert "Too long" in verdicts["p3"].votes[-1].reasoning


def test_consecutive_failed_jobs_raise_without_verdicts(ledger):
    pairs, verdicts = make_pairs(200), []
    with LLMServer(pairs, faults={"truncated": 1}) as server:
        oracle = open_server_oracle(server, ledger, concurrency=2)
        with pytest.raises(UserError, match=r"no usable vote \(truncated"):
            verdicts.extend(oracle.label(strip_labels(pairs), RELATIONS, 5.0))
    assert not verdicts
    assert len(server.requests) < 100


@pytest.mark.parametrize("status", [200, 400, 500])
def test_outage_raises_without_verdicts(ledger, status):
    verdicts = []
    with LLMServer(PAIRS, script=lambda body: make_error(status, "Down.")) as server:
        oracle = open_server_oracle(server, ledger)
        with pytest.raises(UserError, match="Down"):
            verdicts.extend(oracle.label(strip_labels(PAIRS), RELATIONS, 1.0))
    assert not verdicts
    assert len(server.requests) <= 10


def test_merged_proposal_counts_for_existing_relation(ledger):
    def format_vote(relation, reverse=False):
        return json.dumps({"why": "", "relation": relation, "reversed": reverse})

    votes = iter(
        [
            format_vote(1),
            format_vote({"name": "Child", "definition": "The tail bore the head."}, reverse=True),
            format_vote({"name": "MOTHER", "definition": ""}),
            format_vote(NO_RELATION_ID, reverse=True),
            format_vote(2),
        ]
    )
    merge = '```json\n{"drafts": [{"draft": 1, "relation": 1, "reversed": true}]}\n```'

    def get_next_text(body):
        return merge if get_task_name(body) == "merging" else next(votes)

    with LLMServer(PAIRS, n="ignored", script=get_next_text) as server:
        verdict = label_pairs(open_server_oracle(server, ledger), PAIRS[:1])["p0"]
    assert verdict.choice == Choice(1)
    assert [v.choice for v in verdict.votes] == [Choice(1)] * 3 + [Choice(0), Choice(2)]


@pytest.mark.parametrize(("relation", "choice"), [("2", 2), ("Father", 2), ("uncle", None)])
def test_parser_accepts_string_id_or_name(ledger, relation, choice):
    with LLMServer(PAIRS, script=lambda body: json.dumps({"relation": relation})) as server:
        assert label_pairs(open_server_oracle(server, ledger), PAIRS[:1])["p0"].choice == (
            choice and Choice(choice)
        )


def test_clusters_keep_proposed_names_after_failed_steps(ledger):
    pairs = [make_pair(1, "composer"), make_pair(2, "mother")]
    with LLMServer(
        pairs, script=lambda b: None if get_task_name(b) == "alignment" else "{}"
    ) as server:
        names = open_server_oracle(server, ledger).name_clusters(
            {8: pairs[:1], 9: pairs[1:]}, RELATIONS[:1]
        )
    assert (names[8].name, names[9]) == ("composer", Choice(1))
    assert names[8].definition


def test_failed_naming_reports_cause_and_can_be_retried(ledger):
    with LLMServer(PAIRS, faults={"refusal": 1}) as server:
        with pytest.raises(UserError, match="refused"):
            open_server_oracle(server, ledger).name_clusters({1: PAIRS}, [])
        server.faults = {}
        assert open_server_oracle(server, ledger).name_clusters({1: PAIRS}, [])[1].name


def test_concurrency_limit_adapts_to_server_latency():
    limiter = AdaptiveConcurrencyLimiter(max_concurrency=64, timeout=120)
    for _ in range(30):
        in_flight_count = int(limiter.concurrency_limit)
        issued_at = time.monotonic() - 10 * in_flight_count
        limiter.record_success(RequestPermit(0, 0.0, issued_at, in_flight_count))
    assert limiter.concurrency_limit == pytest.approx(6, abs=0.1)


def test_requests_run_concurrently_inside_event_loop(ledger):
    async def run_notebook_cell():
        return label_pairs(open_server_oracle(server, ledger, concurrency=4), PAIRS)

    with LLMServer(PAIRS, latency=0.1) as server:
        assert len(asyncio.run(run_notebook_cell())) == len(PAIRS)
    assert 1 < server.max_in_flight <= 4
