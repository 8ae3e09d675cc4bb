"""The protocol of an oracle that reads passages, and its result types."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, runtime_checkable

from al_loop.data.document import Fact, Passage, TextRange
from al_loop.data.relation import Relation
from al_loop.exceptions import ConfigurationError
from al_loop.oracle.base import Choice, Vote

TRANSIENT_FAILURES = ("unavailable", "error")


class VotedFact(NamedTuple):
    """A fact that has a majority of the votes. Its indices are those of `Fact`.

    Attributes:
        relation: An existing relation's id, or a new relation. It is never reversed.
        agreement: The fraction of the usable votes that gave the fact.
    """

    head: int
    relation: Choice
    tail: int
    agreement: float = 1.0
    evidence: tuple[int, ...] = ()


class Failure(NamedTuple):
    """Why a prompt has no result: a `Vote.failure`, and the server's error or the reply."""

    kind: str
    detail: str = ""

    @property
    def is_transient(self) -> bool:
        """Whether a later attempt can succeed, so that the query should stay open."""
        return self.kind in TRANSIENT_FAILURES


@dataclass(frozen=True)
class PassageVerdict:
    """The result for one passage. With a `failure`, the absence of facts means nothing.

    Attributes:
        same_entities: Pairs of indices into `Passage.entities` that name one entity.
        vote_count: The number of usable votes.
        malformed_counts: The number of rejected entries in those votes, by cause.
        listed_ids: The ids of the relations in the prompt, if it omitted some.
        suggestions: With a closed schema, the other relations that any vote named.
    """

    passage_id: str
    facts: tuple[VotedFact, ...] = ()
    same_entities: tuple[tuple[int, int], ...] = ()
    vote_count: int = 0
    malformed_counts: Mapping[str, int] = field(default_factory=dict)
    failure: Failure | None = None
    listed_ids: frozenset[int] | None = None
    suggestions: tuple[Choice, ...] = ()


class FactQuery(NamedTuple):
    """A fact that the model disputes or expects."""

    passage: Passage
    fact: Fact


class FactVerdict(NamedTuple):
    """The result for a `FactQuery`.

    Attributes:
        holds: Whether the text states the fact, or None if the votes are tied or unusable.
        agreement: The fraction of the usable votes that agree with `holds`.
    """

    query: FactQuery
    holds: bool | None
    agreement: float = 1.0
    votes: tuple[Vote, ...] = ()


class EntityType(NamedTuple):
    name: str
    description: str = ""


def parse_entity_types(values: str | Iterable[str]) -> list[EntityType]:
    """Parse values such as "drug: a medicine, or its brand", or "drug, gene" without descriptions.

    Raises:
        ConfigurationError: A type has no name, or two have the same name.
    """
    entity_types: dict[str, EntityType] = {}
    for value in [values] if isinstance(values, str) else values:
        names, separator, description = value.partition(":")
        for name in map(str.strip, [names] if separator else names.split(",")):
            if not name or name.casefold() in entity_types:
                raise ConfigurationError(
                    f"Each of `entity_types` needs a name of its own, got {value!r}. Write, for "
                    "example, 'drug: a medicine or its brand'."
                )
            entity_types[name.casefold()] = EntityType(name, description.strip())
    return list(entity_types.values())


class MentionVerdict(NamedTuple):
    """The mentions in `texts[text_index]`, in text order, each with the name of its type."""

    text_index: int
    mentions: tuple[tuple[TextRange, str], ...]
    malformed_counts: Mapping[str, int]
    failure: Failure | None = None


class EntityContext(NamedTuple):
    """An entity's name, and a sentence that mentions it."""

    name: str
    sentence: str


type JoinQuery = tuple[EntityContext, EntityContext]


@runtime_checkable
class PassageOracle(Protocol):
    """Labels passages and checks single facts. It never receives gold labels.

    Each method yields verdicts in any order, giving earlier items priority. Items that
    `allowance_usd` does not cover get no verdict.
    """

    def label_passages(
        self, passages: Sequence[Passage], relations: Sequence[Relation], allowance_usd: float
    ) -> Iterator[PassageVerdict]:
        """Find the facts of `passages`. If `relations` are too many, the first ones are listed.

        Equivalent new relations have the same name in all verdicts of one call.
        """

    def check_facts(
        self, queries: Sequence[FactQuery], relations: Sequence[Relation], allowance_usd: float
    ) -> Iterator[FactVerdict]:
        """Decide whether each fact holds. Its relation is one of `relations`."""


@runtime_checkable
class EntityOracle(Protocol):
    """Finds and joins entities, with the same priority and allowance rules as `PassageOracle`."""

    def find_mentions(
        self, texts: Sequence[str], entity_types: Sequence[EntityType], allowance_usd: float
    ) -> Iterator[MentionVerdict]:
        """Find the mentions of `entity_types` in each of `texts`."""

    def confirm_joins(
        self, queries: Sequence[JoinQuery], allowance_usd: float
    ) -> Iterator[tuple[JoinQuery, bool | None]]:
        """Yield each query, and whether it names one entity, or None without a majority."""
