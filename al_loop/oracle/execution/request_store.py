"""Stores each request with its cost and response, and reuses stored completions."""

import hashlib
import json
from dataclasses import dataclass, field

from al_loop.exceptions import ConfigurationError
from al_loop.oracle.base import CompletionCache, Ledger
from al_loop.oracle.config import OracleConfig
from al_loop.oracle.pricing.prices import (
    FRAMING_TOKENS,
    PRICE_REMEDY,
    Prices,
    Usage,
    compute_max_input_tokens,
)
from al_loop.oracle.providers.base import Completion, CompletionRequest, CompletionResponse
from al_loop.oracle.providers.errors import LLMRequestError
from al_loop.oracle.providers.openai.responses import (
    parse_response,
    serialize_cached_texts,
    serialize_response,
)
from al_loop.oracle.tasks.jobs import AnyJob
from al_loop.oracle.tasks.prompts import Prompt
from al_loop.utils.text import format_usd

SAMPLING_SETTINGS = ("temperature", "reasoning_effort", "max_tokens")


def format_sampling_settings(config: OracleConfig) -> str:
    """Return the part of a cache key for the settings that were given, which may be empty."""
    values = {name: getattr(config, name) for name in SAMPLING_SETTINGS}
    if config.temperature is not None:
        values["temperature"] = float(config.temperature)
    given = {name: value for name, value in values.items() if value is not None}
    return f"\n{json.dumps(given)}" if given else ""


@dataclass
class RequestStore:
    """Combines the run's ledger, which has every response, and the cache of usable completions.

    Attributes:
        model: The model whose responses are stored.
        cache: The answer cache, or None if other runs must not reuse the answers.
        sampling_settings: The result of `format_sampling_settings`.
        purpose: Replaces the task's name in the ledger.
    """

    ledger: Ledger
    model: str
    cache: CompletionCache | None
    sampling_settings: str = ""
    purpose: str | None = None
    _input_tokens_by_digest: dict[str, int] = field(default_factory=dict, init=False)
    _stored_context_limit: int | None = field(default=None, init=False)
    _cost_factor: float = field(default=1.0, init=False)
    """The largest ratio so far of a response's reported cost to its cost at the known prices."""

    def load_completions(self, job: AnyJob) -> None:
        """Add the usable stored completions to `job`: the ledger's first, then the cache's.

        Failures are skipped, so that a temporary outage does not fail every later attempt.
        """
        for completion in self.get_new_completions(job):
            job.add_completion(completion, skip_failure=True)
        if self.cache is None:
            return
        key = self._compute_key(job.prompt)
        cached_texts = self.cache.get_answers(key)
        if len(cached_texts) < len(job.answers):
            self.cache_completions(job)
        used_texts = []
        for text in cached_texts[len(job.answers) :]:
            if job.count_missing_completions():
                job.add_completion(Completion(text))
                used_texts.append(text)
        if used_texts:
            # The ledger keeps a copy, so that the run does not depend on the cache.
            body = {"model": self.model, "from_cache": True, "data": job.prompt.data}
            request_id = self.ledger.reserve_request(key, job.prompt.system.task, body, 0.0)
            response = serialize_cached_texts(used_texts)
            self.ledger.settle_request(request_id, cost_usd=0.0, response=response)

    def get_new_completions(self, job: AnyJob) -> list[Completion]:
        """Return the completions in the ledger that `job` has not received yet."""
        responses = map(parse_response, self.ledger.get_responses(self._compute_key(job.prompt)))
        completions = [completion for response in responses for completion in response.completions]
        return completions[job.received_count :]

    def cache_completions(self, job: AnyJob) -> None:
        if self.cache is not None and job.answers:
            texts = [text for text, failure in job.completions if failure is None]
            self.cache.add_answers(self._compute_key(job.prompt), texts)

    def compute_reservation(
        self, prompt: Prompt, request: CompletionRequest, prices: Prices
    ) -> float:
        """Return the worst-case cost in USD. A reported input token count tightens the bound."""
        max_tokens = compute_max_input_tokens(prompt)
        reported_tokens = self._input_tokens_by_digest.get(prompt.system.digest, max_tokens)
        input_tokens = min(max_tokens, reported_tokens + len(prompt.data.encode()) + FRAMING_TOKENS)
        output_tokens = request.completion_count * request.max_tokens
        return self._cost_factor * prices.compute_worst_case_cost(input_tokens, output_tokens)

    def reserve_request(
        self, prompt: Prompt, request: CompletionRequest, worst_case_usd: float
    ) -> int:
        key = self._compute_key(prompt)
        return self.ledger.reserve_request(
            key, self.purpose or request.task, request.body, worst_case_usd
        )

    def record_response(
        self,
        request_id: int,
        prompt: Prompt | None,
        response: CompletionResponse,
        prices: Prices,
        *,
        is_prompt_truncated: bool = False,
    ) -> float | None:
        """Commit `response`, and return its cost in USD if it is known.

        With `is_prompt_truncated`, only the cost is stored, so that the answers are never used.

        Raises:
            ConfigurationError: `prices` are 0 but the response reports a cost, so the budget cannot
                be enforced.
        """
        usage = response.usage
        if usage and prompt and not is_prompt_truncated:
            token_counts, digest = self._input_tokens_by_digest, prompt.system.digest
            token_counts[digest] = max(token_counts.get(digest, 0), usage.input_tokens)
        cost_usd = prices.compute_cost(usage) if usage else None
        if reported_usd := response.cost_usd:
            if cost_usd:
                self._cost_factor = max(self._cost_factor, reported_usd / cost_usd)
            cost_usd = max(cost_usd or 0, reported_usd)
        usage = usage or Usage(0, 0)
        self.ledger.settle_request(
            request_id,
            cost_usd=cost_usd,
            response=None if is_prompt_truncated else serialize_response(response, self.model),
            error="The server truncated the prompt" if is_prompt_truncated else None,
            input_tokens=usage.input_tokens,
            cached_tokens=usage.cached_tokens,
            output_tokens=usage.output_tokens,
        )
        if reported_usd and prices.free:
            raise ConfigurationError(
                f"The server billed {format_usd(reported_usd)} for a request to {self.model}, "
                f"which was priced at 0: {PRICE_REMEDY}."
            )
        return cost_usd

    def record_failure(self, request_id: int, error: LLMRequestError) -> float | None:
        """Commit `error`, and return the request's cost in USD if it is known."""
        cost_usd = None if error.may_be_billed else 0.0
        body = serialize_response(error.response, self.model) if error.response else None
        self.ledger.settle_request(request_id, cost_usd=cost_usd, response=body, error=str(error))
        return cost_usd

    def read_context_limit(self) -> int | None:
        """Return the limit that the run's prompts were fitted to, so that a resume repeats them."""
        max_tokens: int | None = self.ledger.get_state(f"context limit for {self.model}")
        return max_tokens

    def write_context_limit(self, max_tokens: int) -> None:
        if max_tokens != self._stored_context_limit:
            self.ledger.set_state(f"context limit for {self.model}", max_tokens)
            self._stored_context_limit = max_tokens

    def _compute_key(self, prompt: Prompt) -> str:
        """Hash the model and `prompt`. All votes have one key, however requests divide them."""
        text = f"{self.model}\n{prompt.system.digest}\n{prompt.data}{self.sampling_settings}"
        return hashlib.sha256(text.encode()).hexdigest()
