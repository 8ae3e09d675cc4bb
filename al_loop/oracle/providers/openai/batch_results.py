"""Calls the Batch API with retries, and parses the results of a batch."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from al_loop.exceptions import OracleError
from al_loop.oracle.providers.base import CompletionResponse
from al_loop.oracle.providers.errors import create_retry_policy
from al_loop.oracle.providers.openai.batch_queue import is_queue_full
from al_loop.oracle.providers.openai.client import OpenAIClient
from al_loop.oracle.providers.openai.responses import ChatRequestError, parse_response
from al_loop.oracle.tasks.schemas import Json


class BatchNotFoundError(OracleError):
    """The endpoint has no such batch, or no Batch API."""


def call_with_retries[Result](function: Callable[[], Result]) -> Result:
    """Return `function()`. A failure is an `OracleError`, unless a smaller batch can succeed."""
    try:
        return create_retry_policy(time.sleep)(function)
    except ChatRequestError as error:
        if is_queue_full(error):
            raise
        if error.status in (404, 405):
            raise BatchNotFoundError(
                f"The endpoint has no such batch, or no Batch API ({error}): run without `batch`."
            ) from None
        raise error.to_fatal_error() or error.to_retries_exhausted_error() from None


def require_field(body: Json, name: str) -> Any:
    if name not in body:
        raise ChatRequestError(body)
    return body[name]


def download_results(client: OpenAIClient, batch: Json) -> dict[str, Json]:
    """Return the lines of the output and error files of `batch`, by custom id."""

    def download_file(file_id: str) -> str:
        try:
            return client.download_file(file_id)
        except ChatRequestError as error:
            if error.status == 404:  # Results are deleted after 30 days.
                return ""
            raise

    results = {}
    for file_id in filter(None, (batch.get("output_file_id"), batch.get("error_file_id"))):
        for line in call_with_retries(partial(download_file, file_id)).split("\n"):
            with suppress(ValueError, KeyError, TypeError):
                result = json.loads(line)
                results[result["custom_id"]] = result
    return results


def parse_result(result: Json) -> CompletionResponse | ChatRequestError:
    response = result.get("response")
    if not response:
        error = ChatRequestError(result.get("error"))
        error.sent = error.details.get("code") not in ("batch_expired", "batch_cancelled")
        return error
    body = response.get("body")
    if response.get("status_code") == 200 and isinstance(body, dict):
        return parse_response(body)
    return ChatRequestError(body, response.get("status_code"))
