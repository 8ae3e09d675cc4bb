"""Estimates a run's cost and requests, with no key, no network and no training."""

import logging
import math
from dataclasses import dataclass, replace
from random import Random
from typing import Any

from al_loop.active_learning.budgeting import divide_budget
from al_loop.active_learning.documents.checks import MAX_CHECKS_PER_ROUND
from al_loop.api.document_inputs import load_inputs
from al_loop.api.document_planning import DocumentCosts, estimate_document_costs
from al_loop.api.inputs import RunInputs, is_demo, log_pool_labels
from al_loop.api.request import choose_run, load_run_settings
from al_loop.config import DEFAULT_BUDGET_USD, ConfigSource, Settings
from al_loop.data.pair import get_content_key
from al_loop.exceptions import ConfigurationError
from al_loop.formats.sources import PairSource
from al_loop.ingestion.documents import DocumentSource
from al_loop.oracle.pricing.document_cost import DocumentCostEstimator
from al_loop.oracle.pricing.estimator import CostEstimator
from al_loop.oracle.pricing.label_cost import Cost
from al_loop.oracle.providers.base import LLMProvider
from al_loop.oracle.providers.openai.endpoint import Endpoint
from al_loop.oracle.tasks.shortlisting import REVIEWED_EXAMPLE_COUNT
from al_loop.query_strategies.sampling import compute_query_count
from al_loop.run_store.directory import RunDirectory
from al_loop.run_store.manifest import read_manifest, restore_settings
from al_loop.utils.files import AnyPath
from al_loop.utils.text import format_usd

