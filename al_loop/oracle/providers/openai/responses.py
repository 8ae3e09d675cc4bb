"""Converts between OpenAI's JSON and provider-neutral responses and errors.

The ledger stores every provider's responses as chat completions, because existing runs and the
database views use that format. Importing this module needs no HTTP client.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from math import isfinite
from typing import Any

from al_loop.oracle.providers.base import Completion, CompletionResponse
from al_loop.oracle.providers.errors import LLMRequestError
from al_loop.oracle.tasks.schemas import Json

_FAILURES_BY_FINISH_REASON = {
    "content_filter": "filtered",
    "length": "truncated",
    "refusal": "refused",
    "error": "error",
}
_FILTER_CODES = ("content_filter", "invalid_prompt", "content_policy_violation")
_CONTEXT_EXCEEDED = re.compile(
    r"(?i)context.?(length|window|size)|prompt is too long|maximum model length"
    r"|input token count.*exceeds"
)
_CONTEXT_TOKENS = re.compile(
    r"(?:context (?:length|size) (?:is |of |is only |\()"
    r"|model length of |tokens > |allowed \()(\d+)"
)
_TOKEN_LIMIT_EXCEEDED = re.compile(
    r"(?i)max_?(completion_|output_?)?tokens.*(too large|at most|maximum allowed|less than)"
)


class ChatRequestError(LLMRequestError):
    """A failed request to an OpenAI-compatible server.

    Attributes:
        details: The error object in the response's `body`.
        description: The message, with the upstream provider's error if a gateway passes it on.
    """

    def __init__(self, body: object, status: int | None = None, **fields: Any) -> None:
        self.details = details = extract_error_object(body)
        super().__init__(str(details["message"] or ""), status, **fields)
        self.description = f"{self.message} {_get_metadata(details).get('raw', '')}"
        kinds = (details.get("type"), details.get("code"))
        self.is_model_missing = "model_not_found" in kinds
        self.is_out_of_credit = (
            "insufficient_quota" in kinds
            or "billing_hard_limit_reached" in kinds
            or "credit balance is too low" in self.message
        )
        if status == 400 and re.search(r"API key not valid|a valid API key", self.message):
            self.status = 401  # Gemini refuses a key with 400.
        if _is_flagged(details):
            self.response = parse_response({"error": details})
        elif status in (400, 413, 422):
            is_exceeded = _CONTEXT_EXCEEDED.search(f"{kinds} {self.description}")
            self.is_context_exceeded = status == 413 or bool(is_exceeded)
            stated = _CONTEXT_TOKENS.search(self.description)
            self.context_tokens = int(stated[1]) if stated else None
            if isinstance(details.get("n_ctx"), int):
                self.context_tokens = details["n_ctx"]
            self.is_token_limit_exceeded = bool(_TOKEN_LIMIT_EXCEEDED.search(self.description))


def extract_error_object(body: object) -> Json:
    """Return the error in a response body, which servers nest in several ways."""
    error = body.get("error", body) if isinstance(body, dict) else body
    return error if isinstance(error, dict) and "message" in error else {"message": str(error)}


def parse_response(body: Json) -> CompletionResponse:
    """Parse a chat completion. A body without choices yields one failed completion."""
    choices, message = body.get("choices"), None
    if isinstance(choices, list) and choices:
        completions = [_parse_choice(choice) for choice in choices]
    else:
        error = body.get("error")
        is_filtered = isinstance(error, dict) and _is_flagged(error)
        completions = [Completion(str(error or ""), "filtered" if is_filtered else "error")]
        message = str(extract_error_object(body)["message"] or "")
    return CompletionResponse(
        [text for text, _ in completions],
        **_parse_token_counts(body),
        cost_usd=_parse_reported_cost(body),
        failures={index: failure for index, (_, failure) in enumerate(completions) if failure},
        error=message,
        body=body,
        reports_reasoning=_reports_reasoning(body),
    )


def serialize_response(response: CompletionResponse, model: str) -> Json:
    """Return the chat completion that the ledger stores for `response`."""
    if response.body is not None:
        return response.body
    choices = []
    for index, (text, failure) in enumerate(response.completions):
        # A chat completion has no finish reason for other failures, and none may be replayed.
        reason = {None: "stop", "truncated": "length"}.get(failure, "content_filter")
        message = {"role": "assistant", "content": text}
        choices.append({"index": index, "finish_reason": reason, "message": message})
    usage = {
        "prompt_tokens": response.input_tokens,
        "completion_tokens": response.output_tokens,
        "prompt_tokens_details": {"cached_tokens": response.cached_tokens},
    }
    return {"model": model, "choices": choices, "usage": usage}


def serialize_cached_texts(texts: Sequence[str]) -> Json:
    """Return the chat completion that the ledger stores for answers from the answer cache."""
    return {"choices": [{"message": {"content": text}} for text in texts]}


def _get_metadata(error: Json) -> Json:
    metadata = error.get("metadata")
    return metadata if isinstance(metadata, dict) else {}


def _is_flagged(error: Json) -> bool:
    """Return whether a content filter blocked the prompt."""
    return (
        error.get("code") in _FILTER_CODES
        or "reasons" in _get_metadata(error)
        or "ContentPolicyViolation" in str(error.get("message"))
    )


def _parse_choice(choice: Any) -> Completion:
    if not isinstance(choice, dict):
        return Completion("", "malformed")
    # Gemini appends the filter's name, and omits the message.
    failure = _FAILURES_BY_FINISH_REASON.get(str(choice.get("finish_reason")).partition(":")[0])
    if not isinstance(message := choice.get("message"), dict):
        return Completion("", failure or "malformed")
    if refusal := message.get("refusal"):
        return Completion(str(refusal), "refused")
    content = message.get("content") or ""
    if isinstance(content, list):
        parts = [part for part in content if isinstance(part, dict) and part.get("type") == "text"]
        content = "".join(str(part.get("text") or "") for part in parts)
    return Completion(str(content), failure)


def _reports_reasoning(body: Json) -> bool:
    with suppress(KeyError, TypeError, AttributeError):
        for message in (choice["message"] for choice in body["choices"]):
            if message.get("reasoning") or message.get("reasoning_content"):
                return True
    with suppress(KeyError, TypeError, AttributeError):
        usage = body["usage"]
        if (usage.get("completion_tokens_details") or {}).get("reasoning_tokens"):
            return True
        return bool(usage["total_tokens"] > usage["prompt_tokens"] + usage["completion_tokens"])
    return False


def _parse_token_counts(body: Json) -> Json:
    with suppress(KeyError, TypeError, AttributeError):
        usage = body["usage"]
        details = usage.get("prompt_tokens_details") or {}
        # Some providers count reasoning tokens only in the total.
        non_input_tokens = (usage.get("total_tokens") or 0) - usage["prompt_tokens"]
        return {
            "input_tokens": usage["prompt_tokens"],
            "output_tokens": max(usage["completion_tokens"], non_input_tokens),
            "cached_tokens": details.get("cached_tokens") or 0,
            "cache_write_tokens": details.get("cache_write_tokens") or 0,
        }
    return {}


def _parse_reported_cost(body: Json) -> float | None:
    """Return the USD in `usage.cost`, which OpenRouter and some gateways send."""
    try:
        usage = body["usage"]
        cost = float(usage["cost"])
        if usage.get("is_byok"):  # `cost` is then only the fee, and the provider bills the rest.
            cost += float((usage.get("cost_details") or {}).get("upstream_inference_cost") or 0)
    except KeyError, TypeError, ValueError, AttributeError:
        return None
    return cost if isfinite(cost) and cost > 0 else None
