"""The number and the order of a round's queries."""

from collections.abc import Sequence


def compute_query_count(query_fraction: float, pool_size: int) -> int:
    """Return the number of new queries in a round, which is at least 1."""
    return max(1, round(query_fraction * pool_size))


def interleave_queries(selected: Sequence[int], sampled: Sequence[int]) -> list[int]:
    """Space `sampled` evenly among `selected`, so that a partial round covers some of both."""
    sort_keys = {
        index: (rank + 0.5) / len(indices)
        for indices in (selected, sampled)
        for rank, index in enumerate(indices)
    }
    return sorted(sort_keys, key=sort_keys.__getitem__)
