"""A user's LLM provider gets voting, retries, the answer cache and the budget."""

import json
from types import SimpleNamespace

import pytest

from al_loop.db.answer_cache import AnswerCache
from al_loop.exceptions import ConfigurationError, OracleError
from al_loop.oracle.base import Choice
from al_loop.oracle.config import OracleConfig
from al_loop.oracle.factory import open_oracle, resolve_model
from al_loop.oracle.pricing.estimator import CostEstimator
from al_loop.oracle.pricing.prices import Prices
from al_loop.oracle.providers.base import CompletionResponse
from al_loop.oracle.providers.errors import LLMRequestError
from al_loop.utils.paths import get_cache_directory
from tests.support.oracle_factories import RELATIONS, label_pairs, make_pairs, open_ledger

PAIRS = make_pairs(10)
REQUEST_USD = (400 * 2 + 20 * 10) / 1e6


class ScriptedProvider:
    """Returns or raises each of `outcomes`, and then votes for relations 1, 2, 1 and 1."""

    model = "scripted"
    prices = Prices(input=2, output=10)

    def __init__(self, *outcomes):
        self.outcomes = list(outcomes)
        self.requests = []

    def complete(self, request):
        self.requests.append(request)
        if self.outcomes:
            outcome = self.outcomes.pop(0)
            if isinstance(outcome, Exception):
                raise outcome
            return outcome
        indices = range(request.first_vote, request.first_vote + request.completion_count)
        texts = [json.dumps({"relation": 2 if index == 1 else 1}) for index in indices]
        return CompletionResponse(texts, input_tokens=400, output_tokens=20)


def label_with_provider(provider, ledger, pairs=PAIRS, **settings):
    config = OracleConfig(**settings)
    assert resolve_model(config, open_cache=AnswerCache, provider=provider) == provider.model
    oracle = open_oracle(config, ledger, open_cache=AnswerCache, provider=provider)
    return label_pairs(oracle, pairs)


@pytest.mark.parametrize(("max_count", "expected_counts"), [(None, [1] * 4), (8, [3, 1])])
def test_provider_votes_until_majority(ledger, max_count, expected_counts):
    provider = ScriptedProvider()
    if max_count:
        provider.max_completion_count = max_count
    verdict = label_with_provider(provider, ledger, PAIRS[:1])["p0"]
    assert verdict.choice == Choice(1)
    assert [vote.choice.relation_id for vote in verdict.votes] == [1, 2, 1, 1]
    assert [request.completion_count for request in provider.requests] == expected_counts
    assert ledger.get_spent_usd() == pytest.approx(len(expected_counts) * REQUEST_USD)


def test_provider_answers_replay_from_cache_and_ledger(ledger, other_ledger):
    expected = label_with_provider(ScriptedProvider(), ledger)
    provider = ScriptedProvider()
    assert label_with_provider(provider, other_ledger) == expected
    assert other_ledger.get_spent_usd() == 0
    (get_cache_directory() / "answers.db").unlink()
    assert label_with_provider(provider, ledger) == expected
    assert not provider.requests


def test_provider_stays_within_budget(tmp_path):
    provider = ScriptedProvider()
    with open_ledger(tmp_path / "run.db", 0.02) as ledger:
        assert 0 < len(label_with_provider(provider, ledger, concurrency=2)) < len(PAIRS)
        assert ledger.get_spent_usd() == pytest.approx(len(provider.requests) * REQUEST_USD)
        assert ledger.get_spent_usd() <= 0.02


def test_provider_failures_are_retried_or_counted_and_not_replayed(ledger):
    truncated = CompletionResponse(['{"relation": 3}'], failures={0: "truncated"})
    # The first truncated response raises the token limit, and is not counted as a vote.
    provider = ScriptedProvider(
        LLMRequestError("Busy.", 503), truncated, truncated, CompletionResponse([])
    )
    verdict = label_with_provider(provider, ledger, PAIRS[:1])["p0"]
    assert [vote.failure for vote in verdict.votes] == ["truncated", "error", None, None, None]
    # The three responses without token counts stay charged at their worst case.
    assert ledger.get_spent_usd() > 6 * REQUEST_USD
    replayed = label_with_provider(provider, ledger, PAIRS[:1], offline=True)["p0"]
    assert [vote.choice for vote in replayed.votes] == [Choice(1)] * 3


@pytest.mark.parametrize(
    ("error", "expected_type"),
    [(LLMRequestError("No.", 401), OracleError), (KeyError("text"), KeyError)],
)
def test_provider_fatal_error_stops_labelling(ledger, error, expected_type):
    provider = ScriptedProvider(error)
    with pytest.raises(expected_type):
        label_with_provider(provider, ledger)
    assert len(provider.requests) == 1


def test_estimator_builds_provider_request(ledger):
    provider = ScriptedProvider()
    estimator = CostEstimator(OracleConfig(), PAIRS, provider)
    label_with_provider(provider, ledger, PAIRS[:1])
    assert (estimator.model, estimator.prices) == (provider.model, provider.prices)
    assert estimator.build_first_request(PAIRS[0], RELATIONS) == provider.requests[0]


@pytest.mark.parametrize(
    ("provider", "settings", "message"),
    [
        (SimpleNamespace(model="m", prices=(1, 2)), {}, r"prices=\(1, 2\)"),
        (SimpleNamespace(model="m", prices=Prices(1, 2)), {}, "complete"),
        (ScriptedProvider(), {"batch": True}, "`batch=True` conflicts"),
        (ScriptedProvider(), {"kind": "simulated"}, "`oracle='simulated'` conflicts"),
    ],
)
def test_invalid_provider_is_rejected(provider, settings, message):
    with pytest.raises(ConfigurationError, match=message):
        resolve_model(OracleConfig(**settings), open_cache=AnswerCache, provider=provider)


def test_invalid_prices_and_texts_are_rejected():
    with pytest.raises(ConfigurationError, match=r"`output_price`.*got -1"):
        Prices(1, -1)
    with pytest.raises(ConfigurationError, match="`texts` must be a list"):
        CompletionResponse("text")
