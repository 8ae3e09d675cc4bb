from dataclasses import replace

import pytest

from al_loop.exceptions import UserError
from al_loop.oracle.providers.openai import batch
from tests.support.llm_server import LLMServer
from tests.support.oracle_factories import RELATIONS, label_pairs, make_pairs, open_server_oracle

PAIRS = make_pairs(20)


class SimulatedCrash(BaseException):
    pass


@pytest.fixture
def pending_server(ledger, monkeypatch):
    """A server with a finished batch, whose run was killed while it waited."""

    def raise_crash(seconds):
        raise SimulatedCrash

    with LLMServer(PAIRS) as server:
        server.hold_batches = True
        with monkeypatch.context() as patch:
            patch.setattr(batch.time, "sleep", raise_crash)
            with pytest.raises(SimulatedCrash):
                label_pairs(open_server_oracle(server, ledger, batch=True), PAIRS)
        server.hold_batches = False
        yield server


def is_billed_once(server, verdicts):
    return server.answered.total() == sum(len(verdict.votes) for verdict in verdicts.values())


@pytest.mark.parametrize("n", ["accepted", "ignored", "refused"])
def test_batch_returns_same_labels_at_half_cost(ledger, other_ledger, n):
    with LLMServer(PAIRS, n=n) as server:
        expected = label_pairs(open_server_oracle(server, other_ledger), PAIRS)
    with LLMServer(PAIRS, n=n) as server:
        assert label_pairs(open_server_oracle(server, ledger, batch=True), PAIRS) == expected
    assert ledger.get_spent_usd() == pytest.approx(server.bill)
    assert server.bill == pytest.approx(other_ledger.get_spent_usd() / 2)


def test_expired_batch_keeps_finished_requests(ledger):
    with LLMServer(PAIRS) as server:
        server.batch_fraction = 0.6
        verdicts = label_pairs(open_server_oracle(server, ledger, batch=True), PAIRS)
    assert len(verdicts) == len(PAIRS)
    assert is_billed_once(server, verdicts)
    assert ledger.get_spent_usd() == pytest.approx(server.bill)


@pytest.mark.parametrize(
    "step",
    ["_build_requests", "_find_batch", "_create_batch", "_wait_for_batch", "download_results"],
)
def test_restart_after_each_step_sends_no_duplicate_requests(ledger, monkeypatch, step):
    owner = batch.BatchExecutor if step.startswith("_") else batch
    original_method = getattr(owner, step)

    def call_and_crash(*arguments):
        original_method(*arguments)
        raise SimulatedCrash

    with LLMServer(PAIRS) as server:
        with monkeypatch.context() as patch:
            patch.setattr(owner, step, call_and_crash)
            with pytest.raises(SimulatedCrash):
                label_pairs(open_server_oracle(server, ledger, batch=True), PAIRS)
        verdicts = label_pairs(open_server_oracle(server, ledger, batch=True), PAIRS)
    assert len(verdicts) == len(PAIRS)
    assert is_billed_once(server, verdicts)
    assert ledger.get_spent_usd() == pytest.approx(server.bill)


@pytest.mark.parametrize("batched", [True, False])
def test_pending_batch_is_collected_without_allowance(ledger, pending_server, batched):
    oracle = open_server_oracle(pending_server, ledger, batch=batched)
    assert len(label_pairs(oracle, PAIRS, allowance=0)) > len(PAIRS) / 2
    assert is_billed_once(pending_server, label_pairs(oracle, PAIRS))
    assert batched or len(pending_server.batches) == 1


def test_missing_batch_is_skipped_only_without_batch_mode(ledger, pending_server):
    pending_server.batches.clear()
    with pytest.raises(UserError, match="without `batch`"):
        label_pairs(open_server_oracle(pending_server, ledger, batch=True), PAIRS)
    assert len(label_pairs(open_server_oracle(pending_server, ledger), PAIRS)) == len(PAIRS)
    assert ledger.get_spent_usd() > pending_server.bill


def test_long_prompt_requests_all_votes_in_one_batch(ledger, other_ledger):
    relations = [replace(r, definition="A long definition. " * 30) for r in RELATIONS]
    with LLMServer(PAIRS) as server:
        expected = label_pairs(open_server_oracle(server, other_ledger), PAIRS, relations)
    with LLMServer(PAIRS) as server:
        assert (
            label_pairs(open_server_oracle(server, ledger, batch=True), PAIRS, relations)
            == expected
        )
    assert len(server.batches) == 1


def test_batches_use_most_of_allowance(ledger):
    pairs = make_pairs(300)
    with LLMServer(pairs) as server:
        verdicts = label_pairs(
            open_server_oracle(server, ledger, batch=True), pairs, allowance=0.15
        )
    assert 0.11 < server.bill <= 0.15
    assert len(server.batches) <= 10
    assert all(verdict.choice for verdict in verdicts.values())


def test_exhausted_quota_in_batch_raises_with_remedy(ledger):
    with LLMServer(PAIRS, fatal=("quota", 10)) as server, pytest.raises(UserError, match="credit"):
        label_pairs(open_server_oracle(server, ledger, batch=True), PAIRS)
    assert len(server.batches) == 1
    assert ledger.get_spent_usd() == pytest.approx(server.bill)
