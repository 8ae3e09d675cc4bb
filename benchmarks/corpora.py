"""Loads the public data sets from a data directory, split as the benchmarks use them."""

import random
from pathlib import Path

from al_loop.datasets.demo import load_demo_corpus
from al_loop.datasets.fewrel import load_fewrel_split
from al_loop.datasets.splits import TEST_FRACTION, split_train_test
from al_loop.formats.reading import read_pairs

REDOCRED_DOCUMENT_COUNT = 150


def load_demo(data_directory, seed):
    """Load the demo corpus, whose split is the same for every seed."""
    return dict(zip(("known", "pool", "test"), load_demo_corpus(), strict=True))


def load_fewrel(data_directory, seed):
    """Load 64 known relations, and 16 new ones in the pool and the test set."""
    return dict(
        zip(
            ("known", "pool", "test"),
            load_fewrel_split(data_directory / "fewrel", seed),
            strict=True,
        )
    )


def load_semeval(data_directory, seed):
    """Load the official split. `Other` is no relation, and each direction is its own label."""
    directory = data_directory / "semeval2010_task8"
    files = {"pool": "TRAIN_FILE.TXT", "test": "TEST_FILE_FULL.TXT"}
    return {split_name: list(read_pairs(directory / name)) for split_name, name in files.items()}


def load_redocred(data_directory, seed):
    """Load same-sentence pairs of the first documents, a quarter of which are the test set."""
    pairs = list(read_pairs(data_directory / "redocred" / "dev_revised.json"))
    documents = list(dict.fromkeys(pair.document for pair in pairs))[:REDOCRED_DOCUMENT_COUNT]
    test = set(random.Random(seed).sample(documents, len(documents) // 4))
    splits = {"pool": set(documents) - test, "test": test}
    return {
        split_name: [pair for pair in pairs if pair.document in split_documents]
        for split_name, split_documents in splits.items()
    }


def load_german(data_directory, seed):
    """Load a German translation of a subset of FewRel."""
    pool, test = split_train_test(
        read_pairs(data_directory / "fewrel_de" / "fewrelde.json"), TEST_FRACTION, seed
    )
    return {"pool": pool, "test": test}


CORPORA = {
    "demo": load_demo,
    "fewrel": load_fewrel,
    "semeval": load_semeval,
    "redocred": load_redocred,
    "german": load_german,
}


def add_data_option(parser):
    parser.add_argument("--data", type=Path, required=True, help="see docs/benchmarks.md")
