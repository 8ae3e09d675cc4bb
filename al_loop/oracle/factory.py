"""The oracle's entry points: resolve the model, then open the oracle."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from al_loop.data.document import Document
from al_loop.data.pair import Pair
from al_loop.oracle.base import CacheFactory, Ledger
from al_loop.oracle.config import OracleConfig
from al_loop.oracle.document_oracle import DocumentOracle
from al_loop.oracle.execution.executor import ConcurrentExecutor, RequestExecutor
from al_loop.oracle.execution.request_store import RequestStore, format_sampling_settings
from al_loop.oracle.llm_oracle import LLMOracle
from al_loop.oracle.pricing.prices import count_initial_votes, find_prices
from al_loop.oracle.probe import send_probe
from al_loop.oracle.providers.base import LLMProvider, get_provider_id, validate_provider
from al_loop.oracle.providers.capabilities import find_capabilities
from al_loop.oracle.providers.errors import EndpointUnreachableError
from al_loop.oracle.providers.openai.batch import BatchExecutor
from al_loop.oracle.providers.openai.client import OpenAIClient, OpenAIProvider
from al_loop.oracle.providers.openai.endpoint import DEFAULT_MODELS, OPENAI_URL, Endpoint
from al_loop.oracle.providers.openai.model_selection import has_answers, select_model
from al_loop.oracle.providers.openai.request_builder import ChatRequestBuilder
from al_loop.oracle.providers.openai.retirement import warn_of_shutdown
from al_loop.oracle.providers.request_builder import RequestBuilder
from al_loop.oracle.providers.simulated.document_llm import SimulatedDocumentLLM
from al_loop.oracle.providers.simulated.gold_index import GoldLabelIndex
from al_loop.oracle.providers.simulated.llm import SIMULATED_MODEL, SimulatedLLM
from al_loop.oracle.tasks.prompts import PromptBuilder
from al_loop.utils.progress import Progress, null_progress

type _Executors = tuple[ConcurrentExecutor, RequestExecutor]
"""The executor for naming and merging, and the executor for votes."""


def resolve_model(
    config: OracleConfig,
    on_shutdown_date: Callable[[str, str], None] = warn_of_shutdown,
    *,
    open_cache: CacheFactory,
    provider: LLMProvider | None = None,
) -> str:
    """Validate the oracle's configuration at no cost, and return the model to pin.

    Args:
        config: The oracle's settings. A model that it names is never replaced by a default.
        on_shutdown_date: Called with the model and its shutdown date, if it has one.
        open_cache: Opens the answer cache, which can replace an unreachable endpoint.
        provider: The user's LLM, which replaces the endpoint.

    Raises:
        ConfigurationError: The key, URL, model, prices, provider or a template is invalid.
        OracleError: The endpoint is unreachable, or rejects the key.
    """
    PromptBuilder(config)  # Validates the user's templates.
    if provider is not None:
        validate_provider(provider, config)
        return provider.model
    if config.kind == "openai":
        return select_model(config, open_cache, on_shutdown_date)
    return SIMULATED_MODEL if config.kind == "simulated" else config.kind


def probe_server(
    config: OracleConfig, model: str, ledger: Ledger, *, open_cache: CacheFactory
) -> RequestBuilder:
    """Send one small request within the budget, and return the builder that has adapted to it.

    Raises:
        OracleError: The server gives no usable answer, or lacks the Batch API that is needed.
        ConfigurationError: It rejects one of the user's settings.
    """
    executor, vote_executor = _create_openai_executors(config, model, ledger, open_cache)
    try:
        send_probe(executor, config)
        if isinstance(vote_executor, BatchExecutor):
            vote_executor.check_batch_api()
    except EndpointUnreachableError:
        if not has_answers(Endpoint.from_config(config), model, open_cache):
            raise
    return executor.builder


def open_oracle(
    config: OracleConfig,
    ledger: Ledger,
    *,
    open_cache: CacheFactory,
    provider: LLMProvider | None = None,
    pairs: Sequence[Pair] = (),
    gold_documents: Sequence[Document] = (),
    seed: int = 0,
    progress: Progress = null_progress,
    builder: RequestBuilder | None = None,
) -> LLMOracle:
    """Create the LLM oracle that `config` or `provider` describes.

    If `config.batch` is false and an earlier start submitted a batch, this waits for its results.

    Args:
        config: The oracle's settings, with the model that `resolve_model` returned.
        ledger: The run's record of requests, which enforces its budget.
        open_cache: Opens the answer cache. The simulated LLM does not use it.
        provider: The user's LLM, which replaces the endpoint.
        pairs: The known and the pool pairs, for the simulated LLM only.
        gold_documents: Documents with their facts, for the simulated LLM only.
        seed: Determines which pairs the simulated LLM labels incorrectly.
        progress: Receives the number of named clusters and labelled pairs.
        builder: The result of `probe_server`, if it was called.
    """
    executors: _Executors
    if provider is not None:
        cache = open_cache(get_provider_id(provider), provider.model)
        executor = ConcurrentExecutor(
            None if config.offline else provider,
            RequestBuilder.from_provider(provider, config),
            provider.prices,
            RequestStore(ledger, provider.model, cache, format_sampling_settings(config)),
            config.concurrency,
            config.timeout,
        )
        executors = executor, executor
    elif config.kind == "simulated":
        gold = gold_documents or GoldLabelIndex(pairs, {})
        executors = _create_simulated_executors(config, ledger, gold, seed)
    elif config.kind == "openai" and config.model:
        executors = _create_openai_executors(config, config.model, ledger, open_cache, builder)
    else:
        raise ValueError(f"Expected a pinned LLM, got {config.kind=} and {config.model=}.")
    if stored_limit := executors[0].store.read_context_limit():
        executors[0].builder.context.max_tokens = stored_limit
    count_votes = partial(count_initial_votes, config, executors[0].prices)
    return LLMOracle(PromptBuilder(config), *executors, ledger, config.votes, count_votes, progress)


def open_document_oracle(config: OracleConfig, ledger: Ledger, **options: Any) -> DocumentOracle:
    """Create the oracle of a run on documents. The arguments are those of `open_oracle`."""
    return DocumentOracle(open_oracle(config, ledger, **options))


def _create_simulated_executors(
    config: OracleConfig, ledger: Ledger, gold: GoldLabelIndex | Sequence[Document], seed: int
) -> _Executors:
    """Create executors that store and price the requests that GPT-4o would receive."""
    endpoint = Endpoint(OPENAI_URL)
    prices = find_prices(config, endpoint, DEFAULT_MODELS[0])
    settings = prices, config.simulated_accuracy, seed, config.votes, config.simulated_profile
    llm = (
        SimulatedLLM(gold, *settings)
        if isinstance(gold, GoldLabelIndex)
        else SimulatedDocumentLLM(gold, *settings)
    )
    capabilities = find_capabilities(endpoint, DEFAULT_MODELS[0])
    builder = ChatRequestBuilder(endpoint, llm.model, prices, config, capabilities)
    builder.parameters.add("seed")
    store = RequestStore(ledger, llm.model, cache=None)
    vote_prices = prices.apply_batch_discount() if config.batch else prices
    return (
        ConcurrentExecutor(llm, builder, prices, store),
        ConcurrentExecutor(llm, builder, vote_prices, store),
    )


def _create_openai_executors(
    config: OracleConfig,
    model: str,
    ledger: Ledger,
    open_cache: CacheFactory,
    builder: RequestBuilder | None = None,
) -> _Executors:
    endpoint = Endpoint.from_config(config)
    prices = find_prices(config, endpoint, model)
    builder = builder or ChatRequestBuilder(endpoint, model, prices, config)
    store = RequestStore(
        ledger, model, open_cache(endpoint.url, model), format_sampling_settings(config)
    )
    provider = None
    if not config.offline:
        client = OpenAIClient(endpoint, config.timeout, anonymous=prices.assumed_free)
        provider = OpenAIProvider(model, prices, client)
    executor = ConcurrentExecutor(
        provider, builder, prices, store, config.concurrency, config.timeout
    )
    if provider:
        batch_executor = BatchExecutor(provider.client, builder, prices, store)
        if config.batch:
            return executor, batch_executor
        batch_executor.collect_pending_batch()
    return executor, executor
