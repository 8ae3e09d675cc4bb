"""Serializes pairs, labels and votes to the JSON that the page displays."""

from collections import Counter
from collections.abc import Collection
from typing import Any

from al_loop.data.ids import RowId
from al_loop.data.labels import FinalLabel, StoredLabel, choose_final_label
from al_loop.data.relation import NO_RELATION_ID, DirectedRelation
from al_loop.data.relation_schema import StoredRelation
from al_loop.db.database import Connection
from al_loop.db.repositories.decisions import get_human_labels
from al_loop.db.repositories.document_facts import get_fact_origin
from al_loop.db.repositories.labels import get_effective_labels
from al_loop.db.repositories.queries import StoredVote
from al_loop.db.repositories.relations import get_schema_version, read_relation_schema
from al_loop.db.repositories.review_pairs import (
    PoolRecord,
    get_latest_votes,
    get_pool_records,
    get_split_relation_ids,
)
from al_loop.db.repositories.rounds import get_next_round_number
from al_loop.exceptions import InvalidInputError
from al_loop.run_store.text_segments import split_text_segments

Json = dict[str, Any]

MAX_LISTED_RELATIONS = 8
"""A card offers every relation of a closed schema if the number keys suffice."""


class PairSerializer:
    """Serializes pairs using one transaction's relations and its last finished round."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.version = get_schema_version(connection)
        self.relation_schema = read_relation_schema(connection)
        self.last_round = get_next_round_number(connection) - 1

    def fetch_records(self, row_ids: Collection[RowId]) -> list[PoolRecord]:
        """Return the records of `row_ids` in order. Raise if any is not a pool pair."""
        records = get_pool_records(self.connection, self.last_round, row_ids)
        if missing := [row_id for row_id in row_ids if row_id not in records]:
            raise InvalidInputError(f"The pool has no pair in row {missing[0]}. Reload the page.")
        return [records[row_id] for row_id in row_ids]

    def resolve_relation(self, relation_id: int, is_reversed: bool = False) -> DirectedRelation:
        """Follow merges from `relation_id`. Raise if there is no such relation."""
        if relation_id not in self.relation_schema:
            raise InvalidInputError(f"There is no relation {relation_id}. Reload the page.")
        return self.relation_schema.resolve(DirectedRelation(relation_id, is_reversed))

    def get_final_label(self, record: PoolRecord) -> FinalLabel:
        return choose_final_label(
            record.label, record.prediction, self.relation_schema, record.inferred
        )

    def serialize_relation(self, relation_id: int, is_reversed: bool = False) -> Json:
        relation_id, is_reversed = self.resolve_relation(relation_id, is_reversed)
        name = self.relation_schema[relation_id].display_name
        return {"id": relation_id, "name": name, "reversed": is_reversed}

    def format_category(self, category: DirectedRelation) -> str:
        """Return the quoted name and the direction of `category`, for a message."""
        relation_id, is_reversed = self.resolve_relation(*category)
        name = quote_name(self.relation_schema[relation_id])
        return f"{name} (reversed)" if is_reversed else name

    def serialize_label(self, label: StoredLabel) -> Json:
        return {
            "category": self.serialize_relation(*label.category),
            "author": label.author,
            "agreement": label.agreement,
            "flagged": label.bad_entity,
        }

    def serialize_summary(self, record: PoolRecord) -> Json:
        """Serialize a pair as an entry of a list."""
        label, final = record.label, self.get_final_label(record)
        overruled = final.overruled_category
        return {
            "row": record.row_id,
            "segments": split_text_segments(record.pair),
            "category": self.serialize_relation(*final.category),
            "source": final.source,
            "overruled": overruled and self.serialize_relation(*overruled),
            "author": label and label.author,
            "agreement": label and label.agreement,
            "flagged": bool(label and label.bad_entity),
            "predicted": self.serialize_relation(*record.prediction.category),
            "removed": self._get_removed_name(record.prediction.category),
            "confidence": record.prediction.confidence,
        }

    def serialize_detail(self, row_id: RowId, *, blind: bool) -> Json:
        """Serialize a pair with its votes, labels and prediction. `blind` omits human labels."""
        [(_, pair, _, prediction, inferred)] = self.fetch_records([row_id])
        connection = self.connection
        votes = list(map(self._serialize_vote, get_latest_votes(connection, row_id)))
        oracle_label = get_effective_labels(connection, source="oracle", row_ids=[row_id]).get(
            row_id
        )
        predicted = self.serialize_relation(*prediction.category)
        human_labels = [] if blind else get_human_labels(connection, row_id)
        people = [self.serialize_label(label) for label, *_ in human_labels]

        voted = [vote["category"] for vote in votes if vote["category"]]
        vote_counts = Counter(map(_get_option_key, voted))
        options = [label["category"] for label in reversed(people)]
        options += [self.serialize_relation(*inferred.category)] if inferred else []
        options += [self.serialize_relation(*oracle_label.category)] if oracle_label else []
        options += sorted(
            voted, key=lambda option: (-vote_counts[_get_option_key(option)], option != predicted)
        )
        options.append(predicted)
        options += map(self.serialize_relation, get_split_relation_ids(connection, row_id))
        if self.relation_schema.outside_id is not None:
            relations = self.relation_schema.list_output_relations()
            if len(relations) <= MAX_LISTED_RELATIONS:
                options += (self.serialize_relation(relation.id) for relation in relations)
        passage_id = None
        if pair.document is not None and (origin := get_fact_origin(connection, row_id)):
            passage_id, asserted_id = origin
            options.append(self.serialize_relation(asserted_id))
        return {
            "row": row_id,
            "passage": passage_id,
            "version": self.version,
            "id": pair.id,
            "document": pair.document,
            "segments": split_text_segments(pair, context_length=None),
            "head": pair.head_text,
            "tail": pair.tail_text,
            "types": {"head": pair.head.type, "tail": pair.tail.type},
            "votes": votes,
            "oracle": oracle_label and self.serialize_label(oracle_label),
            "model": {
                "category": predicted,
                "removed": self._get_removed_name(prediction.category),
                "confidence": prediction.confidence,
                "round": self.last_round,
            },
            "people": people,
            "options": list({_get_option_key(option): option for option in options}.values()),
        }

    def _get_removed_name(self, category: DirectedRelation) -> str | None:
        """Return the name of a predicted relation if it now counts as "no relation"."""
        is_removed = category.relation_id != NO_RELATION_ID == self.resolve_relation(*category)[0]
        return self.relation_schema[category.relation_id].display_name if is_removed else None

    def _serialize_vote(self, vote: StoredVote) -> Json:
        category = None
        if vote.relation_id is not None:
            category = self.serialize_relation(vote.relation_id, vote.reversed)
        elif vote.proposed_name:
            category = {"id": None, "name": vote.proposed_name, "reversed": vote.reversed}
        return {"category": category, "reasoning": vote.reasoning, "failure": vote.failure}


def quote_name(relation: StoredRelation) -> str:
    return "“no relation”" if relation.id == NO_RELATION_ID else f"“{relation.display_name}”"


def _get_option_key(option: Json) -> tuple[Any, ...]:
    return tuple(option.values())
