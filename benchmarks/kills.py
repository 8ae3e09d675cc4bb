"""Kill a run at random points, and check that nothing stored is lost or paid for twice.

    python -m benchmarks.kills

The run is the demo corpus with a tiny random encoder, labelled through the real client by a
loopback server that injects faults and records its own charges.
"""

import argparse
import json
import multiprocessing
import os
import sqlite3
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from random import Random

import al_loop
from al_loop.datasets.demo import load_demo_corpus
from al_loop.oracle.probe import PROBE_PURPOSE
from benchmarks.results import Reporter
from tests.support.llm_server import CHOICE_FAULTS, GPT_4O, UNKNOWN_CLASS, LLMServer
from tests.support.tiny_encoder import save_tiny_encoder

BUDGET_USD = 20
FAULTS = dict.fromkeys(("rate_limit", "dropped", "server_error", *CHOICE_FAULTS), 0.02)
PRELOADED_MODULES = [
    "al_loop.api.running",
    "al_loop.model.document.classifier",
    "al_loop.model.uorex.classifier",
    "al_loop.oracle.factory",
    "al_loop.oracle.providers.openai.batch",
    "al_loop.reporting.run_report",
    "openai.resources",
    "sklearn.manifold",
    "sqlalchemy.dialects.postgresql",
    "sqlalchemy.dialects.sqlite",
    "transformers.models.bert.modeling_bert",
    "transformers.models.auto.modeling_auto",
    "transformers.models.auto.tokenization_auto",
    "alembic.command",
    "torch._dynamo",
]


def start_run(cache: str, options: dict) -> None:
    os.environ["AL_LOOP_CACHE"] = cache
    al_loop.run(**options)


def fetch_rows(directory: Path, sql: str) -> list[tuple]:
    """Execute `sql` on the run's database. Return no rows if its tables do not exist yet."""
    if not (directory / "oracle.db").exists():
        return []
    with closing(sqlite3.connect(directory / "oracle.db")) as connection:
        ready = connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'labels'").fetchall()
        return connection.execute(sql).fetchall() if ready else []


def get_stage(directory: Path) -> str:
    """Return the stage that the run has reached, from its database."""
    last = fetch_rows(
        directory, "SELECT number, offer, summary FROM rounds ORDER BY number DESC LIMIT 1"
    )
    if not last:
        return "setting up or training round 0"
    round_number, candidates, summary = last[0]
    if summary:
        return "loading or selecting"
    if candidates is None:
        return "naming"
    waiting = fetch_rows(
        directory, f"SELECT 1 FROM questions WHERE round = {round_number} AND outcome IS NULL"
    )
    return "labelling" if waiting else "retraining"


def count_missing_answers(directory: Path) -> dict:
    """Return how many more answers each prompt with a stored, usable answer may need."""
    stored = defaultdict(Counter)
    query = "SELECT purpose, preamble, last_message, reply FROM oracle_requests WHERE reply != ''"
    for purpose, preamble, message, reply in fetch_rows(directory, query):
        prompt = (json.loads(preamble)["messages"][0]["content"], json.loads(message)["content"])
        for choice in json.loads(reply).get("choices") or []:
            with suppress(TypeError, ValueError):
                answer = json.loads(choice["message"]["content"])
                if choice["finish_reason"] == "stop" and answer.get("relation") != UNKNOWN_CLASS:
                    stored[purpose, prompt][choice["message"]["content"]] += 1
    return {
        prompt: min(3 - max(votes.values()), 5 - votes.total()) * (purpose == "classification")
        for (purpose, prompt), votes in stored.items()
        if purpose != PROBE_PURPOSE  # Each start before round 0 ends tests the server again.
    }


def count_repeated_requests(requests: list[dict], missing: dict) -> int:
    """Count the prompts whose first request asks for more answers than were missing."""
    first = {}
    for body in requests:
        first.setdefault(tuple(m["content"] for m in body["messages"]), body.get("n", 1))
    return sum(count > missing.get(prompt, count) for prompt, count in first.items())


def measure_kill_recovery(
    work_directory: Path, encoder: str, *, kills: int, rounds: int, seed: int = 0
) -> dict:
    """Kill one run `kills` times, let it finish, and count lost labels and repeated requests."""
    # Children are forked from a process that has only imported, so kills land in the run's work.
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(PRELOADED_MODULES)
    known, pool, _ = load_demo_corpus()
    random, directory = Random(seed), work_directory / "run"
    stages, seen_labels, repeat_count = Counter(), set(), 0

    with LLMServer(known + pool, latency=0.05, faults=FAULTS, seed=seed) as server:
        options = {
            "out": directory,
            "encoder": encoder,
            "epochs": 3,
            "round_epochs": 1,
            "relations": 8,
            "oracle": "openai",
            "base_url": server.url,
            "model": GPT_4O,
            "concurrency": 4,
            "budget": BUDGET_USD,
            "input_price": 2.5,
            "output_price": 10,
            "rounds": rounds,
            "query_fraction": 0.08,
        }

        def launch_process():
            # Use a new answer cache, so that only the run's database can prevent a repeat.
            cache = tempfile.mkdtemp(dir=work_directory)
            process = processes.Process(target=start_run, args=(cache, options))
            process.start()
            return process

        for attempt in range(kills + 1):
            request_count, missing = len(server.requests), count_missing_answers(directory)
            process = launch_process()
            if attempt < kills:
                wait_until_kill_point(process, directory, server, random)
                process.kill()
            process.join()
            if process.exitcode > 0:
                raise RuntimeError("The run failed by itself.")
            if process.exitcode:
                stages[get_stage(directory)] += 1
            time.sleep(0.1)  # The last requests of the dead process reach the server.
            repeat_count += count_repeated_requests(server.requests[request_count:], missing)
            seen_labels.update(fetch_rows(directory, "SELECT * FROM labels"))

    result = al_loop.status(directory)
    return {
        "kills": stages.total(),
        "killed while": dict(stages),
        "state": result.state,
        "integrity": fetch_rows(directory, "PRAGMA integrity_check")[0][0],
        "labels": result.labels,
        "labels lost or changed": len(
            seen_labels - set(fetch_rows(directory, "SELECT * FROM labels"))
        ),
        "stored answers requested again": repeat_count,
        "server's bill": server.bill,
        "ledger": result.spent_usd,
    }


def wait_until_kill_point(process, directory: Path, server: LLMServer, random: Random) -> None:
    """Wait for a random step and then a random time, so that kills cover every stage."""
    requests = len(server.requests) + random.randint(1, 25)
    conditions = [lambda: len(server.requests) >= requests] * 2
    conditions += [lambda: get_stage(directory) == "retraining"]
    is_reached = random.choice(conditions)
    if not (directory / "oracle.db").exists():
        is_reached = partial(fetch_rows, directory, "SELECT 1 FROM pairs LIMIT 1")
    elif not server.requests:
        is_reached = partial(len, server.requests)
    while process.is_alive() and not is_reached():
        time.sleep(0.02)
    time.sleep(random.expovariate(8))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    reporter = Reporter(parser, __file__)
    arguments = reporter.arguments
    os.environ.pop("OPENAI_API_KEY", None)
    with tempfile.TemporaryDirectory() as work_directory:
        encoder = save_tiny_encoder(Path(work_directory, "encoder"))
        result = measure_kill_recovery(
            Path(work_directory), encoder, kills=arguments.kills, rounds=12, seed=arguments.seed
        )
    reporter.report({"all": result})


if __name__ == "__main__":
    main()
