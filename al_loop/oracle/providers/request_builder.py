"""Converts prompts to requests. A provider with server-specific parameters subclasses this."""

from dataclasses import dataclass, field

from al_loop.oracle.config import OracleConfig
from al_loop.oracle.providers.base import CompletionRequest, CompletionResponse, LLMProvider
from al_loop.oracle.providers.capabilities import MAX_REASONING_TOKENS, ServerCapabilities
from al_loop.oracle.providers.context_window import ContextWindow, estimate_input_tokens
from al_loop.oracle.providers.errors import LLMRequestError
from al_loop.oracle.tasks.prompts import Prompt
from al_loop.oracle.tasks.schemas import Json

REASONING_TOKENS = 2000
"""The first addition to the token limit of a model whose reasoning cannot be disabled."""
VERBOSE_LIMIT_FACTOR = 2
"""Multiplies a prompt's token limit after an answer without reasoning was truncated."""
_DEFAULT_CONFIG = OracleConfig()


@dataclass
class RequestBuilder:
    """Builds each request once, so that the request that is reserved is the one that is sent.

    Attributes:
        capabilities: What the server is expected to support. It never changes.
        context: What is known about the server's context length.
        max_completion_count: The maximum number of completions in one request, or None for any.
        reasoning_tokens: The tokens added to each output limit for reasoning.
    """

    model: str
    capabilities: ServerCapabilities
    config: OracleConfig = _DEFAULT_CONFIG
    context: ContextWindow = field(default_factory=ContextWindow)

    def __post_init__(self) -> None:
        self.max_completion_count = self.capabilities.max_completion_count
        expected_tokens = self.capabilities.reasoning_tokens
        self.reasoning_tokens = expected_tokens and max(REASONING_TOKENS, 2 * expected_tokens)
        self._max_reasoning_tokens = MAX_REASONING_TOKENS
        self._limit_factor = 1

    @staticmethod
    def from_provider(
        provider: LLMProvider, config: OracleConfig = _DEFAULT_CONFIG
    ) -> RequestBuilder:
        capabilities = ServerCapabilities(
            getattr(provider, "max_completion_count", 1),
            reasoning="unknown",
            max_reasoning_tokens=MAX_REASONING_TOKENS,
        )
        return RequestBuilder(provider.model, capabilities, config)

    def build_request(
        self, prompt: Prompt, completion_count: int = 1, first_vote: int = 0
    ) -> CompletionRequest:
        """Build a request for `completion_count` completions, or as many as the server allows."""
        system = prompt.system
        count = min(completion_count, self.max_completion_count or completion_count)
        messages = [
            {"role": "system", "content": system.instructions},
            {"role": "user", "content": prompt.data},
        ]
        body: Json = {"model": self.model, "messages": messages}
        request = CompletionRequest(
            system.task,
            system.instructions,
            prompt.data,
            system.schema,
            self._get_token_limit(prompt),
            count,
            first_vote,
            body,
            self.config.temperature,
            self.config.reasoning_effort,
        )
        body |= self._build_parameters(prompt, request)
        return request

    def get_max_token_limit(self, prompt: Prompt) -> int:
        """Return the worst case of one completion's token limit, after every expected increase."""
        limit = VERBOSE_LIMIT_FACTOR * prompt.max_tokens + self.capabilities.max_reasoning_tokens
        return self._apply_configured_limit(prompt, limit)

    def drop_unsupported_parameter(
        self, request: CompletionRequest, error: LLMRequestError
    ) -> bool:
        """Stop sending the parameter or value that `error` rejects, and return whether it has one.

        Raises:
            ConfigurationError: The rejected parameter is one of the user's settings.
        """
        return False

    def adapt_to_response(
        self, prompt: Prompt, request: CompletionRequest, response: CompletionResponse
    ) -> bool:
        """Raise the token limit after a truncation, and return whether a retry has a higher one."""
        if "truncated" not in response.failures.values():
            return False
        # Concurrent requests with the same limit raise it once.
        if request.max_tokens >= self._get_token_limit(prompt):
            if response.has_reasoning or self.reasoning_tokens:
                tokens = max(REASONING_TOKENS, 2 * self.reasoning_tokens)
                self.reasoning_tokens = min(tokens, self._max_reasoning_tokens)
            else:
                self._limit_factor = VERBOSE_LIMIT_FACTOR
        return request.max_tokens < self._get_token_limit(prompt)

    def adapt_to_error(
        self, prompt: Prompt, request: CompletionRequest, error: LLMRequestError
    ) -> bool:
        """Change later requests so that they avoid `error`, and return whether that is possible.

        If the prompt is too long, the change is that `context` has rejected it.
        """
        if error.is_context_exceeded:
            if error.context_tokens:
                self.context.record_limit(error.context_tokens)
            has_lower_limit = self._get_token_limit(prompt) < request.max_tokens
            if not (has_lower_limit and self.context.fits_prompt(prompt)):
                stated = error.context_tokens or 0
                available = max(stated // 2, stated - self._get_min_reasoning_tokens())
                self.context.record_overflow(prompt, available)
            return True
        if error.is_token_limit_exceeded:
            if request.max_tokens <= self._get_token_limit(prompt):
                self.reasoning_tokens = self._max_reasoning_tokens = self.reasoning_tokens // 2
            return self._get_token_limit(prompt) < request.max_tokens
        return self.drop_unsupported_parameter(request, error)

    def is_prompt_truncated(self, prompt: Prompt, response: CompletionResponse) -> bool:
        """Return whether the server silently dropped a part of `prompt`."""
        return False

    def _get_token_limit(self, prompt: Prompt) -> int:
        limit = self._limit_factor * prompt.max_tokens + self.reasoning_tokens
        if self.context.max_tokens:
            # Some servers reject a limit that the rest of the context cannot hold.
            free_tokens = self.context.max_tokens - estimate_input_tokens(prompt)
            minimum = prompt.max_tokens + self._get_min_reasoning_tokens()
            limit = min(limit, max(minimum, free_tokens))
        return self._apply_configured_limit(prompt, limit)

    def _get_min_reasoning_tokens(self) -> int:
        """Return the part of a short context that is kept for reasoning."""
        return min(self.reasoning_tokens, REASONING_TOKENS // 2)

    def _apply_configured_limit(self, prompt: Prompt, limit: int) -> int:
        """`config.max_tokens` is the limit of a vote, and a minimum for the longer answers."""
        configured = self.config.max_tokens or 0
        is_vote = prompt.system.task == "classification"
        return configured if configured and is_vote else max(limit, configured)

    def _build_parameters(self, prompt: Prompt, request: CompletionRequest) -> Json:
        """Return the fields to add to the model and the messages in `request.body`."""
        names = ("schema", "max_tokens", "completion_count", "temperature", "reasoning_effort")
        return {name: value for name in names if (value := getattr(request, name)) is not None}
