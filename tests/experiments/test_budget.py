"""Tests of the budget that trials share, against the bill of a loopback server."""

import json
import re
import subprocess
import sys
import threading
import time

import pytest

import al_loop
from al_loop import UserError
from al_loop.db.repositories.shared_budget import SharedBudget
from al_loop.formats.writers import write_pairs
from al_loop.run_store.directory import RunDirectory

RESULT_COLUMNS = ["variant", "seed", "round", "labels", "b3"]


def test_exhausted_budget_is_spent_evenly_and_resumes_to_same_results(compare, tmp_path):
    unlimited = compare(out=tmp_path / "unlimited")
    by_round = unlimited.trials.groupby("round")["usd"].sum()
    budget = by_round[1] + 0.6 * (by_round[2] - by_round[1])
    limited = compare(budget=budget)
    assert (limited.state, limited.spent_usd <= budget) == ("budget_exhausted", True)
    assert limited.table["round"].min() == 1
    assert compare().state == "budget_exhausted"  # Omitting `budget` keeps the stored limit.
    assert compare(budget=5).trials[RESULT_COLUMNS].equals(unlimited.trials[RESULT_COLUMNS])


def test_fitted_query_fraction_is_reused_on_resume(compare, paid_settings, server):
    options = paid_settings | {"query_fraction": None, "seeds": 2}
    fitted = compare(**options, budget=0.2)
    assert (fitted.state, set(fitted.table["round"])) == ("finished", {2})
    assert 0 < fitted.fitted_fraction < 0.1
    assert server.bill <= 0.2

    request_count = len(server.requests)
    assert compare(**options, budget=5).trials.equals(fitted.trials)
    assert len(server.requests) == request_count


def test_added_seed_keeps_stored_prices(compare, paid_settings, server):
    server.models, server.prices["house"] = ["house"], (2.5, 1.25, 10)
    options = paid_settings | {"rounds": 1, "control": False, "model": None}
    compare(**options | {"input_price": 2.5, "output_price": 10})
    first_bill = server.bill
    result = compare(**options | {"input_price": None, "output_price": None, "seeds": 2})
    assert first_bill < server.bill <= result.spent_usd + 1e-9


def test_unaffordable_first_round_sends_no_request(compare, paid_settings, server):
    with pytest.raises(UserError, match="Round 1 of 2 trials") as raised:
        compare(**paid_settings, query_fraction=0.5, budget=0.15)
    assert not server.requests
    suggested_fraction = float(re.search(r"query_fraction = ([\d.]+)", str(raised.value))[1])
    assert (
        compare(**paid_settings, query_fraction=suggested_fraction, budget=0.15).state == "finished"
    )
    with pytest.raises(UserError, match="Round 1 of 4 trials"):
        compare(**paid_settings, query_fraction=suggested_fraction, seeds=3)


def test_cached_answer_is_paid_once_and_priced_for_each_trial(
    compare, paid_settings, server, tmp_path, monkeypatch
):
    options = paid_settings | {"rounds": 1, "control": False, "query_fraction": 0.5}
    shared = compare(**options, grid={"votes": [5, 1]})
    assert shared.spent_usd == pytest.approx(server.bill)
    first, second = shared.trials.query("round == 1").itertuples()
    assert first.usd == pytest.approx(first.paid_usd)
    assert second.paid_usd < second.usd / 10  # It pays only to merge the relations proposed to it.

    request_count = len(server.requests)
    replay = compare(**options, votes=5, out=tmp_path / "replay")
    assert (replay.spent_usd, len(server.requests)) == (0, request_count)
    assert replay.table["usd"][0] == pytest.approx(first.usd, rel=0.5)

    monkeypatch.setenv("AL_LOOP_CACHE", str(tmp_path / "empty"))
    standalone = compare(**options, votes=1, out=tmp_path / "standalone")
    assert second.usd == pytest.approx(standalone.spent_usd, rel=0.05)


def test_invalid_key_is_detected_before_training(compare, paid_settings, server, tmp_path):
    server.key = "another"
    with pytest.raises(UserError, match="key"):
        compare(**paid_settings)
    assert not (tmp_path / "out").exists()


def test_failed_comparison_writes_completed_rounds(compare, paid_settings, server, tmp_path):
    server.fatal = ("quota", 0)
    with pytest.raises(UserError, match="credit"):
        compare(**paid_settings)
    assert "not finished" in (tmp_path / "out" / "curves.html").read_text("utf-8")


def test_killed_parallel_comparison_stays_within_budget(
    corpus, fast_settings, paid_settings, server, tmp_path
):
    settings = (
        fast_settings
        | paid_settings
        | {"pool": "pool.jsonl", "out": "out", "seeds": 2, "budget": 0.2}
    )
    write_pairs(corpus["pool"], tmp_path / "pool.jsonl")
    file = tmp_path / "a.toml"
    file.write_text("\n".join(f"{name} = {json.dumps(value)}" for name, value in settings.items()))
    al_loop.compare(file, rounds=0)

    arrived, killed = threading.Event(), threading.Event()

    def block_request(body):
        if len(server.requests) > 20:
            arrived.set()
            killed.wait()

    server.script = block_request
    command = [sys.executable, "-m", "al_loop", "compare", file, "--jobs", "2"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        assert arrived.wait(300)
        process.kill()
    # The workers must exit although their requests are blocked.
    deadline = time.monotonic() + 30
    while any(RunDirectory(path).is_in_use() for path in (tmp_path / "out" / "trials").iterdir()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    killed.set()

    result = al_loop.compare(file)
    assert result.state == "budget_exhausted"
    assert result.spent_usd > 0.1
    # Requests in flight at the kill stay charged at their worst case. Their count varies.
    assert 0 < server.bill < result.spent_usd <= 0.2


def test_concurrent_charges_never_exceed_limit(tmp_path):
    def spend_budget():
        with SharedBudget(tmp_path / "budget.db", durable=False) as budget:
            while budget.add_charge(7_000_000):
                charges.append(0.007)

    charges = []
    with SharedBudget(tmp_path / "budget.db") as budget:
        budget.configure_limit(1, 5, simulated=False)
        threads = [threading.Thread(target=spend_budget) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert (len(charges), budget.get_spent_usd()) == (142, 0.994)
        with pytest.raises(UserError, match="Real and simulated"):
            budget.configure_limit(None, 5, simulated=True)
