"""Batches inputs of similar length, to minimize padding. All sorts are stable."""

from collections.abc import Callable, Iterable, Iterator
from itertools import batched, groupby

import numpy as np
from numpy.typing import NDArray


def batch_by_length(
    indices: Iterable[int], get_length: Callable[[int], int], batch_size: int
) -> Iterator[list[int]]:
    """Split `indices` into batches of `batch_size`, shortest inputs first."""
    return map(list, batched(sorted(indices, key=get_length), batch_size, strict=False))


def group_by_length(indices: Iterable[int], get_length: Callable[[int], int]) -> list[list[int]]:
    """Split `indices` into groups of equal length, which need no padding, longest first."""
    ordered = sorted(indices, key=get_length, reverse=True)
    return [list(group) for _, group in groupby(ordered, get_length)]


def pack_by_length(
    indices: Iterable[int], get_length: Callable[[int], int], token_count: int
) -> Iterator[list[list[int]]]:
    """Yield batches of about `token_count` tokens, each split into groups of equal length."""
    ordered = sorted(indices, key=get_length, reverse=True)
    batch_numbers = np.cumsum(list(map(get_length, ordered))) // token_count
    for batch in np.split(np.array(ordered), np.flatnonzero(np.diff(batch_numbers)) + 1):
        yield group_by_length(batch.tolist(), get_length)


def concatenate_ranges(sizes: NDArray[np.int64]) -> NDArray[np.int64]:
    """Concatenate `range(size)` for each size: [2, 3] gives [0, 1, 0, 1, 2]."""
    return np.asarray(np.arange(sizes.sum()) - np.repeat(sizes.cumsum() - sizes, sizes))
