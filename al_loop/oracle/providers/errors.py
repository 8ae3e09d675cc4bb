"""Classifies failed requests, and defines the retry policy."""

from collections.abc import Callable
from dataclasses import dataclass

from tenacity import (
    RetryCallState,
    Retrying,
    retry_if_exception,
    wait_exponential,
    wait_random,
)

from al_loop.exceptions import OracleError
from al_loop.oracle.providers.base import CompletionResponse

MAX_ATTEMPTS = 6
MAX_RATE_LIMITED_ATTEMPTS = 9
"""The backoff between these attempts outlasts a rate limit's window of one minute."""
INITIAL_BACKOFF_SECONDS = 0.5
MAX_BACKOFF_SECONDS = 60
MAX_RETRY_AFTER_SECONDS = 120
_RESUME_HINT = "then run the same command again."


class EndpointUnreachableError(OracleError):
    """No connection to the endpoint can be opened."""


@dataclass(eq=False)
class LLMRequestError(Exception):
    """A request that received no successful response.

    Attributes:
        message: The provider's error message.
        status: The HTTP status, or None if there was no response.
        sent: Whether the request may have reached the server.
        retry_after: The delay in seconds that the server requested.
        response: The response to count as a vote, if a content filter blocked the prompt.
        is_out_of_credit: Whether the account's quota is exhausted.
        is_model_missing: Whether the server does not know the model.
        is_context_exceeded: Whether the prompt and its token limit exceed the model's context.
        context_tokens: The length of that context, if the server stated it.
        is_token_limit_exceeded: Whether the token limit exceeds the model's maximum output.
        key_remedy: What the user should do if the key was refused.
    """

    message: str
    status: int | None = None
    sent: bool = True
    retry_after: float | None = None
    response: CompletionResponse | None = None
    is_out_of_credit: bool = False
    is_model_missing: bool = False
    is_context_exceeded: bool = False
    context_tokens: int | None = None
    is_token_limit_exceeded: bool = False
    key_remedy: str = "use one with access"

    def __str__(self) -> str:
        message = " ".join((self.message or "no details").split())[:300]
        return (f"HTTP {self.status}: {message}" if self.status else message).rstrip(".")

    @property
    def may_be_billed(self) -> bool:
        """Whether the model may have generated a response that was then lost."""
        if self.status is None:
            return self.sent
        return self.status == 408 or (self.status >= 500 and self.status != 503)

    @property
    def is_transient(self) -> bool:
        """Whether a retry can succeed."""
        is_retryable = self.status is None or self.status in (408, 409, 429) or self.status >= 500
        return is_retryable and not self.is_context_exceeded and self.to_fatal_error() is None

    def to_fatal_error(self) -> OracleError | None:
        """Return the error that stops the run if no other request can succeed, otherwise None."""
        if self.response:  # A content filter can use the status of a refused key.
            return None
        if self.is_out_of_credit:
            cause, remedy = "The account is out of credit", "add credit or raise its limit"
        elif self.status == 402:
            cause, remedy = "The endpoint requires payment", "add credit"
        elif self.status in (401, 403):
            cause, remedy = "The API key was refused", self.key_remedy
        elif self.status in (404, 410) or self.is_model_missing:
            return OracleError(
                f"The model is retired or not served at this endpoint ({self}): check `base_url`, "
                "or pass another `model` with `change_oracle=True`."
            )
        elif (self.retry_after or 0) > MAX_RETRY_AFTER_SECONDS:
            cause, remedy = "The rate limit is exhausted", f"wait {self.retry_after:.0f} s"
        else:
            return None
        return OracleError(f"{cause} ({self}): {remedy}, {_RESUME_HINT}")

    def to_retries_exhausted_error(self) -> OracleError:
        """Return the error that stops the run when this failure persists."""
        if not self.sent:
            return EndpointUnreachableError(
                f"The endpoint cannot be reached ({self}): check `base_url` and the network, or "
                "replay stored answers with `offline=True`."
            )
        return OracleError(f"The endpoint keeps failing ({self}): fix it or wait, {_RESUME_HINT}")


def create_retry_policy(sleep: Callable[[float], None]) -> Retrying:
    """Create the only retry layer, with exponential backoff and `Retry-After`."""
    backoff = wait_exponential(INITIAL_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS) + wait_random(
        0, INITIAL_BACKOFF_SECONDS
    )

    def is_last_attempt(state: RetryCallState) -> bool:
        error = state.outcome.exception() if state.outcome else None
        is_rate_limited = getattr(error, "status", None) == 429
        max_attempts = MAX_RATE_LIMITED_ATTEMPTS if is_rate_limited else MAX_ATTEMPTS
        return state.attempt_number >= max_attempts

    def compute_delay(state: RetryCallState) -> float:
        error = state.outcome.exception() if state.outcome else None
        return max(getattr(error, "retry_after", None) or 0.0, backoff(state))

    return Retrying(
        sleep=sleep,
        stop=is_last_attempt,
        wait=compute_delay,
        retry=retry_if_exception(lambda e: isinstance(e, LLMRequestError) and e.is_transient),
        reraise=True,
    )
