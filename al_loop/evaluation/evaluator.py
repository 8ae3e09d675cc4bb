"""Computes a round's metrics. Gold labels are used here for scoring, and influence nothing else."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from al_loop.data.closed_schema import GoldLabelFilter
from al_loop.data.ids import RowId
from al_loop.data.labels import Prediction
from al_loop.data.pair import DatasetSplit
from al_loop.data.relation_schema import RelationSchema
from al_loop.db.database import Connection
from al_loop.db.repositories.final_labels import read_final_labels
from al_loop.db.repositories.labels import count_reviewed_pairs, get_effective_labels
from al_loop.db.repositories.ledger import get_budget_usd
from al_loop.db.repositories.pairs import get_input_ids
from al_loop.db.repositories.queries import (
    count_failed_votes,
    count_outcomes,
    get_open_queries,
)
from al_loop.db.repositories.relations import read_relation_schema
from al_loop.db.repositories.rounds import read_predictions
from al_loop.db.repositories.sampling import get_audit_labels, get_oracle_sample_labels
from al_loop.evaluation.estimates import SampleComparison, compare_with_sample
from al_loop.evaluation.relation_quality import count_gold_matches
from al_loop.metrics.calibration import MIN_BIN_SIZE, compute_calibration_curves
from al_loop.metrics.scores import (
    GoldLabels,
    compute_correctness,
    compute_scores,
    has_unnamed_clusters,
)
from al_loop.run_store.label_accuracy import estimate_label_accuracy
from al_loop.run_store.run_status import RoundSummary, get_spending


@dataclass(frozen=True)
class Evaluator:
    """Scores each round, and is the only object of a run that holds gold labels.

    Attributes:
        pool_gold: The gold labels of each pool pair, in input order. Empty if there are none.
        test_gold: The gold labels of each test pair, likewise.
    """

    pool_gold: GoldLabels = ()
    test_gold: GoldLabels = ()

    def __call__(
        self, connection: Connection, round_number: int, predictions: Mapping[RowId, Prediction]
    ) -> tuple[RoundSummary, dict[str, Any] | None]:
        """Return the round's summary, and its calibration curves if any pair can be scored."""
        schema, labels = read_relation_schema(connection), get_effective_labels(connection)
        gold_filter = GoldLabelFilter.from_schema(schema)
        pool_gold, test_gold = (
            list(map(gold_filter.filter_labels, gold)) if gold_filter else gold
            for gold in (self.pool_gold, self.test_gold)
        )
        pool = [row_id for _, row_id in get_input_ids(connection, "pool")]
        test = [row_id for _, row_id in get_input_ids(connection, "test")]
        previous = read_predictions(connection, round_number - 1)
        outcomes = count_outcomes(connection, round_number)
        with_people, with_oracle = (
            compare_with_sample(connection, round_number, predictions, sample_labels)
            for sample_labels in (
                get_audit_labels(connection),
                get_oracle_sample_labels(connection),
            )
        )

        def format_predictions(row_ids: list[RowId]) -> tuple[list[str], list[float]]:
            names = [schema.format_label(predictions[row_id].category) for row_id in row_ids]
            return names, [predictions[row_id].confidence for row_id in row_ids]

        def score_split(row_ids: list[RowId], gold: GoldLabels) -> dict[str, Any] | None:
            return compute_scores(*format_predictions(row_ids), gold) if any(gold) else None

        def compute_gold_curves(
            split: DatasetSplit, row_ids: list[RowId], gold: GoldLabels
        ) -> dict[str, Any] | None:
            if not any(gold):
                return None
            scored = [row_id for row_id, names in zip(row_ids, gold, strict=True) if names]
            names, confidences = format_predictions(scored)
            correct = compute_correctness(names, list(filter(None, gold)))
            curves = compute_calibration_curves(confidences, correct, split)
            # `matched` records that unnamed clusters were matched to gold names.
            return curves | {"matched": has_unnamed_clusters(names)}

        def has_changed(row_id: RowId) -> bool:
            old, new = previous[row_id].category, predictions[row_id].category
            return schema.resolve(old) != schema.resolve(new)

        final_by_row = read_final_labels(connection, round_number, predictions)
        final_labels = [final_by_row[row_id] for row_id in pool]
        sizes = Counter(label.category.relation_id for label in final_labels)
        label_scores = compute_scores(
            [schema.format_label(label.category) for label in final_labels],
            [label.confidence for label in final_labels],
            pool_gold,
        )
        if label_scores:
            label_scores["relations"] = count_gold_matches(schema, final_labels, pool_gold)
        summary = RoundSummary(
            round=round_number,
            overall_confidence=fmean([predictions[row_id].confidence for row_id in pool] or [0]),
            labels=len(labels),
            new_labels=outcomes.get("labelled", 0),
            new_reviews=count_reviewed_pairs(connection, round_number),
            ties=outcomes.get("tie", 0),
            unusable=outcomes.get("unusable", 0),
            unanswered=len(get_open_queries(connection, round_number)),
            failed_votes=count_failed_votes(connection, round_number),
            budget_usd=get_budget_usd(connection),
            changed=fmean(map(has_changed, pool)) if previous else None,
            estimated_accuracy=with_people.compute_estimate("accuracy"),
            estimated_agreement=with_oracle.compute_estimate("agreement"),
            relations=summarize_relations(schema, sizes),
            test=score_split(test, test_gold),
            pool=score_split(pool, pool_gold),
            final_labels=label_scores,
            label_accuracy=estimate_label_accuracy(connection, round_number),
            **get_spending(connection),
        )
        return summary, (
            compute_gold_curves("test", test, test_gold)
            or compute_gold_curves("pool", pool, pool_gold)
            or _compute_sample_curves(with_people, with_oracle)
        )


def summarize_relations(schema: RelationSchema, sizes: Counter[int]) -> list[dict[str, Any]]:
    """Return `RoundSummary.relations` for `sizes` by relation id, the largest first."""
    return [
        {
            "id": relation_id,
            "name": schema[relation_id].display_name,
            "definition": schema[relation_id].definition,
            "pairs": size,
        }
        for relation_id, size in sizes.most_common()
    ]


def _compute_sample_curves(
    with_people: SampleComparison, with_oracle: SampleComparison
) -> dict[str, Any] | None:
    """Compute calibration curves from people's labels if there are enough, else the oracle's."""
    use_people = len(with_people.matches) >= min(MIN_BIN_SIZE, len(with_oracle.matches))
    sample, against = (with_people, "people") if use_people else (with_oracle, "sample")
    if not sample.matches:
        return None
    curves = compute_calibration_curves(sample.confidences, np.array(sample.matches), against)
    return curves | {"model_round": sample.model_round}
