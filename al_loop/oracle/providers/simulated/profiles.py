"""The error rates of the simulated LLM."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ErrorProfile:
    """Probabilities of each kind of error. The defaults disable the errors that they describe.

    Attributes:
        similar_error_rate: An error selects the most similar listed relation, not a random one.
        vote_noise_rates: One vote deviates from a correct, and from an incorrect, answer.
        omission_error_rate: A partial list lacks the correct relation, and the LLM selects the most
            similar listed one instead of asking for another.
        has_class_bias: Each class has its own error rate, which also affects cluster names.
        no_relation_error_rate: A pair without a relation receives one. None uses the common rate.
        direction_error_rate: A reversed relation is reported as forward.
        synonym_rate: A proposed name is a synonym that shares no word with the gold name.
        missed_merge_rate: Reconciliation keeps a synonym as a separate relation.
        false_merge_rate: Reconciliation maps a new relation to the most similar existing one.
    """

    similar_error_rate: float
    vote_noise_rates: tuple[float, float]
    omission_error_rate: float
    has_class_bias: bool = False
    no_relation_error_rate: float | None = None
    direction_error_rate: float = 0.0
    synonym_rate: float = 0.0
    missed_merge_rate: float = 0.0
    false_merge_rate: float = 0.0


PROFILES = {
    "uniform": ErrorProfile(0.5, (0.05, 0.25), omission_error_rate=0.3),
    "realistic": ErrorProfile(
        0.85,
        (0.05, 0.1),
        omission_error_rate=0.6,
        has_class_bias=True,
        no_relation_error_rate=0.8,
        direction_error_rate=0.5,
        synonym_rate=0.5,
        missed_merge_rate=0.2,
        false_merge_rate=0.05,
    ),
}
