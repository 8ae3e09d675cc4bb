"""The cost of a label and the accuracy of `plan`, against the loopback server's own bill.

python -m benchmarks.label_cost shortlist --data DIR [--servers gpt-4o anthropic] [--seeds 0 1 2]
python -m benchmarks.label_cost {scale,plan} --data DIR [--servers ...]

`shortlist` uses the whole FewRel split, and the other parts a subset. The simulated LLM writes the
answers, and tokens are counted as four characters each. Costs include naming and merging.
With `--record`, each server and seed is one entry of the results file.
"""

import argparse
import json
import logging
import sys
import tempfile
from collections import Counter
from itertools import count, islice, product
from pathlib import Path
from random import Random
from statistics import fmean
from typing import NamedTuple
from unittest import mock

import pytest

import al_loop
from al_loop.oracle.tasks.prompts import SHORTLIST_NOTICE
from benchmarks.corpora import add_data_option, load_fewrel
from benchmarks.results import Reporter
from tests.support.llm_server import GPT_4O, PRICES, get_message_text
from tests.support.server_profiles import PROFILES, open_profile

SERVERS = {name: (name, {}) for name in PROFILES} | {
    "gpt-4o": (
        "openai",
        {"model": GPT_4O, "prices": PRICES[GPT_4O], "rejections": {}, "reasoning_tokens": (0, 0)},
    )
}
MAX_COST_RATIOS = {"gpt-4o": 0.5, "anthropic": 0.25}
NEW_RELATION_COUNT = 16
SUBSET_POOL_SIZE = 1000
SUBSET_KNOWN_SIZE = 640


class Measurement(NamedTuple):
    plan: al_loop.Plan
    bill_usd: float
    usd_per_thousand: float
    max_prompt_tokens: int
    widening_rate: float
    test_accuracy: float
    label_accuracy: float


def measure_run(server_name, options, simulated_profile="uniform"):
    """Plan and run three rounds against a loopback server, with an empty answer cache."""
    profile, overrides = SERVERS[server_name]
    pairs, seed = options["known"] + options["pool"], options["seed"]
    server_options = {"seed": seed, "simulated_profile": simulated_profile}
    with (
        tempfile.TemporaryDirectory() as directory,
        pytest.MonkeyPatch.context() as monkeypatch,
        open_profile(profile, pairs, monkeypatch, overrides, **server_options) as (server, access),
        mock.patch("al_loop.db.answer_cache.get_cache_directory", return_value=Path(directory)),
    ):
        options = options | access | {"out": Path(directory, "run"), "budget": 1000}
        plan, status = al_loop.plan(**options), al_loop.run(**options, concurrency=4)
    # The request that checks a model's name has no messages.
    # Where a server rejects `seed`, the votes on one prompt differ by trailing spaces.
    prompts = {
        tuple(get_message_text(message).rstrip() for message in body["messages"])
        for body in server.requests
    } - {()}
    votes = [(system, json.loads(data).get("text")) for system, data in prompts]
    prompt_counts = Counter(text for _, text in votes)
    shortlisted = [text for system, text in votes if SHORTLIST_NOTICE in system]
    last = status.rounds[-1]
    return Measurement(
        plan,
        server.bill,
        1000 * server.bill / last.labels,
        max(len(system) + len(data) for system, data in prompts) // 4,
        fmean([prompt_counts[text] > 1 for text in shortlisted] or [0]),
        last.test["accuracy"],
        last.final_labels["accuracy"],
    )


def format_measurement(result):
    return {
        "USD for 1,000 labels": f"{result.usd_per_thousand:.2f}",
        "bill": f"{result.bill_usd:.4f}",
        "expected cost / bill": f"{result.plan.expected_usd / result.bill_usd:.2f}",
        "worst case / bill": f"{result.plan.worst_case_usd / result.bill_usd:.0f}",
        "longest prompt": f"{result.max_prompt_tokens:,}",
        "shortlists widened": f"{result.widening_rate:.0%}",
        "test accuracy": f"{result.test_accuracy:.3f}",
        "final labels": f"{result.label_accuracy:.3f}",
    }


