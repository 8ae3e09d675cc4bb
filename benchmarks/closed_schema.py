"""Measure a closed schema of five FewRel relations, in a pool that has five others too.

    python -m benchmarks.closed_schema --data DIR [--seeds 0 1 2] [VARIANT...] [--record]

Each seed draws the ten relations and their pairs from FewRel's val_wiki. The oracle is the
simulated LLM. Runs are stored under --out, so the same command resumes.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from random import Random

import al_loop
from al_loop.active_learning import projection
from al_loop.data.closed_schema import GoldLabelFilter
from al_loop.data.pair import NO_RELATION
from al_loop.datasets.splits import TEST_FRACTION, split_train_test
from al_loop.metrics.scores import compute_micro_f1
from benchmarks.corpora import add_data_option, load_fewrel
from benchmarks.results import Reporter, summarize_samples

RELATION_COUNT, SCHEMA_SIZE = 10, 5
PAIR_COUNT = 900
DECIMALS = {"outputs outside the schema": 0, "other relations suggested": 0, "dollars": 2}
VARIANTS = {
    "default": {},
    "open": {"closed_schema": False},
    # The simulated LLM cannot name the other five relations, and answers "no relation".
    "unnamed": {},
    "realistic": {"simulated_profile": "realistic"},
    "known": {},
}


def draw_task(corpus, seed):
    """Return the schema's names, the other names, and the pool and test pairs of both."""
    random, pairs = Random(seed), corpus["pool"] + corpus["test"]
    names = random.sample(sorted({pair.relations[0] for pair in pairs}), RELATION_COUNT)
    candidates = sorted((p for p in pairs if p.relations[0] in names), key=lambda pair: pair.id)
    pool, test = split_train_test(random.sample(candidates, PAIR_COUNT), TEST_FRACTION, seed)
    return names[:SCHEMA_SIZE], names[SCHEMA_SIZE:], pool, test


def run_variant(corpus, variant, seed, output_directory):
    schema, others, pool, test = draw_task(corpus, seed)
    gold_filter = GoldLabelFilter(schema)
    if variant == "unnamed":
        pool = [replace(pair, relations=gold_filter.filter_labels(pair.relations)) for pair in pool]
    output_directory.mkdir(parents=True, exist_ok=True)
    schema_path = output_directory / f"schema-{seed}.json"
    schema_path.write_text(json.dumps(schema))
    result = al_loop.run(
        known=corpus["known"] if variant == "known" else None,
        pool=pool,
        test=test,
        relations=schema_path,
        oracle="simulated",
        seed=seed,
        out=output_directory / f"closed-schema-{variant}-{seed}",
        **{"closed_schema": True} | VARIANTS[variant],
    )
    lines = (result.folder / "predictions.jsonl").read_text("utf-8").splitlines()
    final_labels = [json.loads(line) for line in lines]
    predictions = {key: result.predictions(key).to_dict("records") for key in ("pool", "test")}

    def score_records(records, pairs):
        """Return the micro F1, with each relation outside the schema counted as no relation."""
        labels = [("^" * record["reversed"] + record["relation"],) for record in records]
        predicted = [gold_filter.filter_labels(label)[0] for label in labels]
        gold = [gold_filter.filter_labels(pair.relations)[0] for pair in pairs]
        return compute_micro_f1(predicted, gold)

    suggested = GoldLabelFilter(entry["name"] for entry in result.rounds[-1].suggestions or ())
    return {
        "test F1": score_records(predictions["test"], test),
        "model's F1 on the pool": score_records(predictions["pool"], pool),
        "final labels' F1": score_records(final_labels, pool),
        "outputs outside the schema": sum(
            record["relation"] not in (*schema, NO_RELATION)
            for record in final_labels + predictions["pool"] + predictions["test"]
        ),
        "other relations suggested": sum(map(suggested.is_inside, others)),
        "dollars": result.simulated_usd,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_data_option(parser)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"))
    parser.add_argument("variants", nargs="*", metavar="VARIANT", help=" ".join(VARIANTS))
    reporter = Reporter(parser, __file__)
    arguments = reporter.arguments
    projection.PROJECTED_PAIRS = 0  # The report's t-SNE plots affect no score.
    corpus, output_directory = (
        load_fewrel(arguments.data, 0),
        reporter.get_run_directory(arguments.out),
    )
    for variant in arguments.variants or ["default"]:
        samples = [run_variant(corpus, variant, seed, output_directory) for seed in arguments.seeds]
        reporter.report({"last round": summarize_samples(samples, DECIMALS)}, variants=[variant])


if __name__ == "__main__":
    main()