PRICED_PAIRS = 500
DEFAULT_RELATION_COUNT = 20
"""The number of new relations that is assumed if `relations` is not a number."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PlannedRound:
    """A round's cost in USD. Round 1's includes naming the clusters."""

    round: int
    questions: int
    expected_usd: float
    worst_case_usd: float


@dataclass(frozen=True)
class Plan:
    """The estimated cost of a run from round 0, without a budget limit.

    Attributes:
        model: The LLM that is priced.
        model_assumed: No model was named, so `run` will choose one that the endpoint serves.
        url: The endpoint. None for a provider, or the simulated LLM, which is priced as real.
        new_relations: The assumed number of new relations. `request` has placeholder names.
        naming_usd: The part of round 1's expected cost that names the clusters or, for documents,
            finds the entities and discovers the relations.
        label_usd: The expected cost of one label, or of one passage.
        labels_in_budget: The expected number of labels within the budget. None if free.
        request: The body of the request about one of the pool's pairs or passages.
        assumed_free: The model is local and has no known price.
        passage_count: For documents, the number of passages. Each question is then a passage.
    """

    model: str
    model_assumed: bool
    url: str | None
    new_relations: int
    rounds: list[PlannedRound]
    naming_usd: float
    label_usd: float
    budget_usd: float
    labels_in_budget: int | None
    request: dict[str, Any]
    assumed_free: bool = False
    passage_count: int | None = None

    @property
    def expected_usd(self) -> float:
        return sum(planned.expected_usd for planned in self.rounds)

    @property
    def worst_case_usd(self) -> float:
        return sum(planned.worst_case_usd for planned in self.rounds)


def plan(
    *,
    known: PairSource | None = None,
    pool: PairSource | None = None,
    documents: DocumentSource | None = None,
    test: PairSource | DocumentSource | None = None,
    out: AnyPath | None = None,
    provider: LLMProvider | None = None,
    config: ConfigSource | None = None,
    **options: Any,
) -> Plan:
    """Estimate the cost of calling `run` with the same arguments."""
    options.pop("database", None)  # The storage location does not affect the cost.
    change_oracle, classifier = options.pop("change_oracle", False), options.pop("classifier", None)
    demo = is_demo(known, pool, test, documents)
    settings = load_run_settings(
        config, options, out, provider, demo=demo, has_documents=documents is not None
    )
    if settings.oracle.kind == "human":
        raise ConfigurationError(
            '`oracle="human"` spends and sends nothing, so it needs no plan. Use `run`.'
        )
    inputs = load_inputs(known, pool, documents, test, settings)
    if out is None and not settings.add:
        plugins = {"provider": provider, "classifier": classifier}
        directory, settings = choose_run(
            None, settings, inputs, change_oracle=change_oracle, **plugins
        )
        out = directory.path
    if out is not None:  # A run that has begun keeps its model and prices.
        settings = restore_settings(settings, read_manifest(RunDirectory(out)))
    if not demo:
        log_pool_labels(inputs.pool, settings.pool_labels)
    return estimate_plan(inputs, settings, provider)


def log_plan(
    estimate: Plan, first_round: int, last_round: int, budget_usd: float, spent_usd: float
) -> None:
    """Log the model, the budget, and the expected cost from `first_round` to `last_round`."""
    if estimate.labels_in_budget is None:
        log.info(f"{estimate.model} is priced at $0, so the budget is no limit.")
        return
    expected_usd = sum(item.expected_usd for item in estimate.rounds if item.round >= first_round)
    log.info(
        f"The expected cost of {estimate.model} up to round {last_round} is about "
        f"{format_usd(expected_usd)}, assuming {estimate.new_relations} new relations. The budget "
        f"is {format_usd(budget_usd)}, of which {format_usd(spent_usd)} is spent."
    )


def estimate_plan(
    inputs: RunInputs, settings: Settings, provider: LLMProvider | None = None
) -> Plan:
    """Price every round from the real prompts for a sample of the pool."""
    if inputs.documents:
        return _estimate_document_plan(inputs, settings, provider)
    pairs = inputs.allowed_pool or inputs.pool  # Added pairs may all be excluded.
    sample = Random(settings.seed).sample(pairs, min(PRICED_PAIRS, len(pairs)))
    sample = [pair.strip_labels() for pair in sample]
    estimator = CostEstimator(settings.oracle, sample, provider)
    relation_count = settings.relation_count or DEFAULT_RELATION_COUNT
    existing = inputs.starting_relations
    candidates = estimator.list_candidates(relation_count, existing)
    has_reviews = settings.pool_labels == "keep" and bool(inputs.pool_labels)
    label_cost = estimator.estimate_label_cost(
        candidates, settings.random_share, REVIEWED_EXAMPLE_COUNT if has_reviews else 0
    )
    naming_cost = estimator.estimate_naming_cost(relation_count, existing)

    available_usd = max(0.0, _get_budget_usd(settings) - naming_cost.expected_usd)
    label_usd = label_cost.expected_usd
    allowed_keys = set(map(get_content_key, inputs.allowed_pool))
    remaining_count = len(allowed_keys)
    round_size = compute_query_count(settings.fixed_query_fraction, remaining_count)
    if settings.pool_labels == "keep":
        remaining_count -= len(allowed_keys.intersection(inputs.pool_labels))
    if settings.query_fraction == "auto" and label_usd:
        remaining_count = divide_budget(available_usd, label_usd, remaining_count, 1)
        round_size = max(1, math.ceil(remaining_count / max(1, settings.rounds)))
    return _build_plan(
        settings,
        provider,
        estimator,
        _plan_rounds(settings.rounds, remaining_count, round_size, label_cost, naming_cost),
        new_relations=relation_count,
        naming_usd=naming_cost.expected_usd,
        label_usd=label_usd,
        request=estimator.build_first_request(sample[0], candidates).body,
    )


def _estimate_document_plan(
    inputs: RunInputs, settings: Settings, provider: LLMProvider | None
) -> Plan:
    estimator = DocumentCostEstimator(settings.oracle, provider)
    budget_usd = _get_budget_usd(settings)
    costs = estimate_document_costs(
        inputs.documents, inputs.starting_relations, settings, estimator, budget_usd
    )
    passage_usd, query_count = costs.passage.expected_usd, costs.passage_count
    available_usd = max(0.0, budget_usd - costs.setup.expected_usd)
    round_size = compute_query_count(settings.fixed_query_fraction, query_count)
    if settings.query_fraction == "auto":
        if passage_usd:
            query_count = divide_budget(available_usd, passage_usd, query_count, 1)
        round_size = max(1, math.ceil(query_count / max(1, settings.rounds)))
    rounds = _plan_rounds(settings.rounds, query_count, round_size, costs.passage, costs.setup)
    return _build_plan(
        settings,
        provider,
        estimator,
        _add_check_costs(rounds, costs, available_usd),
        new_relations=costs.new_relation_count,
        naming_usd=costs.setup.expected_usd,
        label_usd=passage_usd,
        request=costs.request,
        passage_count=costs.passage_count,
    )


def _add_check_costs(
    rounds: list[PlannedRound], costs: DocumentCosts, available_usd: float
) -> list[PlannedRound]:
    """Add the checks of single facts, which follow round 1 and use what no passage needs."""
    surplus_usd = max(0.0, available_usd - costs.passage_count * costs.passage.expected_usd)
    results = rounds[:1]
    for planned in rounds[1:]:
        read_count = sum(each.questions for each in rounds if each.round <= planned.round)
        check_count = min(MAX_CHECKS_PER_ROUND, costs.checks_per_passage * read_count)
        check_usd = min(surplus_usd / (len(rounds) - 1), check_count * costs.check.expected_usd)
        worst_case_usd = min(available_usd, MAX_CHECKS_PER_ROUND * costs.check.worst_case_usd)
        results.append(
            replace(
                planned,
                expected_usd=planned.expected_usd + check_usd,
                worst_case_usd=planned.worst_case_usd + worst_case_usd,
            )
        )
    return results


def _get_budget_usd(settings: Settings) -> float:
    return DEFAULT_BUDGET_USD if settings.budget is None else settings.budget


def _plan_rounds(
    round_count: int, remaining_count: int, round_size: int, query_cost: Cost, setup_cost: Cost
) -> list[PlannedRound]:
    rounds = []
    for round_number in range(1, min(round_count, math.ceil(remaining_count / round_size)) + 1):
        query_count = min(round_size, remaining_count)
        remaining_count -= query_count
        expected_usd, worst_case_usd = (
            query_count * query_usd + (setup_usd if round_number == 1 else 0)
            for query_usd, setup_usd in zip(query_cost, setup_cost, strict=True)
        )
        rounds.append(PlannedRound(round_number, query_count, expected_usd, worst_case_usd))
    return rounds


def _build_plan(
    settings: Settings,
    provider: LLMProvider | None,
    estimator: CostEstimator | DocumentCostEstimator,
    rounds: list[PlannedRound],
    *,
    naming_usd: float,
    label_usd: float,
    **fields: Any,
) -> Plan:
    has_endpoint = settings.oracle.kind == "openai" and not provider
    budget_usd = _get_budget_usd(settings)
    return Plan(
        model=estimator.model,
        model_assumed=has_endpoint and not settings.oracle.model,
        url=Endpoint.from_config(settings.oracle).url if has_endpoint else None,
        rounds=rounds,
        naming_usd=naming_usd,
        label_usd=label_usd,
        budget_usd=budget_usd,
        labels_in_budget=int(max(0.0, budget_usd - naming_usd) / label_usd) if label_usd else None,
        assumed_free=estimator.prices.assumed_free,
        **fields,
    )
