"""A run's state and round summaries. This module avoids slow imports."""

from __future__ import annotations  # So that signatures can be read without pandas.

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from al_loop.db.database import Connection
from al_loop.db.repositories.labels import count_labelled_pairs
from al_loop.db.repositories.ledger import get_budget_usd, get_spent_usd
from al_loop.db.repositories.pairs import get_input_ids
from al_loop.db.repositories.relations import read_relation_schema
from al_loop.db.repositories.rounds import (
    get_next_round_number,
    read_predictions,
    read_summary_records,
)
from al_loop.db.repositories.run_state import (
    AWAITED_ROUND,
    MANIFEST,
    ORACLE_NAME,
    OUTCOME,
    RELEASED_ROUND,
)
from al_loop.exceptions import RunStateError
from al_loop.run_store.directory import RunDirectory
from al_loop.run_store.label_accuracy import estimate_label_accuracy
from al_loop.utils.files import AnyPath

if TYPE_CHECKING:
    import pandas as pd

RunState = Literal["running", "interrupted", "failed", "budget_exhausted", "finished"]


@dataclass(frozen=True)
class RoundSummary:
    """The counts, spending and scores at the end of a round.

    Attributes:
        labels: The number of labelled pairs. Like `spent_usd` and `simulated_usd`, cumulative.
        new_labels: The number of labels that the oracle gave in this round.
        new_reviews: The number of other pairs that people labelled since the previous round.
        ties: The number of this round's queries whose votes were tied.
        unusable: The number with no usable answer.
        unanswered: The number that the budget did not cover.
        failed_votes: The number of failed votes by cause.
        changed: The fraction of the pool whose prediction differs from the previous round.
        estimated_accuracy: From people's labels of the random sample: `accuracy`, its 95% interval
            from `low` to `high`, the number of `pairs`, whose labels it is measured `against`, and
            the `model_round` whose predictions it measures. That is the previous round if this
            round's model trains on every label, as with `tune`.
        estimated_agreement: The same from the oracle's labels, with `agreement` for `accuracy`.
            The model learns the oracle's errors, so this can be far above its accuracy.
        relations: The `id`, `name`, `definition` and `pairs` of each relation that has any.
        test: The scores of `compute_scores`, if the test set has gold labels.
        pool: The same for the model's predictions on the pool.
        final_labels: The same for the pool's final labels, which are what the user gets.
        label_accuracy: The result of `estimate_label_accuracy` for those labels.
        documents: For a run on documents, the counts of `documents`, `passages`, `read_passages`
            and final `facts`, and the fact scores `test`, `pool` and `final` where there is gold.
        suggestions: With a closed schema, the `name`, `definition` and `count` of each frequent
            relation outside it. The count is of pairs or, for documents, of passages.
    """

    round: int
    overall_confidence: float
    labels: int
    new_labels: int
    ties: int
    unusable: int
    unanswered: int
    failed_votes: dict[str, int]
    budget_usd: float | None
    spent_usd: float
    simulated_usd: float
    changed: float | None
    estimated_accuracy: dict[str, Any] | None
    estimated_agreement: dict[str, Any] | None
    relations: list[dict[str, Any]]
    test: dict[str, Any] | None
    pool: dict[str, Any] | None
    final_labels: dict[str, Any] | None = None
    label_accuracy: dict[str, Any] | None = None
    new_reviews: int = 0
    documents: dict[str, Any] | None = None
    suggestions: list[dict[str, Any]] | None = None


@dataclass(frozen=True)
class RunStatus:
    """A run's state and results.

    Attributes:
        reason: Why the run stopped early, or what it is waiting for.
        oracle: An LLM's name, "the simulated LLM", "people", or your oracle's class.
        spent_usd: The amount spent on real LLM requests.
        simulated_usd: What the simulated LLM's requests would have cost.
        labels_by_people: The number of `labels` that were reviewed, imported or known.
        label_accuracy: As in `RoundSummary`, but including the reviews since the last round.
    """

    folder: Path
    state: RunState
    reason: str | None
    oracle: str | None
    budget_usd: float | None
    spent_usd: float
    simulated_usd: float
    labels: int
    labels_by_people: int
    rounds: list[RoundSummary]
    label_accuracy: dict[str, Any] | None = None

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"folder": str(self.folder)}

    def predictions(
        self, part: Literal["pool", "test"] = "pool", round: int | None = None
    ) -> pd.DataFrame:
        """Return the model's predictions in `round`, by default the last, in input order.

        Returns:
            The columns `id`, `relation`, `relation_id`, `reversed` and `confidence`, with
            relations named as they were in that round.
        """
        import pandas as pd

        with RunDirectory(self.folder).read_database() as connection:
            round_number = resolve_round_number(connection, round)
            relation_schema = read_relation_schema(connection, round_number)
            predicted = read_predictions(connection, round_number)
            records = []
            for pair_id, row_id in get_input_ids(connection, part):
                category, confidence = predicted[row_id]
                name = relation_schema[category.relation_id].display_name
                records.append((pair_id, name, *category, confidence))
        columns = ["id", "relation", "relation_id", "reversed", "confidence"]
        return pd.DataFrame(records, columns=columns)


def status(run: AnyPath) -> RunStatus:
    """Read the state and the results of the run in the directory `run`, even while it runs."""
    directory = RunDirectory(run)
    with directory.read_database() as connection:
        state = dict(OUTCOME.read(connection))
        if state["state"] == "running" and not directory.is_in_use():
            state["state"] = "interrupted"
        if state["state"] == "running" and (awaited := get_awaited_round(connection)):
            state["reason"] = f"Round {awaited} waits for labels from `al-loop review`."
        labels, by_people = count_labelled_pairs(connection)
        rounds = read_summaries(connection)
        accuracy = estimate_label_accuracy(connection, rounds[-1].round) if rounds else None
        return RunStatus(
            folder=directory.path,
            oracle=ORACLE_NAME.read(connection),
            budget_usd=get_budget_usd(connection),
            labels=labels,
            labels_by_people=by_people,
            rounds=rounds,
            label_accuracy=accuracy,
            **state,
            **get_spending(connection),
        )


def get_awaited_round(connection: Connection) -> int | None:
    """Return the round that waits for people's labels, or would if its run were resumed."""
    round_number = AWAITED_ROUND.read(connection)
    is_awaited = (
        round_number == get_next_round_number(connection) != RELEASED_ROUND.read(connection)
        and OUTCOME.read(connection)["state"] != "finished"
    )
    return round_number if is_awaited else None


def read_summaries(connection: Connection) -> list[RoundSummary]:
    return [RoundSummary(**summary) for summary in read_summary_records(connection)]


def get_spending(connection: Connection) -> dict[str, Any]:
    """Return the ledger's total as `spent_usd` or `simulated_usd`, with the other at 0."""
    total = get_spent_usd(connection)
    simulated = MANIFEST.read(connection).get("oracle.kind") == "simulated"
    return {"spent_usd": 0.0 if simulated else total, "simulated_usd": total if simulated else 0.0}


def resolve_round_number(connection: Connection, round_number: int | None) -> int:
    """Validate `round_number`, or return the last finished round if it is None."""
    last = len(read_summary_records(connection)) - 1
    if last < 0:
        raise RunStateError(
            "This run has not finished a round yet. Let `run` finish round 0 first."
        )
    if round_number is not None and not 0 <= round_number <= last:
        raise RunStateError(
            f"This run has no round {round_number}. Choose a `round` from 0 to {last}."
        )
    return last if round_number is None else round_number
