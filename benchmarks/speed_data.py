"""Generates tiny models and any number of pairs for `benchmarks.speed`."""

from itertools import product
from random import Random

from al_loop.data.pair import Pair, Span
from al_loop.datasets.demo import load_demo_corpus
from al_loop.formats.writers import write_pairs

SENTENCES_PER_DOCUMENT = 50
WORDS = ["".join(parts).title() for parts in product("bdgklmnrst", "aeiou", "lmnrs", "aeiou")]


def write_models(directory):
    """Save a tiny encoder and NER model, and return their paths by option name."""
    paths = {"encoder": directory / "encoder", "ner": directory / "ner"}
    if not all(path.exists() for path in paths.values()):
        from tests.support.tiny_encoder import save_tiny_encoder
        from tests.support.tiny_tagger import save_tagger

        save_tiny_encoder(paths["encoder"], "modernbert", num_hidden_layers=1)
        save_tagger(paths["ner"])
    return {name: str(path) for name, path in paths.items()}


def write_data(directory, size):
    """Write `size` demo sentences with random entity names, and raw text with as many pairs."""
    if (directory / "pool.jsonl").exists():
        return
    (directory / "notes").mkdir(parents=True, exist_ok=True)
    for start_index in range(0, size, SENTENCES_PER_DOCUMENT):
        indices = range(start_index, min(size, start_index + SENTENCES_PER_DOCUMENT))
        text = " ".join(f"Ada King was paid by Acme for the work in report {n}." for n in indices)
        (directory / "notes" / f"{start_index}.txt").write_text(text)
    known, pool, test = load_demo_corpus()
    write_pairs(known, directory / "known.jsonl")
    write_pairs(test, directory / "test.jsonl")
    random = Random(0)
    pairs = (rename_entities(random.choice(pool), index, random) for index in range(size))
    write_pairs(pairs, directory / "pool.jsonl")


def rename_entities(pair, index, random):
    text, spans, offset = "", {}, 0
    for span in sorted((pair.head, pair.tail), key=lambda span: span.start):
        text += pair.text[offset : span.start]
        name = " ".join(random.choices(WORDS, k=2))
        spans[span.start] = Span(len(text), len(text) + len(name))
        text, offset = text + name, span.end
    head, tail = spans[pair.head.start], spans[pair.tail.start]
    return Pair(f"p{index}", text + pair.text[offset:], head, tail, pair.relations)
