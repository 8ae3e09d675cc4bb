"""Selects and validates the model at an OpenAI-compatible endpoint, without spending anything."""

import logging
import re
import time
from collections.abc import Callable
from fnmatch import fnmatchcase

from tenacity import stop_after_attempt

from al_loop.exceptions import ConfigurationError
from al_loop.oracle.base import CacheFactory
from al_loop.oracle.config import OracleConfig
from al_loop.oracle.pricing.prices import PRICE_REMEDY, find_prices
from al_loop.oracle.providers.errors import LLMRequestError, create_retry_policy
from al_loop.oracle.providers.openai.client import CHAT_PATH, OpenAIClient, has_credentials
from al_loop.oracle.providers.openai.endpoint import DEFAULT_MODELS, Endpoint
from al_loop.oracle.providers.openai.retirement import (
    MIN_REMAINING_DAYS,
    ModelListing,
    get_shutdown_date,
    is_served_for,
    list_default_models,
)

CHECK_TIMEOUT_SECONDS = 10

logger = logging.getLogger(__name__)


def select_model(
    config: OracleConfig, open_cache: CacheFactory, on_shutdown_date: Callable[[str, str], None]
) -> str:
    """Return `config.model` if the endpoint serves it, or a default model if it is None.

    The default is the first of `DEFAULT_MODELS` that is served for `MIN_REMAINING_DAYS`, or else
    the endpoint's only model. With `config.offline`, no request is sent and no key is needed. If
    the endpoint is unreachable, `config.model` is accepted when the cache has answers from it.
    """
    endpoint = Endpoint.from_config(config)
    if config.offline:
        return config.model or _find_cached_model(endpoint, open_cache)
    client = OpenAIClient(endpoint, CHECK_TIMEOUT_SECONDS)
    try:
        listing = _fetch_model_listing(client)
    except LLMRequestError as error:
        if not config.model or not (error.sent or has_answers(endpoint, config.model, open_cache)):
            raise error.to_fatal_error() or error.to_retries_exhausted_error() from None
        if not error.sent:
            logger.warning(f"{endpoint.url} cannot be reached, so only stored answers can be used.")
        elif error.status in (401, 403):
            _check_key(client, config.model)
        listing = None if error.sent else {config.model: None}
    served_models = [
        name
        for name in listing or {}
        if is_served_for(1, get_shutdown_date(endpoint, name, listing))
    ]
    model = config.model or _select_default_model(endpoint, served_models, listing)
    # Azure lists its base models, while requests name a deployment.
    is_listed = (
        not listing
        or endpoint.is_azure
        or any(_is_same_name(model, name) for name in served_models)
    )
    if not is_listed and not (endpoint.is_local and _accepts_model(config, endpoint, model)):
        raise ConfigurationError(
            f"{endpoint.url} does not serve {model}, or has retired it: pass another `model`, such "
            f"as {_format_suggestions(served_models)}. An existing run also needs "
            "`change_oracle=True`."
        )
    if find_prices(config, endpoint, model).assumed_free and has_credentials(endpoint):
        _probe_model(endpoint, model, anonymous=True)
    if shutdown_date := get_shutdown_date(endpoint, model, listing):
        on_shutdown_date(model, shutdown_date)
    return model


def has_answers(endpoint: Endpoint, model: str, open_cache: CacheFactory) -> bool:
    """Return whether the answer cache can stand in for `model` at an unreachable `endpoint`."""
    return not open_cache(endpoint.url, model).is_empty()


def _check_key(client: OpenAIClient, model: str) -> None:
    """Raise `OracleError` if the chat endpoint refuses the key too. No request here is billable."""
    try:
        client.post_json(CHAT_PATH, {"model": model, "messages": []})
    except LLMRequestError as error:
        if error.status == 401 and (fatal_error := error.to_fatal_error()):
            raise fatal_error from None


def _is_same_name(model: str, listed_name: str) -> bool:
    """Compare without a `vendor/` prefix, a `:variant` or a date. A gateway may list a pattern."""
    listed_base = re.sub(r"-\d{8}$|:latest$", "", listed_name.rpartition("/")[2])
    base = model.rpartition("/")[2]
    is_same_base = listed_base in (base, base.partition(":")[0]) or listed_name.endswith(f"/{base}")
    return model == listed_name or is_same_base or fnmatchcase(model, listed_name)


def _fetch_model_listing(client: OpenAIClient) -> ModelListing | None:
    """Return the models with their shutdown dates, or None if the endpoint does not list them."""
    retry_policy = create_retry_policy(time.sleep).copy(stop=stop_after_attempt(3))
    try:
        page = retry_policy(client.get_json, "/models")
    except LLMRequestError as error:
        # A key may have permission to use models, but not to list them.
        if error.status in (404, 405) or "api.model.read" in str(error):
            return None
        raise
    if not isinstance(models := page.get("data"), list) or page.get("has_more"):
        return None
    return {
        str(model.get("id")): str(model.get("shutdown_date") or "") or None
        for model in models
        if isinstance(model, dict)
    }


def _select_default_model(
    endpoint: Endpoint, served_models: list[str], listing: ModelListing | None
) -> str:
    if not endpoint.is_azure:
        for model in list_default_models(endpoint, listing):
            if model in served_models:
                return model
        has_one_model = len(served_models) == 1 and not endpoint.is_openai
        if has_one_model and served_models[0] not in DEFAULT_MODELS:
            return served_models[0]
    raise ConfigurationError(
        f"{endpoint.url} serves no default model for the next {MIN_REMAINING_DAYS} days: pass "
        f"`model`, such as {_format_suggestions(served_models)}."
    )


def _find_cached_model(endpoint: Endpoint, open_cache: CacheFactory) -> str:
    for model in (*list_default_models(endpoint), *DEFAULT_MODELS):
        if has_answers(endpoint, model, open_cache):
            return model
    raise ConfigurationError("`offline=True` replays the answers of one model: pass `model`.")


def _accepts_model(config: OracleConfig, endpoint: Endpoint, model: str) -> bool:
    """Probe an unlisted `model` if it is free. Ollama and llama.cpp accept unlisted names."""
    prices = find_prices(config, endpoint, model)
    return prices.free and _probe_model(endpoint, model, anonymous=prices.assumed_free)


def _probe_model(endpoint: Endpoint, model: str, *, anonymous: bool) -> bool:
    """Request one token, and return whether the server accepts `model`.

    Raises:
        ConfigurationError: The request is `anonymous` and the server requires a key, so it may
            bill.
    """
    client = OpenAIClient(endpoint, CHECK_TIMEOUT_SECONDS, anonymous=anonymous)
    messages = [{"role": "user", "content": "Hello"}]
    try:
        client.post_json(CHAT_PATH, {"model": model, "messages": messages, "max_tokens": 1})
    except LLMRequestError as error:
        # Gateways differ in the status with which they reject a key.
        if anonymous and error.status in (400, 401, 402, 403):
            raise ConfigurationError(
                f"No price is known for {model}, and {endpoint.url} does not answer without a key "
                f"({error}), so it may be a paid gateway: {PRICE_REMEDY} (0 for your own server)."
            ) from None
        return error.status is None  # The server is still loading the model.
    return True


def _format_suggestions(served_models: list[str]) -> str:
    names = sorted(served_models, key=lambda model: model not in DEFAULT_MODELS)
    return ", ".join(names[:5]) or "the name of a deployment"
