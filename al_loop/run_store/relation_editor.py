"""Adds, names and merges a run's relations, keeping their ids stable."""

import logging
from collections.abc import Mapping
from dataclasses import replace

from al_loop.data.relation import NO_RELATION_ID, DirectedRelation
from al_loop.data.relation_names import normalize_relation_name, parse_relation_label
from al_loop.data.relation_schema import RelationOrigin, StoredRelation
from al_loop.db.database import Connection
from al_loop.db.repositories.decisions import get_overlapping_labels, update_agreement
from al_loop.db.repositories.relations import (
    get_next_relation_id,
    read_relation_schema,
    save_relation,
)
from al_loop.exceptions import OracleError
from al_loop.oracle.base import Choice
from al_loop.utils.text import quote_text

log = logging.getLogger(__name__)


class RelationEditor:
    """Finds, adds, names and merges relations on behalf of one author in one round.

    With a closed schema, a name outside it yields a hidden relation, as `RelationSchema` describes.
    """

    def __init__(
        self,
        connection: Connection,
        round_number: int,
        author: str | None,
        decision_id: int | None = None,
    ) -> None:
        self._round_number = round_number
        self._decision_id = decision_id
        self._author = author
        self._reload_schema(connection)

    def find_category(self, choice: Choice) -> DirectedRelation | None:
        """Look up `choice` by id or normalized name. Return None if the name is new."""
        relation_id = choice.relation_id
        if relation_id is None and not choice.name.strip():
            raise OracleError("The oracle returned a Choice with neither a relation_id nor a name.")
        if relation_id is None:
            relation_id = self._ids_by_name.get(normalize_relation_name(choice.name))
        if relation_id is None:
            return None
        try:
            return self._revealed.resolve(DirectedRelation(relation_id, choice.reversed))
        except KeyError:
            raise OracleError(
                f"The oracle chose relation {relation_id}, which it was not offered. "
                "A new relation takes a name, and no id."
            ) from None

    def find_or_add_category(
        self, connection: Connection, choice: Choice, origin: RelationOrigin
    ) -> DirectedRelation:
        """Look up `choice`, and add a relation with `origin` if its name is new."""
        if category := self.find_category(choice):
            return category
        self._reload_schema(connection)  # Another writer may have added the relation.
        if category := self.find_category(choice):
            return category
        outside_id = self.relation_schema.outside_id
        relation = StoredRelation(
            get_next_relation_id(connection), origin, choice.name, choice.definition, outside_id
        )
        if outside_id is not None and origin == "person":
            log.warning(
                f"{quote_text(choice.name)} is outside the closed schema, so its labels count as "
                "no relation."
            )
        self.save_relation(connection, relation)
        return DirectedRelation(relation.id, choice.reversed)

    def find_or_add_label(
        self, connection: Connection, label: str, origin: RelationOrigin
    ) -> DirectedRelation:
        """Call `find_or_add_category` for a label of the form `name` or `^name`."""
        name, is_reversed = parse_relation_label(label)
        return self.find_or_add_category(
            connection, Choice(name=name, reversed=is_reversed), origin
        )

    def name_clusters(
        self, connection: Connection, choices: Mapping[int, Choice], *, merge: bool
    ) -> None:
        """Name clusters by id. With `merge`, merge one into a relation that has its name."""
        # Name forward clusters first, so that a reversed cluster can merge into them.
        for cluster_id in sorted(choices, key=lambda key: (choices[key].reversed, key)):
            cluster, choice = self.relation_schema[cluster_id], choices[cluster_id]
            if not merge:
                source = (
                    choice
                    if choice.relation_id is None
                    else self.relation_schema[choice.relation_id]
                )
                name = f"{source.name}_{cluster_id}" if self.find_category(choice) else source.name
                cluster = replace(cluster, name=name, definition=source.definition)
            elif self.find_category(choice) or choice.reversed:
                # A reversed cluster needs a new id: older weights use its id for the opposite.
                target, reverse = self.find_or_add_category(connection, choice, "oracle")
                if target != cluster_id:
                    reverse = reverse and target != NO_RELATION_ID
                    cluster = replace(cluster, merged_into=target, merged_reversed=reverse)
            else:
                cluster = replace(cluster, name=choice.name, definition=choice.definition)
            self.save_relation(connection, cluster)

    def save_relation(self, connection: Connection, relation: StoredRelation) -> None:
        schema = self.relation_schema
        was_merged = relation.id in schema and schema[relation.id].merged_into is not None
        save_relation(connection, relation, self._round_number, self._author, self._decision_id)
        if was_merged or relation.merged_into is not None:
            # Two reviewers' labels agree or differ depending on merges.
            update_agreement(connection, get_overlapping_labels(connection))
        self._reload_schema(connection)

    def _reload_schema(self, connection: Connection) -> None:
        self.relation_schema = schema = read_relation_schema(connection)
        self._revealed, hidden_ids = schema.reveal_hidden(), schema.hidden_ids
        # A name may have been reused. Unmerged relations take precedence, and then hidden ones.
        entries = sorted(schema, key=lambda x: (x.merged_into is None, x.id in hidden_ids))
        self._ids_by_name = {
            normalize_relation_name(entry.name): entry.id for entry in entries if entry.name
        }
