"""Runs the loop with the real client against a loopback server that records its own charges."""

import logging
from datetime import date

import pytest

import al_loop
from al_loop import UserError
from al_loop.oracle.providers.openai import retirement
from al_loop.oracle.providers.openai.batch import BatchExecutor
from tests.support.llm_server import GPT_4O, LUNA, PRICES, LLMServer, make_error


@pytest.fixture
def server(corpus):
    with LLMServer(corpus["known"] + corpus["pool"]) as server:
        yield server


@pytest.fixture
def paid_options(server):
    return {"oracle": "openai", "base_url": server.url, "input_price": 2.5, "output_price": 10}


def test_small_budget_is_divided_among_rounds_and_larger_budget_resumes(
    run, paid_options, server, query
):
    options = paid_options | {"rounds": 2, "query_fraction": 0.3}
    unfunded = run(**options, budget=0)
    assert (unfunded.state, len(unfunded.rounds), server.bill) == ("budget_exhausted", 1, 0)

    partial = run(**options, budget=0.12)
    assert partial.state == "budget_exhausted"
    assert "`budget`" in partial.reason
    assert server.bill - 1e-9 <= partial.spent_usd <= 0.12
    assert all(summary.new_labels and summary.unanswered for summary in partial.rounds[1:])
    assert run(**options) == partial  # Leaving the budget out does not raise it to the default.

    partial_labels = query(partial, "SELECT * FROM labels")
    complete = run(**options, budget=2)
    assert (complete.state, len(complete.rounds)) == ("finished", 3)
    assert query(complete, "SELECT count(DISTINCT pair), count(*) FROM oracle_labels") == [(60, 60)]
    assert query(complete, "SELECT * FROM labels")[: len(partial_labels)] == partial_labels


def test_pinned_model_changes_only_with_change_oracle(
    run, paid_options, server, monkeypatch, query
):
    server.key = "sk-not-a-real-key"
    monkeypatch.setenv("OPENAI_API_KEY", server.key)
    result = run(**paid_options, rounds=1)
    assert (result.oracle, result.budget_usd) == (GPT_4O, 5)

    server.models.remove(GPT_4O)
    with pytest.raises(UserError, match="retired"):
        run(**paid_options, rounds=2)
    assert al_loop.status(result.folder).state == "failed"
    with pytest.raises(UserError, match="change_oracle"):
        run(**paid_options, rounds=2, model=LUNA)
    result = run(**paid_options, rounds=2, model=LUNA, change_oracle=True)
    authors = query(result, "SELECT DISTINCT round, author FROM labels")
    assert authors == [(1, GPT_4O), (2, LUNA)]
    files = [file for file in result.folder.rglob("*") if file.is_file()]
    assert not any(server.key.encode() in file.read_bytes() for file in files)


def test_interrupted_batch_is_not_resubmitted(run, paid_options, server, monkeypatch):
    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(BatchExecutor, "_wait_for_batch", raise_interrupt)
        with pytest.raises(KeyboardInterrupt):
            run(**paid_options, rounds=1, batch=True, shortlist=0)
    submitted = server.answered.copy()
    result = run(**paid_options, rounds=1, batch=True, shortlist=0)
    assert (result.state, result.labels) == ("finished", 10)
    assert all(server.answered[prompt] <= 5 for prompt in submitted)
    assert result.spent_usd == pytest.approx(server.bill)


def test_resume_keeps_stored_prices_unless_model_changes(run, paid_options, server, corpus, caplog):
    server.models, server.prices["house"] = ["house", LUNA], PRICES[GPT_4O]
    options = {"oracle": "openai", "base_url": server.url, "query_fraction": 0.3}
    run(**paid_options | options, model="house", rounds=1, budget=0.12)
    with pytest.raises(UserError, match="does not serve"):
        run(**options, rounds=2, model="gpt-4o", change_oracle=True)
    result = run(**options, rounds=3)
    assert result.state == "budget_exhausted"
    assert server.bill - 1e-9 <= result.spent_usd <= 0.12
    plan = al_loop.plan(**corpus, **options, out=result.folder)
    assert (plan.model, plan.expected_usd > 0) == ("house", True)

    caplog.clear()
    server.bill = 0
    changed = run(**options, rounds=4, model=LUNA, change_oracle=True, budget=1)
    assert "no longer apply" in caplog.text
    assert changed.spent_usd - result.spent_usd == pytest.approx(server.bill, abs=1e-5)


