"""The oracle protocol, its result types, and the storage protocols that an LLM oracle needs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

from al_loop.data.pair import Pair
from al_loop.data.relation import DirectedRelation, Relation


@dataclass(frozen=True)
class Choice:
    """An answer: the id of a candidate relation, or the name and definition of a new one."""

    relation_id: int | None = None
    name: str = ""
    definition: str = ""
    reversed: bool = False


@dataclass(frozen=True)
class Vote:
    """One sampled answer. It has either a `choice`, or a `failure` that says why it is unusable."""

    choice: Choice | None
    reasoning: str = ""
    failure: str | None = None


@dataclass(frozen=True)
class Verdict:
    """The result for one pair. `choice` is None after a tie, or if the votes were unusable."""

    pair_id: str
    choice: Choice | None
    votes: tuple[Vote, ...] = ()


class Oracle(Protocol):
    """Names clusters and labels pairs. It never receives the gold labels of pool pairs."""

    def name_clusters(
        self, clusters: Mapping[int, Sequence[Pair]], relations: Sequence[Relation]
    ) -> Mapping[int, Choice]:
        """Name each cluster from its most confident pairs, given the existing `relations`.

        The result omits clusters that could not be named. An oracle that may repair the set of
        relations gives equivalent clusters the same name, and returns the id of one of
        `relations`, or of "no relation", for a cluster that matches it.
        """

    def label(
        self, pairs: Sequence[Pair], relations: Sequence[Relation], allowance_usd: float
    ) -> Iterator[Verdict]:
        """Yield verdicts in any order, giving earlier pairs priority.

        Pairs that `allowance_usd` does not cover get no verdict. Equivalent new relations have the
        same name in all verdicts of one call.
        """


class ReviewedExample(NamedTuple):
    """A pair with a person's label."""

    pair: Pair
    category: DirectedRelation


class ListSizes(NamedTuple):
    """The number of relations in a shortlist (0 for none), and in the wider list (None for all)."""

    shortlist: int = 0
    wide: int | None = None


@dataclass(frozen=True)
class Offer:
    """What the prompts for one pair show. The default is every relation, and no example.

    Attributes:
        shortlist: The relation ids of the first prompt. If it is empty, the wider list is first.
        ranking: The relation ids for the wider list, in order of priority.
        wide_size: The length of the wider list, or None for every relation.
        examples: The nearest reviewed pairs.
    """

    shortlist: tuple[int, ...] = ()
    ranking: tuple[int, ...] = ()
    wide_size: int | None = None
    examples: tuple[ReviewedExample, ...] = ()


@runtime_checkable
class ShortlistOracle(Protocol):
    """The additional methods of an `Oracle` that can show each pair its own relations."""

    def select_list_sizes(self, pairs: Sequence[Pair], relations: Sequence[Relation]) -> ListSizes:
        """Return how many of `relations` to offer for each of `pairs`."""

    def label_with_offers(
        self,
        pairs: Sequence[Pair],
        relations: Sequence[Relation],
        allowance_usd: float,
        offers: Mapping[str, Offer],
    ) -> Iterator[Verdict]:
        """Label `pairs` as `Oracle.label` does, with `offers` by pair id."""


class Ledger(Protocol):
    """A run's record of requests and costs. Every method commits, and is thread-safe."""

    def reserve_request(
        self, key: str, purpose: str, request: Mapping[str, Any], worst_case_usd: float
    ) -> int:
        """Record a request before it is sent, charge `worst_case_usd`, and return its id.

        Raises:
            BudgetExhaustedError: `worst_case_usd` exceeds the remaining budget.
        """

    def settle_request(
        self,
        request_id: int,
        *,
        cost_usd: float | None,
        response: Mapping[str, Any] | None = None,
        error: str | None = None,
        input_tokens: int = 0,
        cached_tokens: int = 0,
        output_tokens: int = 0,
    ) -> None:
        """Record the outcome of a request. If `cost_usd` is None, the reservation stays charged."""

    def transaction(self) -> AbstractContextManager[None]:
        """Commit the block's calls once, at its end. It must spend nothing, and use one thread."""

    def get_responses(self, key: str) -> list[dict[str, Any]]:
        """Return the responses stored under `key`, oldest first."""

    def get_spent_usd(self) -> float:
        """Return the settled costs plus every reservation whose cost is unknown."""

    def set_state(self, name: str, value: Any) -> None:
        """Store a JSON value across restarts, such as the id of a pending batch."""

    def get_state(self, name: str) -> Any:
        """Return the value last stored under `name`, or None."""


class CompletionCache(Protocol):
    """The usable answers of one model at one endpoint, shared by all runs. It is thread-safe."""

    def get_answers(self, prompt_key: str) -> list[str]:
        """Return the answers to a prompt, in vote order."""

    def add_answers(self, prompt_key: str, answers: Sequence[str]) -> None:
        """Store a prompt's answers, starting with the first vote. Existing answers are kept."""

    def is_empty(self) -> bool: ...


type CacheFactory = Callable[[str, str], CompletionCache]
"""Opens the cache for an endpoint and a model."""
