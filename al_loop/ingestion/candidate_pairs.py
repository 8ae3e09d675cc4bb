"""Selects the candidate pairs among the entities of a sentence."""

import re
from collections.abc import Iterable, Sequence, Set
from itertools import combinations

from al_loop.data.pair import Span
from al_loop.exceptions import ConfigurationError
from al_loop.ingestion.entities.dates import DATE


class TypeFilter:
    """Filters pairs by type: `PER ORG` allows any two of them, and `PER:ORG` one of each."""

    def __init__(self, requested_types: Iterable[str], known_types: Set[str]) -> None:
        entries = [
            entry for text in requested_types for entry in re.split(r"[,\s]+", text) if entry
        ]
        casefolded_types = {entity_type.casefold() for entity_type in known_types}
        self._allows_all = not entries
        self._single_types: set[str | None] = set()
        self._type_pairs: set[frozenset[str | None]] = set()
        for entry in entries:
            names = entry.casefold().split(":", 1)
            if not casefolded_types >= set(names):
                remedy = (
                    f"Choose from: {', '.join(sorted(known_types))}."
                    if known_types
                    else "Leave it out."
                )
                raise ConfigurationError(f"`types={entry}`: no entity has such a type. {remedy}")
            if len(names) == 1:
                self._single_types.add(names[0])
            else:
                self._type_pairs.add(frozenset(names))

    def allows_pair(self, first: str | None, second: str | None) -> bool:
        entity_types = frozenset(
            entity_type and entity_type.casefold() for entity_type in (first, second)
        )
        if entity_types == {DATE.casefold()}:
            return entity_types in self._type_pairs
        return (
            self._allows_all
            or entity_types <= self._single_types
            or entity_types in self._type_pairs
        )


def remove_overlapping_spans(*groups: Sequence[Span]) -> list[Span]:
    """Merge `groups` in text order, dropping each span that overlaps one of an earlier group."""
    selected_spans: list[Span] = []
    for group in groups:
        selected_spans += [
            span
            for span in group
            if all(span.end <= other.start or other.end <= span.start for other in selected_spans)
        ]
    return sorted(selected_spans, key=lambda span: span.start)


def find_candidate_pairs(
    text: str, spans: Sequence[Span], types: TypeFilter
) -> list[tuple[Span, Span]]:
    """Return one pair for every two entities, at their closest mentions, sorted by distance.

    The head is the earlier mention. The model predicts the direction of the relation.
    """
    keyed_spans = [
        (span.entity_id or " ".join(text[span.start : span.end].casefold().split()), span)
        for span in spans
    ]
    mentions = sorted(
        combinations(keyed_spans, 2),
        key=lambda mention_pair: mention_pair[1][1].start - mention_pair[0][1].end,
    )
    closest: dict[frozenset[str], tuple[Span, Span]] = {}
    for (first, head), (second, tail) in mentions:
        if first != second and types.allows_pair(head.type, tail.type):
            closest.setdefault(frozenset((first, second)), (head, tail))
    return list(closest.values())
