"""A small corpus for trying the program.

A language model wrote and labelled it, and its people and most of its locations are invented. It
demonstrates a run, and no quality claim is based on it.
"""

import re
from importlib.resources import files

from al_loop.data.pair import Pair
from al_loop.datasets.splits import TEST_FRACTION, split_train_test
from al_loop.formats.readers.semeval import parse_tagged_text
from al_loop.formats.validation import PairValidator


def load_demo_corpus() -> tuple[list[Pair], list[Pair], list[Pair]]:
    """Return the known, pool and test pairs. Pool and test have the same, unknown, relations."""
    return _read_demo_file("known.txt"), *split_train_test(
        _read_demo_file("new.txt"), TEST_FRACTION, seed=0
    )


def _read_demo_file(name: str) -> list[Pair]:
    """Parse `== relation` sections of one sentence per line, marked as [head] and {tail}."""
    content = (files("al_loop.datasets") / "demo_data" / name).read_text("utf-8")
    tags = str.maketrans({"[": "<e1>", "]": "</e1>", "{": "<e2>", "}": "</e2>"})
    pairs = []
    for section in re.split("^== ", content, flags=re.MULTILINE)[1:]:
        relation, *lines = section.strip().splitlines()
        pairs += [Pair("", *parse_tagged_text(line.translate(tags)), (relation,)) for line in lines]
    valid_pairs = PairValidator().validate_rows(name, [("the demo corpus", lambda: pairs)])
    return sorted(
        valid_pairs, key=lambda pair: pair.id
    )  # So that the order does not reveal labels.
