"""The majority vote, and its early stopping rule.

A label needs more than half of `vote_count`, the planned number of votes: three of five. Splits
such as 2-2-1 and 2-1-1-1 give no label, and a failed vote counts for no choice.
"""

from collections import Counter
from collections.abc import Hashable, Sequence

from al_loop.data.relation_names import normalize_relation_name
from al_loop.oracle.base import Choice, Vote


def get_majority_size(vote_count: int) -> int:
    return vote_count // 2 + 1


def is_proposal(vote: Vote) -> bool:
    """Return whether `vote` is for a new relation."""
    return vote.choice is not None and vote.choice.relation_id is None


def find_majority_choice(votes: Sequence[Vote], vote_count: int) -> Choice | None:
    """Return the choice that has a majority of `vote_count`, or None."""
    choices = [vote.choice for vote in votes if vote.choice]
    counts, majority_size = Counter(map(_get_choice_key, choices)), get_majority_size(vote_count)
    return next((c for c in choices if counts[_get_choice_key(c)] >= majority_size), None)


def count_missing_votes(votes: Sequence[Vote], vote_count: int) -> int:
    """Return the minimum number of further votes for a majority, or 0 if the result is final.

    Equivalent proposals are merged later. Merging can create a majority but never splits one, so
    voting stops without a majority only if all proposals together could not create one.
    """
    remaining_count, majority_size = vote_count - len(votes), get_majority_size(vote_count)
    counts = Counter(_get_choice_key(vote.choice) for vote in votes if vote.choice)
    option_counts = Counter(vote.choice for vote in votes if vote.choice and not is_proposal(vote))
    max_count = max(option_counts.values(), default=0) + sum(map(is_proposal, votes))
    if max_count + remaining_count < majority_size:
        return 0
    return max(0, min(remaining_count, majority_size - max(counts.values(), default=0)))


def _get_choice_key(choice: Choice) -> Hashable:
    relation = (
        normalize_relation_name(choice.name) if choice.relation_id is None else choice.relation_id
    )
    return relation, choice.reversed
