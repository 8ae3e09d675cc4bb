"""Estimates the oracle's accuracy against reviewers' labels of the random sample."""

from al_loop.db.database import Connection
from al_loop.db.repositories.decisions import get_label_key
from al_loop.db.repositories.labels import get_effective_labels
from al_loop.db.repositories.queries import get_sample_row_ids
from al_loop.db.repositories.relations import read_relation_schema
from al_loop.db.repositories.sampling import get_audit_labels
from al_loop.metrics.intervals import estimate_proportion


def estimate_oracle_accuracy(connection: Connection) -> dict[str, float] | None:
    """Return the oracle's accuracy on the audited pairs with its interval, or None if no pairs."""
    human_labels, schema = get_audit_labels(connection), read_relation_schema(connection)
    # Outside its own random sample, the oracle has labelled only difficult pairs.
    sample_ids = set(get_sample_row_ids(connection))
    row_ids = [row_id for row_id in human_labels if row_id in sample_ids or not sample_ids]
    oracle_labels = get_effective_labels(connection, source="oracle", row_ids=row_ids)
    correct_count = sum(
        get_label_key(label, schema) == get_label_key(human_labels[row_id], schema)
        for row_id, label in oracle_labels.items()
    )
    return estimate_proportion(correct_count, len(oracle_labels))
