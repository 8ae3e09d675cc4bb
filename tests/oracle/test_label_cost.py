import pytest

from al_loop.data.relation import Relation
from al_loop.oracle.config import OracleConfig
from al_loop.oracle.pricing.estimator import CostEstimator
from tests.support.llm_server import LUNA
from tests.support.oracle_factories import (
    RELATIONS,
    label_pairs,
    make_pairs,
    open_server_oracle,
    strip_labels,
)
from tests.support.server_profiles import PROFILES, open_profile

PAIRS = make_pairs(23)
# The list is long enough for a prompt cache.
CANDIDATES = RELATIONS + [Relation(n, f"field {n}", "A field. " * 20) for n in range(9, 45)]


def measure_label_cost(ledger, monkeypatch, profile, overrides=None):
    """Return the estimated cost of a label, and the server's bill for one."""
    with open_profile(profile, PAIRS, monkeypatch, overrides) as (server, settings):
        settings |= {"shortlist": 0}
        oracle = open_server_oracle(server, ledger, **settings)
        label_pairs(oracle, PAIRS[:3], CANDIDATES)  # This fills the prompt cache.
        server.bill = 0
        label_pairs(oracle, PAIRS[3:], CANDIDATES)
    estimator = CostEstimator(OracleConfig(**settings), strip_labels(PAIRS))
    return estimator.estimate_label_cost(CANDIDATES), server.bill / 20


@pytest.mark.parametrize("profile", PROFILES)
def test_label_cost_estimate_matches_the_bill_of_each_server(ledger, monkeypatch, profile):
    overrides = {"model": LUNA, "settings": {}} if profile == "azure" else None
    cost, label_usd = measure_label_cost(ledger, monkeypatch, profile, overrides)
    assert cost.expected_usd == pytest.approx(label_usd, rel=0.25)
    assert cost.worst_case_usd >= label_usd


def test_deployment_of_an_unknown_model_is_not_underestimated(ledger, monkeypatch):
    cost, label_usd = measure_label_cost(ledger, monkeypatch, "azure")
    assert cost.worst_case_usd > cost.expected_usd >= label_usd
