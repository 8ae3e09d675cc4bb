"""The interface of a query strategy."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from al_loop.data.ids import PoolIndex
from al_loop.data.pair import Pair

Vectors = NDArray[np.float32]


@dataclass(frozen=True)
class QueryContext:
    """The state of a run at the start of a round. It contains no gold labels.

    Attributes:
        pairs: The distinct pairs of the pool. A pool index is an index into this sequence.
        unlabelled_indices: The pool indices that the strategy may select, in ascending order.
        labels: The oracle's or a person's label by pool index, as `name` or `^name`.
        probabilities: The previous round's predictions, of shape [pool, categories].
        rng: A generator seeded with the run's seed and the round number.
        compute_vectors: Computes `vectors` on first access.
        coverage_factors: See `Predictions`.
    """

    pairs: Sequence[Pair]
    unlabelled_indices: NDArray[np.intp]
    labels: Mapping[PoolIndex, str]
    probabilities: NDArray[np.float32]
    rng: np.random.Generator
    compute_vectors: Callable[[], Vectors]
    coverage_factors: NDArray[np.float32] | float = 1.0

    @property
    def confidence(self) -> NDArray[np.float32]:
        """Each pair's highest probability, lowered in regions that have few labels."""
        return np.asarray(self.probabilities.max(axis=1) * self.coverage_factors)

    @cached_property
    def vectors(self) -> Vectors:
        """The model's representation of each pair, of shape [pool, dimensions]."""
        return self.compute_vectors()


class QueryStrategy(Protocol):
    """A function that selects the pairs to send to the oracle."""

    def __call__(self, context: QueryContext, count: int, /) -> Iterable[int]:
        """Return 1 to `count` distinct `context.unlabelled_indices`, the most useful first."""
