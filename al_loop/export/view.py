"""Validates the options of an export, and selects the pairs, edges and aliases to write."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from al_loop.data.relation import NO_RELATION_ID
from al_loop.db.repositories.documents import read_documents
from al_loop.evaluation.edge_validation import validate_model
from al_loop.evaluation.precision_bound import (
    Judge,
    find_precision_bound,
    is_reviewed,
    sample_model_edges,
)
from al_loop.exceptions import ConfigurationError
from al_loop.export import MIN_CONFIDENCE
from al_loop.export.aliases import Alias, Aliases, list_aliases, read_aliases
from al_loop.export.document_entities import DocumentEntityResolver
from al_loop.export.entities import EntityResolver
from al_loop.export.graph import Graph, build_graph
from al_loop.export.likely_aliases import find_likely_aliases
from al_loop.export.locations import LOCATION_FIELDS, list_labeled_pairs
from al_loop.run_store.directory import RunDirectory
from al_loop.run_store.snapshot import LabeledPair, RunSnapshot
from al_loop.utils.files import AnyPath

_LABEL_SOURCES = ("person", "oracle", "model")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunView:
    """A run filtered by the options of `export_run`. Each filter logs how many pairs it omits."""

    run_directory: RunDirectory
    min_confidence: float | None
    min_precision: float | None
    judge: str | None
    labelled_by: Iterable[str]
    aliases: AnyPath | None = None
    audit: int | None = None

    def __post_init__(self) -> None:
        for name in ("min_confidence", "min_precision"):
            if (value := getattr(self, name)) is not None and not 0 <= value <= 1:
                raise ConfigurationError(f"`{name}` must be between 0 and 1, got {value:g}.")
        if self.min_precision is not None and (self.min_confidence, self.audit) != (None, None):
            raise ConfigurationError(
                "`min_precision` cannot be combined with `min_confidence` or `audit`."
            )
        if self.judge is not None and self.judge.lower() not in Judge:
            raise ConfigurationError(
                f"`judge` must be one of {', '.join(Judge)}, got {self.judge!r}."
            )
        if self.judge is not None and self.min_precision is None:
            raise ConfigurationError("`judge` applies only to `min_precision`. Pass both.")
        if self.audit is not None and self.audit < 1:
            raise ConfigurationError(f"`audit` must be at least 1, got {self.audit}.")
        if unknown := self._label_sources.difference(_LABEL_SOURCES):
            raise ConfigurationError(
                f"`labelled_by` must be among {', '.join(_LABEL_SOURCES)}, got {min(unknown)!r}."
            )

    @cached_property
    def snapshot(self) -> RunSnapshot:
        return RunSnapshot.from_directory(self.run_directory)

    @property
    def location_fields(self) -> tuple[str, ...]:
        return () if self.snapshot.evidence is None else LOCATION_FIELDS

    @property
    def aliases_path(self) -> Path:
        return Path(self.aliases or self.run_directory.aliases)

    @cached_property
    def alias_rows(self) -> list[Alias]:
        return [*list_aliases(self._user_aliases), *self._entities.inferred_aliases]

    def list_likely_aliases(self) -> list[Alias]:
        if not isinstance(self._entities, EntityResolver):
            raise ConfigurationError(
                '`format="likely-aliases"` needs a run on pairs. For a run on documents, confirm '
                "the likely joins under Entities in `al-loop review`."
            )
        return find_likely_aliases(self._entities)

    @cached_property
    def graph(self) -> Graph:
        if self.audit:
            raise ConfigurationError(
                '`audit` selects pairs to review. Pass `format="label-studio"` or `format="pairs"`.'
            )
        edges = _drop_no_relation(list_labeled_pairs(self.snapshot))
        edges = self._drop_unsupported_edges(self._apply_filters(edges, MIN_CONFIDENCE))
        graph = build_graph(edges, self._entities, self.location_fields)
        log.info(f"The graph has {len(graph.nodes):,} nodes and {len(graph.edges):,} edges.")
        if alias_count := len(self._entities.inferred_aliases):
            log.info(
                f"{alias_count:,} names were joined to other names. To see and edit them: "
                f'`format="aliases"` `out="{self.run_directory.aliases}"`'
            )
        if isinstance(self._entities, EntityResolver):
            log.info('To confirm likely joins, such as of surnames: `format="likely-aliases"`')
        return graph

    @cached_property
    def labels(self) -> list[LabeledPair]:
        pairs = list_labeled_pairs(self.snapshot)
        if self.audit:
            return self._select_audit_pairs(pairs)
        if self.min_precision is not None:  # The bound applies only to edges.
            pairs = _drop_no_relation(pairs)
        return self._apply_filters(pairs, 0)

    @cached_property
    def _user_aliases(self) -> Aliases:
        if self.aliases is None and not self.aliases_path.exists():
            return {}
        return read_aliases(self.aliases_path)

    @cached_property
    def _entities(self) -> EntityResolver | DocumentEntityResolver:
        if self.snapshot.evidence is not None:
            with self.run_directory.open_database() as database, database.read() as connection:
                documents = list(read_documents(connection).values())
            return DocumentEntityResolver(documents, self.snapshot.joins, self._user_aliases)
        return EntityResolver((pair for pair, _ in self.snapshot.pairs), self._user_aliases)

    @cached_property
    def _label_sources(self) -> set[str]:
        values = [self.labelled_by] if isinstance(self.labelled_by, str) else self.labelled_by
        names = {name.strip().lower() for value in values for name in value.split(",")}
        return names or set(_LABEL_SOURCES)

    def _apply_filters(
        self, pairs: list[LabeledPair], default_threshold: float
    ) -> list[LabeledPair]:
        """Filter `pairs` by `labelled_by`, and then by `min_precision` or `min_confidence`."""
        sources = self._label_sources
        pairs = _filter_pairs(pairs, lambda pair: pair.labelled_by in sources, "for `labelled_by`")
        if self.min_precision is None:
            threshold = default_threshold if self.min_confidence is None else self.min_confidence
            reason = f"below `min_confidence={threshold:g}`"
            return _filter_pairs(pairs, lambda pair: pair.confidence >= threshold, reason)
        judge = Judge((self.judge or "person").lower())
        bound = find_precision_bound(self.snapshot, self.min_precision, judge)
        log.info(str(bound))
        return _filter_pairs(
            pairs, lambda pair: bound.covers_edge(pair, self.snapshot), "that it does not cover"
        )

    def _drop_unsupported_edges(self, edges: list[LabeledPair]) -> list[LabeledPair]:
        """Unless a threshold is set, keep only the model's edges that held-out labels support."""
        model_count = sum(edge.labelled_by == "model" for edge in edges)
        if self.min_precision is not None or not model_count:
            return edges
        validation = validate_model(self.snapshot, self.min_confidence)
        log.info(str(validation))
        if self.min_confidence is not None:
            return edges
        supported = [e for e in edges if e.labelled_by != "model" or validation.supports_edge(e)]
        if omitted_count := len(edges) - len(supported):
            note = " Labels that the model trained on do not count."
            log.warning(
                f"Left out {omitted_count:,} of the model's {model_count:,} edges, which held-out "
                "labels do not support. They are admitted once such labels agree with most edges "
                "of their confidence and relation: run more rounds, or review random edges "
                '(`al-loop review`, or `format="label-studio"` `audit=50` '
                f"`min_confidence={MIN_CONFIDENCE}`)."
                f"{note if self.snapshot.training_row_ids else ''} "
                f"To export them unchecked, pass `min_confidence={MIN_CONFIDENCE}`."
            )
        return supported

    def _select_audit_pairs(self, pairs: list[LabeledPair]) -> list[LabeledPair]:
        row_ids = sample_model_edges(self.snapshot, self.min_confidence or 0)
        by_row_id = {pair.row_id: pair for pair in reversed(pairs)}
        unreviewed = [
            row_id
            for row_id in row_ids
            if row_id in by_row_id and not is_reviewed(self.snapshot, row_id)
        ]
        return [by_row_id[row_id] for row_id in unreviewed[: self.audit]]


def _filter_pairs(
    pairs: list[LabeledPair], predicate: Callable[[LabeledPair], bool], reason: str
) -> list[LabeledPair]:
    matches = list(filter(predicate, pairs))
    if len(matches) < len(pairs):
        log.info(f"Left out {len(pairs) - len(matches):,} of {len(pairs):,} pairs {reason}.")
    return matches


def _drop_no_relation(pairs: list[LabeledPair]) -> list[LabeledPair]:
    return _filter_pairs(pairs, lambda pair: pair.relation.id != NO_RELATION_ID, "with no relation")
