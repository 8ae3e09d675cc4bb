"""Model shutdown dates, and the default model that follows from them. This needs no network."""

import logging
from collections.abc import Mapping
from datetime import UTC, date, datetime, timedelta

from al_loop.oracle.providers.openai.endpoint import DEFAULT_MODELS, Endpoint

MIN_REMAINING_DAYS = 30
"""A default model must be served this much longer, because a run pins its model."""

_GPT_4O_NAMES = ("gpt-4o", "gpt-4o-2024-08-06")
_OPENAI_SHUTDOWN_DATES = {
    **dict.fromkeys((*_GPT_4O_NAMES, "gpt-4o-mini", "gpt-4.1", "gpt-4.1-mini"), "2027-01-14"),
    "gpt-5.4-nano": "2027-04-01",
}
_AZURE_SHUTDOWN_DATES = dict.fromkeys(_GPT_4O_NAMES, "2027-04-14")

type ModelListing = Mapping[str, str | None]
"""The ISO shutdown date that an endpoint reports for each of its models, if any."""

logger = logging.getLogger(__name__)


def get_today() -> date:
    return datetime.now(UTC).date()


def get_shutdown_date(
    endpoint: Endpoint, model: str, listing: ModelListing | None = None
) -> str | None:
    """Return the ISO date in `listing`, else the provider's published date, else None."""
    if listing and listing.get(model):
        return listing[model]
    if endpoint.is_azure:
        return _AZURE_SHUTDOWN_DATES.get(model)
    return _OPENAI_SHUTDOWN_DATES.get(model) if endpoint.is_openai else None


def is_served_for(day_count: int, shutdown_date: str | None) -> bool:
    """Return whether a model with `shutdown_date` is served `day_count` days from today."""
    earliest_shutdown = get_today() + timedelta(days=day_count)
    return shutdown_date is None or shutdown_date >= earliest_shutdown.isoformat()


def list_default_models(endpoint: Endpoint, listing: ModelListing | None = None) -> list[str]:
    """List the `DEFAULT_MODELS` that `endpoint` serves for at least `MIN_REMAINING_DAYS`."""
    return [
        model
        for model in DEFAULT_MODELS
        if is_served_for(MIN_REMAINING_DAYS, get_shutdown_date(endpoint, model, listing))
    ]


def warn_of_shutdown(model: str, shutdown_date: str) -> None:
    logger.warning(
        f"The shutdown date of {model} is {shutdown_date}. From that date, the run needs another "
        "`model`, with `change_oracle=True`."
    )
