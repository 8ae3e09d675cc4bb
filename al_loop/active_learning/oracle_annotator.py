"""Sends clusters and queries to an oracle, and stores its names and verdicts."""

import logging
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import KW_ONLY, dataclass
from typing import Any

from al_loop.active_learning.candidates import (
    extend_candidates,
    get_fixed_relation_ids,
    serialize_candidates,
)
from al_loop.active_learning.examples import collect_example_candidates, select_top_examples
from al_loop.active_learning.model_manager import ModelManager, select_predictions
from al_loop.active_learning.offers import OfferPlanner, parse_offers
from al_loop.active_learning.verdicts import (
    close_if_generator,
    constrain_verdict,
    convert_vote,
    quote_failure,
)
from al_loop.data.ids import RowId
from al_loop.data.labels import Prediction, StoredLabel
from al_loop.data.pair import Pair
from al_loop.data.relation import Relation
from al_loop.db.database import Connection, Database
from al_loop.db.repositories.closed_schema import attach_signatures, read_closed_schema
from al_loop.db.repositories.labels import add_label, get_effective_labels
from al_loop.db.repositories.ledger import get_failed_query_key, get_spent_usd
from al_loop.db.repositories.offers import get_offers_key
from al_loop.db.repositories.queries import (
    QueryOutcome,
    get_open_queries,
    has_usable_votes,
    record_query_outcome,
)
from al_loop.db.repositories.relation_support import get_unsupported_relation_ids
from al_loop.db.repositories.relations import read_relation_schema
from al_loop.db.repositories.rounds import (
    read_candidate_relations,
    read_predictions,
    write_candidate_relations,
)
from al_loop.exceptions import BudgetExhaustedError, OracleError
from al_loop.oracle.base import Oracle, ShortlistOracle, Verdict, Vote
from al_loop.oracle.documents import TRANSIENT_FAILURES
from al_loop.oracle.tasks.schemas import MAX_ENUM_VALUES
from al_loop.run_store.relation_editor import RelationEditor

SIMULATED_VERDICT_BATCH_SIZE = 50

log = logging.getLogger(__name__)


