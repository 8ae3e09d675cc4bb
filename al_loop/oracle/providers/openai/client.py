"""The OpenAI provider, and the HTTP client on which it runs."""

import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import override

import httpx2
import openai

from al_loop.oracle.pricing.prices import Prices
from al_loop.oracle.providers.base import CompletionRequest, CompletionResponse
from al_loop.oracle.providers.openai.deadline import call_with_deadline, limit_response_stream
from al_loop.oracle.providers.openai.endpoint import Endpoint
from al_loop.oracle.providers.openai.responses import ChatRequestError, parse_response
from al_loop.oracle.tasks.schemas import Json

CHAT_PATH = "/chat/completions"
MIN_FILE_TRANSFER_SECONDS = 3600
"""The deadline for a batch's file, which can have 200 MB."""
_MIN_REDACTED_KEY_LENGTH = 8
"""Shorter keys are placeholders such as "x", and redacting them would corrupt responses."""


@dataclass(frozen=True)
class OpenAIProvider:
    """The `LLMProvider` that sends the bodies of a `ChatRequestBuilder`."""

    model: str
    prices: Prices
    client: OpenAIClient

    def complete(self, request: CompletionRequest) -> CompletionResponse:
        return parse_response(self.client.post_json(CHAT_PATH, request.body))


class _IsolatedOpenAI(openai.OpenAI):
    """Omits OPENAI_CUSTOM_HEADERS, OPENAI_ORG_ID and OPENAI_PROJECT_ID from every request."""

    @property
    @override
    def default_headers(self) -> dict[str, str | openai.Omit]:
        media_type = "application/json"
        return {"Accept": media_type, "Content-Type": media_type, "User-Agent": self.user_agent}


def has_credentials(endpoint: Endpoint) -> bool:
    """Return whether requests to `endpoint` include a key, or custom headers that may hold one."""
    has_headers = endpoint.receives_openai_credentials and os.environ.get("OPENAI_CUSTOM_HEADERS")
    return bool(endpoint.get_api_key() or has_headers)


class OpenAIClient:
    """Wraps the official client without its retries. A failed request raises `ChatRequestError`.

    `timeout` is the deadline of a whole request. With `anonymous`, it sends no key and no header
    from the environment.
    """

    def __init__(self, endpoint: Endpoint, timeout: float, *, anonymous: bool = False) -> None:
        self._key = None if anonymous else endpoint.get_api_key()
        self._timeout = timeout
        self._file_timeout = max(timeout, MIN_FILE_TRANSFER_SECONDS)
        self._key_remedy = _describe_key_remedy(endpoint)
        is_remote = not endpoint.is_local
        is_trusted = endpoint.receives_openai_credentials and not anonymous
        self._client = (openai.OpenAI if is_trusted else _IsolatedOpenAI)(
            base_url=endpoint.url,
            api_key=self._key or "none",
            max_retries=0,
            timeout=httpx2.Timeout(timeout, connect=min(5, timeout / 2)),
            # A proxy or a redirect must not forward a local request to another host.
            http_client=openai.DefaultHttpxClient(
                trust_env=is_remote,
                follow_redirects=is_remote,
                event_hooks={"response": [limit_response_stream]},
            ),
        )

    def post_json(self, path: str, body: Json) -> Json:
        response = self._send_request(
            lambda: self._client.post(path, body=body, cast_to=httpx2.Response), self._timeout
        )
        return self._parse_json(response.text)

    def get_json(self, path: str) -> Json:
        return self._parse_json(self._get_text(path, self._timeout))

    def download_file(self, file_id: str) -> str:
        return self._get_text(f"/files/{file_id}/content", self._file_timeout)

    def upload_batch(self, lines: bytes) -> str:
        """Upload the requests of a batch, and return the file's id."""
        return self._send_request(
            lambda: self._client.files.create(file=("requests.jsonl", lines), purpose="batch").id,
            self._file_timeout,
        )

    def _get_text(self, path: str, timeout: float) -> str:
        response = self._send_request(
            lambda: self._client.get(path, cast_to=httpx2.Response), timeout
        )
        return self._redact_key(response.text)

    def _parse_json(self, text: str) -> Json:
        text = self._redact_key(text)
        with suppress(ValueError, RecursionError):
            body = json.loads(text)
            if isinstance(body, list) and len(body) == 1:  # Gemini wraps its errors in a list.
                body = body[0]
            if isinstance(body, dict):
                return body
        return {"error": {"message": text[:300]}}

    def _redact_key(self, text: str) -> str:
        """Remove the API key from `text`. Servers echo a rejected key, and responses are stored."""
        if self._key is None or len(self._key) < _MIN_REDACTED_KEY_LENGTH:
            return text
        return text.replace(self._key, "[key]")

    def _send_request[Result](self, send: Callable[[], Result], timeout: float) -> Result:
        try:
            return call_with_deadline(send, timeout)
        except TimeoutError:
            raise ChatRequestError(f"No complete response within `timeout={timeout:g}`") from None
        except openai.APIStatusError as error:
            body = self._parse_json(error.response.text)
            retry_after = _parse_retry_after(error.response.headers)
            raise ChatRequestError(
                body, error.status_code, retry_after=retry_after, key_remedy=self._key_remedy
            ) from None
        except openai.APIConnectionError as error:
            is_unsent = isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
            message = self._redact_key(str(error.__cause__ or "") or str(error))
            raise ChatRequestError(message, sent=not is_unsent) from None


def _describe_key_remedy(endpoint: Endpoint) -> str:
    if variables := endpoint.server.key_variables:
        return f"set {variables[0]} to one with access"
    return (
        "set OPENAI_API_KEY to one with access (a key issued by a hosted service is sent to "
        "another server only if OPENAI_BASE_URL names it)"
    )


def _parse_retry_after(headers: httpx2.Headers) -> float | None:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return None
