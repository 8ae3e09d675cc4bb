"""The provider protocol, and the provider-neutral requests and responses that it exchanges."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from al_loop.exceptions import ConfigurationError
from al_loop.oracle.config import OracleConfig
from al_loop.oracle.pricing.prices import Prices, Usage
from al_loop.oracle.providers.reasoning import starts_with_answer, strip_reasoning
from al_loop.oracle.tasks.schemas import Json


@dataclass(frozen=True)
class CompletionRequest:
    """One request to an LLM.

    Attributes:
        task: The name of the prompt template, such as "classification".
        system_prompt: The instructions, which many requests have in common.
        user_prompt: The input, as JSON text.
        schema: The JSON Schema that each completion should satisfy.
        max_tokens: The output limit of each completion. The budget relies on it.
        completion_count: The maximum number of completions to return.
        first_vote: The number of completions that this prompt has already received.
        body: The request as the ledger stores it and `plan` shows it.
        temperature: The user's sampling temperature, or None for the provider's default.
        reasoning_effort: The user's reasoning effort, or None for the lowest possible.
    """

    task: str
    system_prompt: str
    user_prompt: str
    schema: Json
    max_tokens: int
    completion_count: int = 1
    first_vote: int = 0
    body: Json = field(default_factory=dict)
    temperature: float | None = None
    reasoning_effort: str | None = None


class Completion(NamedTuple):
    """The text of one completion, and the kind of failure if it is unusable."""

    text: str
    failure: str | None = None


@dataclass(frozen=True)
class CompletionResponse:
    """The completions of one request, and the tokens that they used.

    Attributes:
        texts: The text of each completion.
        input_tokens: All input tokens. With 0, the request stays charged at its worst case.
        output_tokens: The output tokens of all completions, including hidden reasoning.
        cached_tokens: The input tokens that were read from the provider's prompt cache.
        cache_write_tokens: The input tokens that were written to that cache.
        cost_usd: The cost that the provider reports. It is charged if it exceeds the computed cost.
        failures: "refused", "filtered" or "truncated", by the index of each unusable text.
        error: The provider's message, if it returned an error instead of completions.
        body: The original response, which only the OpenAI provider sets.
        reports_reasoning: Whether the response has reasoning, or counts its tokens, beside `texts`.
    """

    texts: Sequence[str]
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    cost_usd: float | None = None
    failures: Mapping[int, str] = field(default_factory=dict)
    error: str | None = None
    body: Json | None = None
    reports_reasoning: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.texts, str) or not all(isinstance(text, str) for text in self.texts):
            raise ConfigurationError(f"`texts` must be a list of strings, got {self.texts!r:.100}.")

    @property
    def completions(self) -> list[Completion]:
        """The answers with their failures. An empty response counts as one failed completion."""
        completions = []
        for index, text in enumerate(self.texts):
            failure = self.failures.get(index)
            answer = text if failure else strip_reasoning(text)
            # JSON can contain an unpaired surrogate, which the database cannot store.
            completions.append(Completion(answer.encode(errors="replace").decode(), failure))
        return completions or [Completion(self.error or "", "error")]

    @property
    def has_reasoning(self) -> bool:
        """Whether reasoning is reported, or a truncated text had not reached its answer."""
        return self.reports_reasoning or any(
            failure == "truncated" and not starts_with_answer(text)
            for text, failure in self.completions
        )

    @property
    def usage(self) -> Usage | None:
        """The token counts, or None if they are missing or inconsistent."""
        cached, written = self.cached_tokens, self.cache_write_tokens
        usage = Usage(self.input_tokens, self.output_tokens, cached, written)
        are_counts = all(isinstance(count, int) and count >= 0 for count in usage)
        return usage if are_counts and self.input_tokens >= max(1, cached + written) else None


class LLMProvider(Protocol):
    """An LLM behind any API. The oracle adds voting, retries, the answer cache and the budget.

    Each request asks for one completion, unless the provider has a `max_completion_count`
    attribute. Set that only if the API bills the input once for several completions.
    """

    @property
    def model(self) -> str:
        """The model's name, under which its answers are cached."""

    @property
    def prices(self) -> Prices:
        """The prices from which reservations and costs are computed."""

    def complete(self, request: CompletionRequest) -> CompletionResponse:
        """Make one attempt at `request`. Several threads may call this concurrently.

        Raises:
            LLMRequestError: The attempt failed, and is retried if the error is transient. Any
                other exception stops the run.
        """


def get_provider_id(provider: LLMProvider) -> str:
    """Return the name that replaces an endpoint URL in the answer cache and the manifest."""
    return f"provider {type(provider).__module__}.{type(provider).__qualname__}"


def validate_provider(provider: LLMProvider, config: OracleConfig) -> None:
    """Raise `ConfigurationError` if `provider` is incomplete, or `config` conflicts with it."""
    model, prices = getattr(provider, "model", None), getattr(provider, "prices", None)
    if not (isinstance(model, str) and model and isinstance(prices, Prices)):
        raise ConfigurationError(
            f"`provider` needs a model name and Prices, got model={model!r} and prices={prices!r}."
        )
    if not callable(getattr(provider, "complete", None)):
        raise ConfigurationError(f"`provider` needs a complete(request) method, got {provider!r}.")
    for name in ("kind", "batch", "base_url", "input_price", "output_price", "cached_price"):
        if (value := getattr(config, name)) != getattr(OracleConfig(), name):
            parameter = "oracle" if name == "kind" else name
            raise ConfigurationError(f"`{parameter}={value!r}` conflicts with `provider`: omit it.")