@dataclass(eq=False)
class OracleAnnotator:
    """An `Annotator` that queries an oracle, and commits each verdict as it arrives.

    Attributes:
        database: The database of the current run.
        oracle: The oracle to query.
        author: The oracle's name, which is stored with its labels.
        known: The known pairs by row id, without labels.
        pool: The pool pairs by row id, without labels.
        repair: Whether the oracle may merge and add relations.
        model_manager: The model, which ranks relations and finds similar reviewed pairs.
        is_staged: Whether a round's later offers may wait for the answers to its earlier ones.
    """

    database: Database
    oracle: Oracle
    author: str
    known: Mapping[RowId, Pair]
    pool: Mapping[RowId, Pair]
    _: KW_ONLY
    repair: bool
    model_manager: ModelManager | None = None
    is_staged: bool = True

    def __post_init__(self) -> None:
        self._pairs = {**self.known, **self.pool}
        self._offer_planner = None
        if self.model_manager and isinstance(self.oracle, ShortlistOracle):
            self._offer_planner = OfferPlanner(
                self.database, self.model_manager, self.oracle, self.repair, self.is_staged
            )

    def prepare_relations(self, round_number: int) -> list[Relation]:
        """Return the round's candidate relations, naming any unnamed clusters first."""
        with self.database.read() as connection:
            candidates = read_candidate_relations(connection, round_number)
            has_offers = get_offers_key(round_number).read(connection) is not None
        if self._offer_planner and not has_offers and len(candidates or ()) >= MAX_ENUM_VALUES:
            candidates = None  # Version 0.1.0 stored such a list, then refused to send it.
        return self._parse_relations(
            self._create_candidates(round_number) if candidates is None else candidates
        )

    def annotate_queries(
        self, round_number: int, relations: Sequence[Relation], allowance_usd: float
    ) -> None:
        """Label the round's open queries. Those that `allowance_usd` does not cover stay open.

        Raises:
            OracleError: No reply of the round is usable. Its queries stay open.
        """
        limit_usd = self.database.fetch(get_spent_usd) + allowance_usd
        failed_row_ids: set[RowId] = set()
        while self._annotate_stage(round_number, relations, limit_usd, failed_row_ids):
            if (extended := self._open_next_stage(round_number)) is None:
                break
            relations = extended
        self.database.commit(get_failed_query_key(round_number).write, len(failed_row_ids))

    def _open_next_stage(self, round_number: int) -> list[Relation] | None:
        """Store the next stage's offers and return its candidates, or None if no stage is left."""
        with self.database.read() as connection:
            offers = get_offers_key(round_number).read(connection)
            open_keys = set(map(str, get_open_queries(connection, round_number)))
            if not (self._offer_planner and offers and open_keys - offers.keys()):
                return None
            candidates = read_candidate_relations(connection, round_number) or []
            relation_schema = read_relation_schema(connection).reveal_hidden()
            answers = {
                row_id: Prediction(label.category, label.agreement)
                for row_id, label in get_effective_labels(connection).items()
                if str(row_id) in offers and label.source == "oracle"
            }
        candidates = extend_candidates(candidates, relation_schema, answers)
        relations = self._parse_relations(candidates)
        offers |= self._offer_planner.create_offers(round_number, relations, offers)
        with self.database.write() as connection:
            write_candidate_relations(connection, round_number, candidates)
            get_offers_key(round_number).write(connection, offers)
        return relations

    def _annotate_stage(
        self,
        round_number: int,
        relations: Sequence[Relation],
        limit_usd: float,
        failed_row_ids: set[RowId],
    ) -> bool:
        """Label the open queries that have offers, until the run has spent `limit_usd`.

        Pairs in `failed_row_ids` are skipped, and those with a temporary failure are added to it.

        Returns:
            False if there were such queries, and none received a verdict.
        """
        with self.database.write() as connection:
            queries = get_open_queries(connection, round_number)
            for row_id in queries.keys() & get_effective_labels(connection, source="person").keys():
                record_query_outcome(connection, queries.pop(row_id), "labelled", ())
            offers = parse_offers(get_offers_key(round_number).read(connection) or {}, self.pool)
            any_usable = has_usable_votes(connection, round_number)
            editor = RelationEditor(connection, round_number, self.author)
            closed_schema = read_closed_schema(connection)
            allowance_usd = max(0.0, limit_usd - get_spent_usd(connection))
        row_ids = {
            pair_id: row_id
            for row_id in queries
            if (pair_id := self.pool[row_id].id) in offers or not (offers and self._offer_planner)
            if row_id not in failed_row_ids
        }
        pairs = [self.pool[row_id] for row_id in row_ids.values()]

        def label_pairs() -> Iterable[Verdict]:
            if offers and isinstance(self.oracle, ShortlistOracle):
                return self.oracle.label_with_offers(pairs, relations, allowance_usd, offers)
            return self.oracle.label(pairs, relations, allowance_usd)

        def iter_verdicts() -> Generator[tuple[RowId, Verdict]]:
            nonlocal any_usable
            # Failures are stored only once a usable reply shows that the oracle works.
            pending: list[tuple[RowId, Verdict]] = []
            rejected_votes: list[Vote] = []
            with (
                suppress(BudgetExhaustedError),
                close_if_generator(label_pairs() if pairs else ()) as results,
            ):
                for verdict in results:
                    if (row_id := row_ids.pop(verdict.pair_id, None)) is None:
                        raise OracleError(
                            f"The oracle's verdict on {verdict.pair_id!r} is a duplicate, or "
                            "that pair was not queried."
                        )
                    pending.append((row_id, verdict))
                    rejected_votes += _find_failed_requests(verdict)[:1]
                    if _is_retriable(verdict):
                        failed_row_ids.add(row_id)
                    any_usable = any_usable or not _has_only_failed_votes(verdict)
                    if any_usable:
                        yield from (item for item in pending if not _is_retriable(item[1]))
                        pending.clear()
            if pending:
                raise OracleError(
                    f"No reply of round {round_number} was usable "
                    f"({_quote_failure(pending[0][1].votes[-1])}). Its pairs stay open: check the "
                    "server and the model, or label them in `al-loop review`, then run the same "
                    "command again."
                )
            if rejected_votes:
                log.warning(
                    f"Requests failed for {len(rejected_votes):,} of round {round_number}'s pairs "
                    f"({_quote_failure(rejected_votes[0])})."
                )

        def store_batch(connection: Connection, batch: list[tuple[RowId, Verdict]]) -> None:
            for row_id, received in batch:
                verdict = constrain_verdict(received, self.pool[row_id], closed_schema, editor)
                self._store_verdict(
                    connection, editor, round_number, row_id, queries[row_id], verdict
                )

        # A verdict lost in a power failure is rebuilt at no cost from its stored responses.
        batch_size = 1 if self.database.durable else SIMULATED_VERDICT_BATCH_SIZE
        with closing(iter_verdicts()) as verdicts:
            self.database.write_in_batches(store_batch, verdicts, batch_size)
        return not pairs or len(row_ids) < len(pairs)

    def _create_candidates(self, round_number: int) -> list[dict[str, Any]]:
        predictions = self._read_example_predictions(round_number - 1)
        with self.database.read() as connection:
            relation_schema = read_relation_schema(connection).reveal_hidden()
            row_ids = (row_id for row_id in self.pool if row_id in predictions)
            example_candidates = collect_example_candidates(connection, row_ids, predictions)

        examples = select_top_examples(example_candidates, relation_schema)
        unnamed = {
            relation.id: [self._pairs[row_id] for row_id in examples[relation.id]]
            for relation in relation_schema
            if relation.name is None and examples[relation.id]
        }
        named_relations = self._parse_relations(
            serialize_candidates(relation_schema, examples, repair=True)
        )
        choices = self.oracle.name_clusters(unnamed, named_relations) if unnamed else {}

        with self.database.write() as connection:
            editor = RelationEditor(connection, round_number, self.author)
            # A reviewer may have named or merged a cluster during the oracle call.
            current = editor.relation_schema.reveal_hidden()
            unchanged_ids = {key for key in unnamed if current[key] == relation_schema[key]}
            valid_choices = {key: choice for key, choice in choices.items() if key in unchanged_ids}
            editor.name_clusters(connection, valid_choices, merge=self.repair)
            unsupported_ids = get_unsupported_relation_ids(connection)
        relation_schema = editor.relation_schema.reveal_hidden()
        examples = select_top_examples(example_candidates, relation_schema)
        candidates = serialize_candidates(relation_schema, examples, repair=self.repair)
        candidates = [entry for entry in candidates if entry["id"] not in unsupported_ids]
        if not candidates and not self.repair:
            raise OracleError(
                "The oracle named no cluster, so it has no relations to choose among. See its "
                f"replies in the view oracle_requests of {self.database.name}."
            )
        offers = None
        if self._offer_planner:
            relations = self._parse_relations(candidates)
            offers = self._offer_planner.create_offers(round_number, relations, {})
        with self.database.write() as connection:
            write_candidate_relations(connection, round_number, candidates)
            get_offers_key(round_number).write(connection, offers)
        return candidates

    def _read_example_predictions(self, round_number: int) -> dict[RowId, Prediction]:
        """Return the predictions of the pairs that may be shown to the oracle as examples."""
        manager = self.model_manager
        with self.database.read() as connection:
            if not (manager and read_closed_schema(connection)):
                return read_predictions(connection, round_number)
            excluded_row_ids = manager.find_excluded_row_ids(connection)
        # The stored predictions do not distinguish the hidden relations.
        by_row_id = select_predictions(self.pool, manager.predict_pool(round_number), set(), None)
        return {key: entry for key, entry in by_row_id.items() if key not in excluded_row_ids}

    def _parse_relations(self, candidates: list[dict[str, Any]]) -> list[Relation]:
        relations = []
        for entry in candidates:
            examples = tuple(self._pairs[row_id] for row_id in entry["examples"])
            relations.append(Relation(entry["id"], entry["name"], entry["definition"], examples))
        return self.database.fetch(attach_signatures, relations)

    def _store_verdict(
        self,
        connection: Connection,
        editor: RelationEditor,
        round_number: int,
        row_id: RowId,
        query_id: int,
        verdict: Verdict,
    ) -> None:
        category = None
        if verdict.choice and self.repair:
            category = editor.find_or_add_category(connection, verdict.choice, "oracle")
        elif verdict.choice and not verdict.choice.reversed:
            category = editor.find_category(verdict.choice)
            if category and category.relation_id not in get_fixed_relation_ids(
                editor.relation_schema
            ):
                category = None

        vote_categories = [
            editor.find_category(vote.choice) for vote in verdict.votes if vote.choice
        ]
        outcome: QueryOutcome = (
            "tie" if len(vote_categories) > 1 and not verdict.choice else "unusable"
        )
        if category:
            outcome = "labelled"
            agreement = (
                vote_categories.count(category) / len(vote_categories) if vote_categories else 1.0
            )
            label = StoredLabel(category, "oracle", self.author, agreement)
            add_label(connection, row_id, label, round_number, query_id)
        votes = [convert_vote(vote, editor) for vote in verdict.votes]
        record_query_outcome(connection, query_id, outcome, votes)


def _has_only_failed_votes(verdict: Verdict) -> bool:
    return bool(verdict.votes) and not (verdict.choice or any(v.choice for v in verdict.votes))


def _is_retriable(verdict: Verdict) -> bool:
    """Return whether a temporary failure prevented a majority, so that the query stays open."""
    return not verdict.choice and any(vote.failure in TRANSIENT_FAILURES for vote in verdict.votes)


def _find_failed_requests(verdict: Verdict) -> list[Vote]:
    """Return the votes whose failed requests the user is warned of."""
    failures = ("no reply", *TRANSIENT_FAILURES) if _is_retriable(verdict) else ("no reply",)
    return [vote for vote in verdict.votes if vote.failure in failures]


def _quote_failure(vote: Vote) -> str:
    return quote_failure(vote.failure, vote.reasoning)