def is_plan_accurate(result):
    error_usd = abs(result.plan.expected_usd - result.bill_usd)
    return error_usd <= 0.25 * result.bill_usd and result.bill_usd <= result.plan.worst_case_usd


def load_options(data_directory, seed, *, is_subset):
    options = load_fewrel(data_directory, seed) | {"seed": seed, "relations": NEW_RELATION_COUNT}
    if is_subset:
        sizes = {"known": SUBSET_KNOWN_SIZE, "pool": SUBSET_POOL_SIZE, "test": 200}
        options |= {name: Random(seed).sample(options[name], size) for name, size in sizes.items()}
    return options


def compare_with_full_list(arguments, server, seed):
    options = load_options(arguments.data, seed, is_subset=arguments.subset)
    default, full = (
        measure_run(server, options | {"shortlist": shortlist}, arguments.profile)
        for shortlist in (None, 0)
    )
    ratio = default.usd_per_thousand / full.usd_per_thousand
    figures = {
        "default": format_measurement(default) | {"cost ratio": f"{ratio:.2f}"},
        "full list": format_measurement(full),
    }
    losses = (
        full.test_accuracy - default.test_accuracy,
        full.label_accuracy - default.label_accuracy,
    )
    is_accurate = max(losses) <= 0.005
    is_cheap = ratio <= MAX_COST_RATIOS.get(server, 1)
    return figures, is_accurate and is_cheap and is_plan_accurate(default)


def write_relation_file(path, data_directory, pairs, relation_count):
    """Write the relations of `pairs`, then Wikidata's others, then numbered copies of those."""
    definitions = dict(json.loads((data_directory / "fewrel/pid2name.json").read_bytes()).values())
    names = sorted({pair.relations[0] for pair in pairs})
    entries = [{"name": name, "definition": definitions.pop(name)} for name in names]
    others = (
        {"name": f"{name} {copy}" if copy > 1 else name, "definition": definition}
        for copy in count(1)
        for name, definition in definitions.items()
    )
    entries += islice(others, relation_count - len(entries))
    path.write_text(json.dumps(entries))
    return path


def compare_schema_sizes(arguments, server, seed):
    options, results, figures = load_options(arguments.data, seed, is_subset=True), [], {}
    with tempfile.TemporaryDirectory() as directory:
        for relation_count in (80, 2000):
            path, pairs = Path(directory, "relations.json"), options["known"] + options["pool"]
            write_relation_file(path, arguments.data, pairs, relation_count)
            results.append(measure_run(server, options | {"relations": path}, arguments.profile))
            figures[f"{relation_count} relations"] = format_measurement(results[-1])
    ratio = results[1].usd_per_thousand / results[0].usd_per_thousand
    return figures, ratio <= 1.5 and results[1].max_prompt_tokens <= 4096


def compare_plan_with_bill(arguments, server, seed):
    options = load_options(arguments.data, seed, is_subset=True)
    result = measure_run(server, options, arguments.profile)
    return {"default": format_measurement(result)}, is_plan_accurate(result)


def main():
    parts = {
        "shortlist": (compare_with_full_list, list(MAX_COST_RATIOS)),
        "scale": (compare_schema_sizes, list(MAX_COST_RATIOS)),
        "plan": (compare_plan_with_bill, list(SERVERS)),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    add_data_option(parser)
    parser.add_argument("--servers", nargs="+", choices=SERVERS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--profile", choices=("uniform", "realistic"), default="uniform")
    parser.add_argument("--subset", action="store_true", help="use the subset for `shortlist` too")
    reporter = Reporter(parser, __file__)
    arguments = reporter.arguments
    logging.disable()
    measure, default_servers = parts[arguments.part]
    outcomes = []
    for server, seed in product(arguments.servers or default_servers, arguments.seeds):
        figures, is_target_met = measure(arguments, server, seed)
        reporter.report(figures, servers=[server], seeds=[seed])
        outcomes.append(is_target_met)
    if not all(outcomes):
        sys.exit("The target was missed.")


if __name__ == "__main__":
    main()
