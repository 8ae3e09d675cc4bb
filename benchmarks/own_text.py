"""Compares `run --documents` with `ingest` and `run --pool` on Re-DocRED as plain text files.

python -m benchmarks.own_text {documents,pool} --data DATA --work DIRECTORY [--documents 500]
    [--pool-documents 20] [--added-documents 10] [--encoder NAME]

Each step is the real command in a new process, with the real client and a loopback server where
the simulated LLM answers. The budget is $5 for 500 documents, and in proportion for fewer. The
graph is scored against all gold facts, so the entities that are not found count as misses.

Pairs are slow to encode, so `--pool` spends the whole budget on the first `--pool-documents`. The
next `--added-documents` are then added to its run, and are only predicted. Their counts are
extrapolated to all of the remaining documents.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections import Counter
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np

from al_loop.data.pair import NO_RELATION, Pair, Span
from al_loop.data.relation_names import format_relation_label
from al_loop.export.view import RunView
from al_loop.formats.documents import read_annotated_documents
from al_loop.formats.reading import read_pairs
from al_loop.oracle.providers.simulated.gold_index import GoldLabelIndex
from al_loop.run_store.directory import RunDirectory
from benchmarks.corpora import add_data_option
from benchmarks.plain_text import write_texts
from benchmarks.results import Reporter
from tests.support.llm_server import GPT_4O, LLMServer

DOCUMENT_COUNT = 500
BUDGET_USD = 5


def run_command(work_directory, *arguments):
    """Run an al-loop command in a new process, and return its CPU seconds."""
    start_time = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "al_loop", *arguments], cwd=work_directory)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments[0]} failed")
    print(
        f"== {arguments[0]}: {time.perf_counter() - start_time:.1f} s, "
        f"{usage.ru_utime + usage.ru_stime:.1f} CPU s, {usage.ru_maxrss / 1e3:,.0f} MB, "
        f"load {os.getloadavg()[0]:.1f}",
        flush=True,
    )
    return usage.ru_utime + usage.ru_stime


def run_loop(directory, server, options, *inputs):
    """Call `run` once for each argument list in `inputs`, on the same run."""
    with server:
        oracle = "--base-url", server.url, "--model", GPT_4O
        for input_options in inputs:
            run_command(directory, "run", "--out", "run", *oracle, *input_options, *options)
        print(f"The server's bill at GPT-4o's prices: ${server.bill:.2f}")


def find_gold_entities(pair, documents):
    document = documents[pair.document]
    return tuple(
        document.find_entity(pair.offset + span.start, pair.offset + span.end, False)
        for span in (pair.head, pair.tail)
    )


def get_gold_labels(pair, documents):
    (head, tail), facts = find_gold_entities(pair, documents), documents[pair.document].facts
    reversed_labels = [format_relation_label(name, True) for name in facts.get((tail, head), [])]
    return (*facts.get((head, tail), []), *reversed_labels) or (NO_RELATION,)


def run_pool(directory, documents, pool_count, options):
    """Run on the first `pool_count` of `documents`, and then add the others."""
    run_command(directory, "ingest", "texts", "--out", "pairs.jsonl")
    pool_names, inputs = set(list(documents)[:pool_count]), []
    lines = (directory / "pairs.jsonl").read_bytes().splitlines(keepends=True)
    pairs = list(read_pairs(directory / "pairs.jsonl"))
    for name, is_pool, flags in (("pool.jsonl", True, []), ("added.jsonl", False, ["--add"])):
        selected = compress(lines, ((pair.document in pool_names) == is_pool for pair in pairs))
        if (directory / name).write_bytes(b"".join(selected)):
            inputs.append(["--pool", name, "--query-fraction", "auto", *flags])
    gold = [replace(pair, relations=get_gold_labels(pair, documents)) for pair in pairs]
    run_loop(directory, LLMServer(gold), options, *inputs)


def run_documents(directory, data_directory, document_count, options):
    names = json.loads((data_directory / "fewrel/pid2name.json").read_bytes())

    def name_relation(fact):
        return fact._replace(relation=names.get(fact.relation, [fact.relation])[0])

    gold = [
        replace(document, facts=tuple(map(name_relation, document.facts)))
        for document in read_annotated_documents(data_directory / "redocred/dev_revised.json")
    ]
    server = LLMServer(documents=gold[:document_count])
    run_loop(directory, server, options, ["--documents", "texts"])


def match_entity(pair, span, entities, gold):
    """Return the gold entity that most mentions of the entity of `span` overlap, or None."""
    own_mention = pair.offset + span.start, pair.offset + span.end
    mentions = entities[span.entity_id].mentions if entities else [own_mention]
    counts = Counter(gold.find_entity(start, end, False) for start, end in mentions)
    del counts[None]
    return max(counts, key=counts.get, default=None)


def list_gold_facts(documents):
    return {
        (name, head, relation, tail)
        for name, document in documents.items()
        for (head, tail), relations in document.facts.items()
        for relation in relations
    }


def read_graph_facts(directory, documents, min_confidence):
    """Return the distinct facts of the exported graph, in the form of `list_gold_facts`."""
    relations = tuple(sorted({fact[2] for fact in list_gold_facts(documents)}))
    index = GoldLabelIndex([Pair("", "a b", Span(0, 1), Span(2, 3), relations)], {})
    view = RunView(RunDirectory(directory / "run"), min_confidence, None, None, ())
    facts = set()
    for edge in view.graph.edges:
        for pair in (each.pair for each in edge.labeled_pairs):
            head, tail = (
                node.id if match is None else match
                for span, node in ((pair.head, edge.head), (pair.tail, edge.tail))
                for match in [
                    match_entity(pair, span, view.snapshot.entities, documents[pair.document])
                ]
            )
            facts.add((pair.document, head, index.find_label(edge.name) or edge.name, tail))
    return facts


def count_facts(facts, gold, names):
    """Return the numbers of correct, exported and gold facts in the documents `names`."""
    counts = (sum(fact[0] in names for fact in each) for each in (facts & gold, facts, gold))
    return np.fromiter(counts, float)


def format_scores(counts):
    correct_count, exported_count, gold_count = counts
    return {
        "recall": f"{correct_count / gold_count:.1%}",
        "precision": f"{correct_count / max(exported_count, 1):.1%}",
        "facts": f"{exported_count:,.0f}",
    }


def score_graph(directory, documents, run_count, added_count):
    """Score a run on the first `run_count` of `documents`, which gained the next `added_count`."""
    gold, names, figures = list_gold_facts(documents), list(documents), {}
    for title, min_confidence in (("default", None), ("0.5", 0.5)):
        facts = read_graph_facts(directory, documents, min_confidence)
        counts = count_facts(facts, gold, set(names[:run_count]))
        if added_count:
            added_counts = count_facts(facts, gold, set(names[run_count:][:added_count]))
            figures[f"{title} labelled"] = format_scores(counts)
            figures[f"{title} added"] = format_scores(added_counts)
            counts += added_counts * (len(gold) - counts[-1]) / added_counts[-1]
        figures[title] = format_scores(counts)
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("route", choices=["documents", "pool"])
    add_data_option(parser)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--documents", type=int, default=DOCUMENT_COUNT)
    parser.add_argument("--pool-documents", type=int, default=20)
    parser.add_argument("--added-documents", type=int, default=10)
    parser.add_argument("--encoder")
    reporter = Reporter(parser, __file__)
    arguments = reporter.arguments
    count = arguments.documents
    # `run` and `ingest` read every file in `texts`, so samples must not share a directory.
    directory = reporter.get_run_directory(arguments.work) / str(count)
    options = ["--budget", f"{BUDGET_USD * count / DOCUMENT_COUNT:g}"]
    options += ["--encoder", arguments.encoder] if arguments.encoder else []
    documents = write_texts(arguments.data, directory / "documents", count)
    if arguments.route == "documents":
        directory /= "documents"
        run_documents(directory, arguments.data, count, options)
        reporter.report(score_graph(directory, documents, count, 0))
        return
    pool_count = min(arguments.pool_documents, count)
    added_count = min(arguments.added_documents, count - pool_count)
    directory /= f"pool-{pool_count}-{added_count}"
    sample = write_texts(arguments.data, directory, pool_count + added_count)
    run_pool(directory, sample, pool_count, options)
    reporter.report(score_graph(directory, documents, pool_count, added_count))


if __name__ == "__main__":
    main()