def test_cost_and_shutdown_date_are_logged_before_first_request(
    run, paid_options, server, monkeypatch, caplog
):
    caplog.set_level(logging.INFO, "al_loop")
    monkeypatch.setattr(retirement, "get_today", lambda: date(2026, 6, 1))
    server.shutdown_dates = {GPT_4O: "2027-01-14"}
    logs_at_request = []
    server.script = lambda body: logs_at_request.append(caplog.text)
    run(**paid_options, rounds=1, budget=2)
    assert f"expected cost of {GPT_4O} up to round 1 is about $0.0" in logs_at_request[0]
    assert "The budget is $2.00," in logs_at_request[0]
    assert "2027-01-14" in logs_at_request[0]

    monkeypatch.setattr(retirement, "get_today", lambda: date(2027, 1, 8))
    for rounds in (1, 2):
        caplog.clear()
        assert run(**paid_options, rounds=rounds).oracle == GPT_4O
        assert caplog.text.count("2027-01-14") == 1


@pytest.mark.parametrize(
    "reply",
    [
        make_error(400, "Context overflow."),
        make_error(200, "Context overflow."),
        "Context overflow.",
    ],
)
def test_round_without_usable_response_fails_and_resumes(
    run, paid_options, server, corpus, tmp_path, query, reply
):
    def fail_votes(body):
        is_vote = body["response_format"]["json_schema"]["name"] == "classification"
        return reply if is_vote and "Lovelace" not in body["messages"][-1]["content"] else None

    options = paid_options | {"rounds": 1, "query_fraction": 0.03}
    server.script = fail_votes
    with pytest.raises(UserError, match=r"No reply of round 1.*Context overflow"):
        run(**options)
    failed = al_loop.status(tmp_path / "run")
    assert failed.state == "failed"
    open_pairs = query(
        failed,
        "SELECT given_id FROM questions JOIN pairs ON pairs.id = pair_id WHERE outcome IS NULL",
    )
    assert len(open_pairs) == 3

    reviewed = next(pair for pair in corpus["pool"] if (pair.id,) == open_pairs[0])
    al_loop.import_labels(failed.folder, [reviewed], reviewer="Kim")
    server.script, server.requests = None, []
    result = run(**options)
    assert (result.state, result.labels, result.labels_by_people) == ("finished", 3, 1)
    votes = [body for body in server.requests if fail_votes(body)]
    assert len({body["messages"][-1]["content"] for body in votes}) == 2


def test_invalid_key_is_detected_before_training(run, paid_options, server, tmp_path):
    server.key = "another"
    with pytest.raises(UserError, match="key"):
        run(**paid_options)
    assert not (tmp_path / "run").exists()


def test_plan_bounds_run_cost_and_offline_replay_is_free(
    run, paid_options, server, corpus, tmp_path
):
    options = paid_options | {"rounds": 2, "relations": 4, "model": GPT_4O}
    plan = al_loop.plan(**corpus, **options, budget=1)
    assert not server.requests
    assert [planned.questions for planned in plan.rounds] == [10, 10]
    assert plan.labels_in_budget > 20

    result = run(**options)
    assert (
        plan.expected_usd / 2 < result.spent_usd < min(plan.worst_case_usd, 2 * plan.expected_usd)
    )
    votes = [body for body in server.requests if body.get("n") == 3]
    assert plan.request.keys() == votes[0].keys()

    request_count = len(server.requests)
    replay = run(**options, offline=True, out=tmp_path / "replay")
    assert (replay.spent_usd, len(server.requests)) == (0, request_count)
    assert replay.predictions().equals(result.predictions())
