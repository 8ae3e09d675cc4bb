"""Measures the server's CPU time for decisions on the passages of a run of 10,000 documents.

python -m benchmarks.passage_review [--documents 10000]

A small run with a tiny encoder is extended with synthetic documents of 14 facts each. They have
oracle labels and random predictions, since the times do not depend on the model.
"""

import argparse
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from random import Random

from fastapi.testclient import TestClient

import al_loop
from al_loop.active_learning.documents.training import refresh_review_data
from al_loop.data.document import Fact
from al_loop.data.labels import Prediction, StoredLabel
from al_loop.data.passages import get_passage_facts
from al_loop.db.repositories.document_facts import find_or_add_facts, replace_predictions
from al_loop.db.repositories.documents import add_document
from al_loop.db.repositories.labels import add_label
from al_loop.db.repositories.relations import read_relation_schema
from al_loop.review.app import create_app
from al_loop.run_store.directory import RunDirectory
from al_loop.run_store.document_update import list_passages
from benchmarks.results import Reporter
from tests.support.document_review import (
    PassageReviewer,
    ScriptedPassageOracle,
    build_large_document,
)
from tests.support.fact_corpus import make_documents
from tests.support.tiny_encoder import save_tiny_encoder

TRAINED_DOCUMENT_COUNT = 5
DECISION_COUNT = 200


def build_run(work_directory, document_count):
    """Return a run whose first passage has 48 entities and 200 facts."""
    documents, random = [build_large_document(), *make_documents(document_count - 1)], Random(0)
    trained, out = documents[:TRAINED_DOCUMENT_COUNT], work_directory / "run"
    options = {"encoder": save_tiny_encoder(work_directory / "encoder"), "rounds": 1, "out": out}
    al_loop.run(documents=trained, oracle=ScriptedPassageOracle(trained), **options)
    with RunDirectory(out).open_database() as database:
        with database.write() as connection:
            schema = read_relation_schema(connection)
            relation_ids = {relation.name: relation.id for relation in schema}
            for passage_id, document in enumerate(documents[len(trained) :], len(trained) + 1):
                [passage] = list_passages(document)
                add_document(connection, document, document.name, [passage])
                gold = get_passage_facts(document.facts, passage)
                facts = [Fact(head, relation_ids[name], tail) for head, name, tail in gold]
                rows = find_or_add_facts(connection, passage_id, passage, facts, schema)
                for row_id, category in rows:
                    add_label(connection, row_id, StoredLabel(category, "oracle", "script"), 1)
                predictions = [(key, Prediction(each, random.random())) for key, each in rows]
                replace_predictions(connection, 1, predictions)
        refresh_review_data(database, 1)
    return RunDirectory(out)


def measure_requests(reviewer):
    """Return the CPU seconds of each request by kind."""
    times = defaultdict(list)

    def get_server_time():
        return time.process_time() - time.thread_time()  # The client runs in this thread.

    def call_timed(kind, function, *arguments, **options):
        start_time = get_server_time()
        result = function(*arguments, **options)
        times[kind].append(get_server_time() - start_time)
        return result

    passage = call_timed("first passage", reviewer.open_passage)
    while len(times["14 facts"]) < DECISION_COUNT:
        for fact in passage["facts"] if passage["id"] > TRAINED_DOCUMENT_COUNT else ():
            call_timed("14 facts", reviewer.decide_fact, passage, fact)
        reviewer.save("finish" if passage["id"] > TRAINED_DOCUMENT_COUNT else "skip", passage)
        passage = call_timed("next passage", reviewer.open_passage)
    passage = reviewer.open_passage(1)
    for fact in passage["facts"]:
        call_timed("200 facts", reviewer.decide_fact, passage, fact)
    call_timed("first join", reviewer.post, "joins/next")
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--documents", type=int, default=10_000)
    reporter = Reporter(parser, __file__)
    document_count, figures = reporter.arguments.documents, {}
    with tempfile.TemporaryDirectory() as work_directory:
        app = create_app(build_run(Path(work_directory), document_count), overlap=0.1, token=None)
        with TestClient(app, base_url="http://localhost") as client:
            for kind, times in measure_requests(PassageReviewer(client, "Ada")).items():
                median, percentile = statistics.median(times), sorted(times)[len(times) * 95 // 100]
                figures[kind] = {
                    "median": f"{1000 * median:,.0f}",
                    "95th percentile": f"{1000 * percentile:,.0f}",
                }
    reporter.report(figures)


if __name__ == "__main__":
    main()
