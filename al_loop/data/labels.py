"""Labels and predictions of single pairs, and the rule for which of them is final."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from al_loop.data.ids import PoolIndex
from al_loop.data.relation import DirectedRelation
from al_loop.data.relation_schema import RelationSchema


class StoredLabel(NamedTuple):
    """A label, with the name of the LLM or the person who gave it.

    Attributes:
        agreement: The fraction of the votes, or of the people who labelled the pair, that chose it.
        bad_entity: A person flagged an entity as incorrect. The category is then "no relation",
            but the pair is excluded from training and from exports.
    """

    category: DirectedRelation
    source: Literal["oracle", "person"]
    author: str
    agreement: float = 1.0
    bad_entity: bool = False


class Prediction(NamedTuple):
    category: DirectedRelation
    confidence: float


@dataclass(frozen=True)
class TrainingLabel:
    """The effective label of one pool pair.

    Attributes:
        agreement: The fraction of the votes cast that chose it.
        trusted: The label is a person's, so noise correction does not apply to it.
        oracle_category: The oracle's label of the same pair, if a trusted label has replaced one.
        oracle_agreement: The `agreement` of that oracle label.
        listed_ids: The relations among which the oracle chose, if it saw only a partial list.
    """

    pool_index: PoolIndex
    category: DirectedRelation
    agreement: float = 1.0
    trusted: bool = False
    oracle_category: DirectedRelation | None = None
    oracle_agreement: float = 1.0
    listed_ids: frozenset[int] = frozenset()

    def get_oracle_vote(self) -> tuple[DirectedRelation, float] | None:
        """Return the category and the agreement of the pair's untrusted label, if it has one."""
        if not self.trusted:
            return self.category, self.agreement
        return self.oracle_category and (self.oracle_category, self.oracle_agreement)


class FinalLabel(NamedTuple):
    """The label that the user gets for a pair, with merges resolved.

    Attributes:
        overruled_category: The oracle's label, if the model overruled it.
    """

    category: DirectedRelation
    confidence: float
    source: Literal["person", "oracle", "model"]
    overruled_category: DirectedRelation | None = None


def choose_final_label(
    label: StoredLabel | None,
    prediction: Prediction,
    relation_schema: RelationSchema,
    inferred: Prediction | None = None,
) -> FinalLabel:
    """Return the first that a pair has of: a person's label, `inferred`, `label`, `prediction`.

    `inferred` combines the pair's oracle label with its held-out prediction.
    """
    if label is None:
        category, confidence = prediction
        return FinalLabel(relation_schema.resolve(category), confidence, "model")
    labelled = relation_schema.resolve(label.category)
    if label.source == "person" or inferred is None:
        return FinalLabel(labelled, label.agreement, label.source)
    category = relation_schema.resolve(inferred.category)
    if category == labelled:
        return FinalLabel(category, inferred.confidence, "oracle")
    return FinalLabel(category, inferred.confidence, "model", labelled)
