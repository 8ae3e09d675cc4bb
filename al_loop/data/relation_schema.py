"""The relations of a run, and the resolution of merges between them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from al_loop.data.relation import NO_RELATION_ID, DirectedRelation
from al_loop.data.relation_names import format_relation_label

RelationOrigin = Literal["none", "known", "user", "cluster", "oracle", "person"]


@dataclass(frozen=True)
class StoredRelation:
    """One version of a relation in the database.

    Attributes:
        name: None for a cluster that has not been named.
        merged_into: The id of the relation that this one was merged into, if any.
        merged_reversed: The merge swaps the head and the tail.
    """

    id: int
    origin: RelationOrigin
    name: str | None = None
    definition: str = ""
    merged_into: int | None = None
    merged_reversed: bool = False

    @property
    def display_name(self) -> str:
        return self.name or f"cluster_{self.id}"


class RelationSchema:
    """A snapshot of a run's relations by id, including merged ones.

    With a closed schema, each relation outside it is hidden: it is merged into the relation
    `outside_id`, which is merged into "no relation". The output therefore has only the schema's
    relations, while the model and the oracle distinguish the others through `reveal_hidden`.
    """

    def __init__(self, stored: Iterable[StoredRelation]) -> None:
        self._by_id = {relation.id: relation for relation in stored}

    def __iter__(self) -> Iterator[StoredRelation]:
        return iter(self._by_id.values())

    def __getitem__(self, relation_id: int) -> StoredRelation:
        return self._by_id[relation_id]

    def __contains__(self, relation_id: int) -> bool:
        return relation_id in self._by_id

    @cached_property
    def outside_id(self) -> int | None:
        """The id that hidden relations are merged into. None unless the schema is closed."""
        ids = (each.id for each in self if each.origin == "none" and each.id != NO_RELATION_ID)
        return next(ids, None)

    @cached_property
    def hidden_ids(self) -> set[int]:
        if self.outside_id is None:
            return set()
        return {each.id for each in self if each.merged_into == self.outside_id}

    def reveal_hidden(self) -> RelationSchema:
        """Return the schema in which hidden relations are not merged."""
        if not self.hidden_ids:
            return self
        return RelationSchema(
            replace(each, merged_into=None) if each.id in self.hidden_ids else each for each in self
        )

    def list_output_relations(self) -> list[StoredRelation]:
        """Return the relations that are not merged, other than "no relation"."""
        return [each for each in self if each.merged_into is None and each.id != NO_RELATION_ID]

    def get_merged_ids(self, relation_id: int) -> list[int]:
        """Return the ids that resolve to `relation_id`: itself, and those merged into it."""
        return [key for key in self._by_id if self.resolve_id(key) == relation_id]

    def resolve(self, category: DirectedRelation) -> DirectedRelation:
        """Follow merges from `category`, and return the final relation and direction."""
        relation, is_reversed = self[category.relation_id], category.reversed
        while relation.merged_into is not None:
            is_reversed ^= relation.merged_reversed
            relation = self[relation.merged_into]
        return DirectedRelation(relation.id, is_reversed and relation.id != NO_RELATION_ID)

    def resolve_id(self, relation_id: int) -> int:
        """Return the id of the relation that `relation_id` is merged into, or `relation_id`."""
        return self.resolve(DirectedRelation(relation_id)).relation_id

    def format_label(self, category: DirectedRelation) -> str:
        """Return the name of `category`, prefixed with `^` if it is reversed."""
        return format_relation_label(self[category.relation_id].display_name, category.reversed)
