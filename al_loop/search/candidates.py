"""Selects the candidate pairs of a search, and their directions."""

import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

from al_loop.data.ids import PoolIndex
from al_loop.data.pair import Pair, Span
from al_loop.exceptions import ConfigurationError
from al_loop.utils.text import quote_text

EntityTypes = tuple[str, str]
"""The case-folded entity types of X and Y."""

log = logging.getLogger(__name__)


class Candidate(NamedTuple):
    """A pool pair and a direction. If `is_reversed`, X is the tail."""

    pool_index: PoolIndex
    is_reversed: bool


def is_undirected(pool: Sequence[Pair]) -> bool:
    """Return whether every head is only the earlier mention, as in the output of `ingest`."""
    return all(pair.document is not None and pair.head.start < pair.tail.start for pair in pool)


def collect_entity_types(pool: Sequence[Pair]) -> set[str]:
    return {span.type for pair in pool for span in (pair.head, pair.tail) if span.type}


def parse_entity_types(
    types: str | Sequence[str] | None, pool_types: set[str]
) -> EntityTypes | None:
    """Validate the two requested entity types. Return None if no type filter applies."""
    names = re.findall(r"[^\s,]+", types) if isinstance(types, str) else list(types or ())
    if not names:
        return None
    if len(names) != 2:
        raise ConfigurationError(
            f"`types` takes two types, for X and Y, such as PER LOC, got {names}."
        )
    if not pool_types:
        log.warning("The pool has no entity types, so every pair is a candidate.")
        return None
    for name in names:
        if name.casefold() not in map(str.casefold, pool_types):
            raise ConfigurationError(
                f"`types`: no entity has the type {quote_text(name)}. "
                f"Choose from: {', '.join(sorted(pool_types))}."
            )
    return names[0].casefold(), names[1].casefold()


def select_candidates(
    pool: Sequence[Pair], types: EntityTypes | None, *, both_ways: bool
) -> list[Candidate]:
    """Return the pairs whose entities match `types`. An untyped entity matches any type."""

    def matches_types(*spans: Span) -> bool:
        return types is None or all(
            not span.type or span.type.casefold() == entity_type
            for span, entity_type in zip(spans, types, strict=True)
        )

    return [
        Candidate(PoolIndex(index), is_reversed)
        for is_reversed in ((False, True) if both_ways else (False,))
        for index, pair in enumerate(pool)
        if matches_types(*((pair.tail, pair.head) if is_reversed else (pair.head, pair.tail)))
    ]
