"""Splits pairs into a training set and a test set."""

import random
from collections import Counter
from collections.abc import Iterable

from al_loop.data.pair import Pair

TEST_FRACTION = 0.15


def split_train_test(
    pairs: Iterable[Pair], test_fraction: float, seed: int
) -> tuple[list[Pair], list[Pair]]:
    """Split `pairs` at random, independently of their labels and their order.

    Duplicates of a pair, in either direction, stay in one set, so that no test pair is trained on.

    Returns:
        The training pairs and about `test_fraction` of the pairs, both in input order.
    """
    keyed_pairs = [(_get_undirected_key(pair), pair) for pair in pairs]
    copy_counts = Counter(key for key, _ in keyed_pairs)
    shuffled_keys = sorted(copy_counts)
    random.Random(seed).shuffle(shuffled_keys)
    test_keys, remaining_count = set(), round(test_fraction * len(keyed_pairs))
    for key in shuffled_keys:
        if copy_counts[key] <= remaining_count:
            test_keys.add(key)
            remaining_count -= copy_counts[key]
    return (
        [pair for key, pair in keyed_pairs if key not in test_keys],
        [pair for key, pair in keyed_pairs if key in test_keys],
    )


def _get_undirected_key(pair: Pair) -> tuple[str, tuple[int, int], tuple[int, int]]:
    first, second = sorted((span.start, span.end) for span in (pair.head, pair.tail))
    return pair.text, first, second
