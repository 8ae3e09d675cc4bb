"""Estimates the oracle's costs and builds its requests, without a key or a network."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, islice

from al_loop.data.pair import Pair
from al_loop.data.relation import Relation
from al_loop.oracle.config import OracleConfig
from al_loop.oracle.pricing.label_cost import Cost, LabelCostModel
from al_loop.oracle.pricing.prices import Prices, Usage, compute_max_input_tokens, find_prices
from al_loop.oracle.providers.base import CompletionRequest, LLMProvider, validate_provider
from al_loop.oracle.providers.context_window import estimate_input_tokens
from al_loop.oracle.providers.openai.endpoint import DEFAULT_MODELS, OPENAI_URL, Endpoint
from al_loop.oracle.providers.openai.request_builder import ChatRequestBuilder
from al_loop.oracle.providers.openai.retirement import list_default_models
from al_loop.oracle.providers.request_builder import RequestBuilder
from al_loop.oracle.tasks.jobs import MAX_ATTEMPTS
from al_loop.oracle.tasks.naming import PROPOSALS_PER_PROMPT, group_proposals
from al_loop.oracle.tasks.prompts import (
    EXAMPLES_PER_CLUSTER,
    Prompt,
    PromptBuilder,
    RelationProposal,
    build_proposals_prompt,
    build_vote_prompt,
)
from al_loop.oracle.tasks.reconciliation import ReconciliationPrompts

NAMING_OUTPUT_FRACTION = 0.3
"""The fraction of its token limit that a naming response is assumed to use."""
_PLACEHOLDER_DEFINITION = (
    "A stand-in for the definition that the oracle will write once the clusters are found, which "
    "says what the head is to the tail, and is about this long."
)


def make_placeholder_relations(count: int, first_id: int = 1) -> list[Relation]:
    """Create `count` relations of typical length, to represent those not yet discovered."""
    return [
        Relation(relation_id, f"new relation {relation_id}", _PLACEHOLDER_DEFINITION)
        for relation_id in range(first_id, first_id + count)
    ]


def create_offline_builder(
    config: OracleConfig, provider: LLMProvider | None
) -> tuple[RequestBuilder, Prices]:
    """Return the request builder and the prices of the model that `CostEstimator` describes."""
    if provider is not None:
        validate_provider(provider, config)
        return RequestBuilder.from_provider(provider, config), provider.prices
    endpoint, model = Endpoint(OPENAI_URL), DEFAULT_MODELS[0]
    if config.kind == "openai":
        endpoint = Endpoint.from_config(config)
        model = config.model or list_default_models(endpoint)[0]
    prices = find_prices(config, endpoint, model)
    return ChatRequestBuilder(endpoint, model, prices, config), prices


class CostEstimator:
    """Prices the real prompts for a sample of the pool.

    Attributes:
        model: The provider's model, else the configured one, else the endpoint's default. The
            simulated LLM is priced as GPT-4o.
        prices: The prices of `model`.
    """

    def __init__(
        self, config: OracleConfig, sample: Sequence[Pair], provider: LLMProvider | None = None
    ) -> None:
        self._builder, self.prices = create_offline_builder(config, provider)
        self.model = self._builder.model
        self._sample = sample
        self._prompts = PromptBuilder(config)

    def list_candidates(self, new_count: int, existing: list[Relation]) -> list[Relation]:
        """Return the relations that a vote would list, with `new_count` placeholders."""
        placeholders = make_placeholder_relations(new_count, first_id=len(existing) + 1)
        return existing + placeholders if self._prompts.repair else placeholders

    def build_first_request(self, pair: Pair, relations: Sequence[Relation]) -> CompletionRequest:
        """Build the first request for `pair`. A shortlist has arbitrary ones of `relations`."""
        model = self._create_cost_model(relations, [pair, *self._sample])
        if size := model.select_list_sizes().shortlist:
            numbered = [replace(entry, id=key) for key, entry in enumerate(relations[-size:], 1)]
            system = self._prompts.build_classification_system_prompt(numbered, "shortlist")
        else:
            system = self._prompts.build_classification_system_prompt(relations)
        prompt = build_vote_prompt(system, pair)
        return self._builder.build_request(prompt, model.count_first_completions(prompt))

    def estimate_label_cost(
        self, relations: Sequence[Relation], wide_fraction: float = 0.0, example_count: int = 0
    ) -> Cost:
        """Estimate the cost of labelling one pair.

        Args:
            relations: The candidates.
            wide_fraction: The fraction of pairs that skip the shortlist.
            example_count: The number of reviewed pairs in each prompt.
        """
        model = self._create_cost_model(relations, self._sample)
        sizes = model.select_list_sizes()
        model = replace(model, example_count=example_count)
        worst_case_usd = model.compute_worst_case_usd(sizes)
        if self._prompts.repair:  # In the worst case, each pair proposes a name to merge.
            worst_case_usd += self.estimate_merging_cost(relations).worst_case_usd
        return Cost(model.estimate_expected_usd(sizes, wide_fraction), worst_case_usd)

    def estimate_merging_cost(self, relations: Sequence[Relation]) -> Cost:
        """Estimate the cost of comparing one proposed relation with `relations`."""
        proposals = self._make_proposals(PROPOSALS_PER_PROMPT)
        prompts = self._list_reconciliation_prompts("merging", relations, proposals)
        return Cost(
            sum(map(self._estimate_naming_request_cost, prompts)) / len(proposals),
            sum(map(self._compute_worst_case_cost, prompts)) / len(proposals),
        )

    def estimate_naming_cost(self, cluster_count: int, relations: Sequence[Relation]) -> Cost:
        """Estimate the cost of naming `cluster_count` clusters, given the existing `relations`."""
        proposals = self._make_proposals(cluster_count)
        extension = self._prompts.build_extension_system_prompt()
        prompts = [
            *self._prompts.build_alignment_prompts([proposal.examples for proposal in proposals]),
            *self._list_reconciliation_prompts("refinement", relations, proposals),
            *(build_proposals_prompt(extension, group, {}) for group in group_proposals(proposals)),
        ]
        return Cost(
            sum(map(self._estimate_naming_request_cost, prompts)),
            sum(map(self._compute_worst_case_cost, prompts)),
        )

    def _create_cost_model(
        self, relations: Sequence[Relation], sample: Sequence[Pair]
    ) -> LabelCostModel:
        return LabelCostModel(self._prompts, self._builder, self.prices, sample, relations)

    def _make_proposals(self, count: int) -> list[RelationProposal]:
        pairs = cycle(self._sample)
        clusters = [list(islice(pairs, EXAMPLES_PER_CLUSTER)) for _ in range(count)]
        # The text varies the relations that a prompt with a partial list selects.
        return [
            RelationProposal(examples[0].text[:20], _PLACEHOLDER_DEFINITION, examples)
            for examples in clusters
        ]

    def _list_reconciliation_prompts(
        self, task: str, relations: Sequence[Relation], proposals: Sequence[RelationProposal]
    ) -> list[Prompt]:
        builder = ReconciliationPrompts(self._prompts, task, relations, self._builder.context)
        prompts: list[Prompt] = []
        definitions: dict[str, str] = {}
        for group in group_proposals(proposals):
            prompts += [prompt for _, prompt in builder.iter_prompts(group, definitions)]
            definitions |= {proposal.name: proposal.definition for proposal in group}
        return prompts

    def _estimate_naming_request_cost(self, prompt: Prompt) -> float:
        output_tokens = round(NAMING_OUTPUT_FRACTION * prompt.max_tokens)
        output_tokens += self._builder.capabilities.reasoning_tokens
        return self.prices.compute_cost(Usage(estimate_input_tokens(prompt), output_tokens))

    def _compute_worst_case_cost(self, prompt: Prompt) -> float:
        """Return the cost in USD of every attempt at a naming or merging `prompt`."""
        return MAX_ATTEMPTS * self.prices.compute_worst_case_cost(
            compute_max_input_tokens(prompt), self._builder.get_max_token_limit(prompt)
        )
