"""Measure whether a retrain learns a split from a few sorted pairs.

    python -m benchmarks.split [--seeds 3] [--recipe NAME] [--encoder NAME]

On the model-written demo corpus, a scripted oracle treats two relations as one for two rounds. A
script then splits them through the page's API, with random pairs sorted by their gold labels, and
calls `retrain`. No other label is added.
"""

import argparse
import shutil
import tempfile
from collections import Counter
from pathlib import Path
from random import Random
from statistics import fmean

from fastapi.testclient import TestClient

import al_loop
from al_loop import Choice, Verdict
from al_loop.datasets.demo import load_demo_corpus
from al_loop.review.app import create_app
from al_loop.run_store.directory import RunDirectory
from benchmarks.results import Reporter, summarize_samples
from tests.support.review_client import Reviewer

KNOWN, POOL, _ = load_demo_corpus()
GOLD = {pair.id: pair.relations[0] for pair in POOL}
BIRTH, DEATH = HALVES = ("place of birth", "place of death")
TITLES = {BIRTH: "Births", DEATH: "Deaths"}
# The first relation keeps the id of the relation that is split.
CASES = (
    {BIRTH: 5, DEATH: 5},
    {DEATH: 5, BIRTH: 5},
    {BIRTH: 21, DEATH: 9},
    {DEATH: 21, BIRTH: 9},
)


class MergingOracle:
    """Answers with the gold relation, but calls both `HALVES` "place"."""

    def name_clusters(self, clusters, relations):
        return {
            key: Counter(map(self._choose_relation, pairs)).most_common(1)[0][0]
            for key, pairs in clusters.items()
        }

    def label(self, pairs, relations, allowance_usd):
        return (Verdict(pair.id, self._choose_relation(pair)) for pair in pairs)

    def _choose_relation(self, pair):
        return Choice(name="place" if GOLD[pair.id] in HALVES else GOLD[pair.id])


def split_relation(run_directory, counts, rng):
    """Split "place", sorting `counts[name]` random pairs to each half. Return their pair ids."""
    app = create_app(RunDirectory(run_directory), overlap=0, token=None)
    with TestClient(app, base_url="http://localhost") as client:
        reviewer = Reviewer(client, "a script")
        relation_id = reviewer.get_relation_id("place")
        pair_ids = {
            row_id: reviewer.get(f"pairs/{row_id}")["id"]
            for offset in (0, 50)
            for row_id in reviewer.get_row_ids(relation=relation_id, offset=offset)
        }
        remaining, moved = (
            {
                "name": name,
                "rows": rng.sample([r for r in pair_ids if GOLD[pair_ids[r]] == name], n),
            }
            for name, n in counts.items()
        )
        reviewer.post(f"relations/{relation_id}/split", remaining=remaining, moved=moved)
    return {pair_ids[row_id] for row_id in remaining["rows"] + moved["rows"]}


def measure_split(before, out, counts, seed):
    """Return the accuracy of the final labels of the two halves, overall and for some subsets."""
    sorted_ids = split_relation(shutil.copytree(before, out), counts, Random(seed))
    al_loop.retrain(out)
    labels = al_loop.labels(out).set_index("id")["relation"]
    is_correct = {key: labels[key] == name for key, name in GOLD.items() if name in HALVES}
    return {
        f"All {len(is_correct)}": fmean(is_correct.values()),
        "Those not sorted": fmean(is_correct[key] for key in is_correct.keys() - sorted_ids),
        **{
            TITLES[name]: fmean(is_correct[key] for key in is_correct if GOLD[key] == name)
            for name in HALVES
        },
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--recipe")
    parser.add_argument("--encoder")
    reporter = Reporter(parser, __file__)
    arguments, figures = reporter.arguments, {}
    options = {"known": KNOWN, "pool": POOL, "relations": 7}
    options |= {"recipe": arguments.recipe, "encoder": arguments.encoder}
    seeds = range(arguments.seeds)
    with tempfile.TemporaryDirectory() as directory:
        runs = [Path(directory, f"before-{seed}") for seed in seeds]
        for seed in seeds:
            al_loop.run(out=runs[seed], rounds=2, seed=seed, oracle=MergingOracle(), **options)
        for index, counts in enumerate(CASES):
            results = [
                measure_split(runs[seed], Path(directory, f"{index}-{seed}"), counts, seed)
                for seed in seeds
            ]
            remaining, moved = (f"{count} {TITLES[name].lower()}" for name, count in counts.items())
            figures[f"{remaining} stay {moved} move"] = summarize_samples(results)
    reporter.report(figures)


if __name__ == "__main__":
    main()
