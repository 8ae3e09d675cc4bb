"""The uniform random sample of a pool."""

from collections.abc import Sequence

import numpy as np


def draw_sample(pool_size: int, size: int, seed: int) -> list[int]:
    """Return the `size` indices with the lowest random keys.

    An index keeps its key when the pool grows, so a larger sample extends a smaller one.
    """
    indices: list[int] = np.random.default_rng(seed).random(pool_size).argsort()[:size].tolist()
    return indices


def shuffle_items[Item](items: Sequence[Item], seed: int) -> list[Item]:
    """Return all of `items` in the order of `draw_sample`."""
    return [items[index] for index in draw_sample(len(items), len(items), seed)]
