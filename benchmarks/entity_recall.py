"""Measures the entities that `run --documents` finds in Re-DocRED's documents as plain text.

python -m benchmarks.entity_recall --data DATA --work DIRECTORY [--half test|dev]

Rules are chosen on `dev`, the documents with an even index, and reported on `test`. No fact can be
extracted unless both of its entities are found, so that fraction bounds the end-to-end recall.
"""

import argparse
from collections import Counter
from contextlib import chdir
from itertools import combinations
from pathlib import Path

from al_loop.data.passages import split_document
from al_loop.ingestion.documents import read_documents
from al_loop.ingestion.entities.pronouns import is_pronoun
from al_loop.ingestion.ingester import Ingester
from benchmarks.corpora import add_data_option
from benchmarks.entity_joins import format_scores
from benchmarks.plain_text import write_texts
from benchmarks.results import Reporter

ROUTES = "pool", "documents"
SPAN_MATCH_TITLES = {False: "spans overlap the gold ones by half", True: "spans are exact"}


def list_named_mentions(document):
    return [
        (entity.id, start, end)
        for entity in document.entities
        for start, end in entity.mentions
        if not is_pronoun(document.text[start:end])
    ]


def count_reachable_facts(gold, found_pairs):
    return sum(len(names) for pair, names in gold.facts.items() if frozenset(pair) in found_pairs)


def measure_reachable_facts(documents, pairs, gold_documents, exact):
    """Return, for each route, the number of gold facts whose two entities it finds."""
    found = {unit: {name: set() for name in gold_documents} for unit in ROUTES}
    for pair in pairs:
        gold = gold_documents[pair.document]
        bounds = ((pair.offset + s.start, pair.offset + s.end) for s in (pair.head, pair.tail))
        found["pool"][pair.document].add(frozenset(gold.find_entity(*b, exact) for b in bounds))
    for document in documents:
        gold = gold_documents[document.name]
        entities = {gold.find_entity(a, b, exact) for _, a, b in list_named_mentions(document)}
        found["documents"][document.name].update(map(frozenset, combinations(entities, 2)))
    return {
        route: sum(count_reachable_facts(g, found_pairs[n]) for n, g in gold_documents.items())
        for route, found_pairs in found.items()
    }


def measure_entities(documents, gold_documents):
    outcomes, counts = Counter(), Counter()
    for document in documents:
        gold = gold_documents[document.name]
        matches = [
            (entity_id, entity)
            for entity_id, start, end in list_named_mentions(document)
            if (entity := gold.find_entity(start, end, False)) is not None
        ]
        outcomes.update((a[0] == b[0], a[1] == b[1]) for a, b in combinations(matches, 2))
        counts.update(
            entities=len(document.entities),
            matched=len(dict(matches)),
            passages=len(split_document(document)),
            pronouns=sum(len(entity.mentions) for entity in document.entities)
            - len(list_named_mentions(document)),
        )
    match_rate = counts.pop("matched") / counts["entities"]
    return {
        "found": {name: f"{count:,}" for name, count in counts.items()}
        | {"match a gold one": f"{match_rate:.1%}"},
        "joins": format_scores(outcomes),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--half", choices=("dev", "test"), default="test")
    reporter = Reporter(parser, __file__)
    arguments = reporter.arguments
    all_documents = list(write_texts(arguments.data, arguments.work).items())
    gold_documents = dict(all_documents[arguments.half == "test" :: 2])
    with chdir(arguments.work):
        documents = read_documents(gold_documents)
        pairs = list(Ingester().iter_pairs(gold_documents))
    total = sum(len(names) for gold in gold_documents.values() for names in gold.facts.values())
    figures = {"gold": {"facts": f"{total:,}"}} | {route: {} for route in ROUTES}
    for exact, title in SPAN_MATCH_TITLES.items():
        for route, count in measure_reachable_facts(
            documents, pairs, gold_documents, exact
        ).items():
            figures[route][title] = f"{count / total:.1%}"
    reporter.report(figures | measure_entities(documents, gold_documents))


if __name__ == "__main__":
    main()
