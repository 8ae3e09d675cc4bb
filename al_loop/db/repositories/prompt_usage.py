"""A run's LLM requests, aggregated by prompt."""

from dataclasses import dataclass

from sqlalchemy import func, select

from al_loop.db.database import Connection
from al_loop.db.repositories.ledger import CHARGED_NANOUSD, NANO
from al_loop.db.schema import preambles, requests


@dataclass
class PromptUsage:
    """The totals of one run's requests for one prompt.

    Attributes:
        vote_count: All completions, including the `cached_vote_count` from the answer cache.
        response_count: The responses that had a completion and did not come from the cache.
    """

    round_number: int
    purpose: str
    usd: float = 0
    vote_count: int = 0
    cached_vote_count: int = 0
    response_count: int = 0
    output_tokens: int = 0


def read_prompt_usage(connection: Connection) -> dict[str, PromptUsage]:
    """Return the usage of each prompt, by cache key. The database must be SQLite."""
    query = select(
        *requests.c["key", "round", "purpose", "output_tokens"],
        CHARGED_NANOUSD.label("charged"),
        func.coalesce(func.json_array_length(requests.c.reply, "$.choices"), 0).label("votes"),
        func.json_extract(preambles.c.body, "$.from_cache").label("from_cache"),
    ).join_from(requests, preambles)
    usage_by_key: dict[str, PromptUsage] = {}
    for row in connection.execute(query):
        usage = usage_by_key.setdefault(row.key, PromptUsage(row.round, row.purpose))
        usage.usd += row.charged / NANO
        usage.vote_count += row.votes
        usage.output_tokens += row.output_tokens
        if row.from_cache:
            usage.cached_vote_count += row.votes
        else:
            usage.response_count += row.votes > 0
    return usage_by_key
