"""Seeded fault schedules, for the tests and the benchmark."""

from contextlib import ExitStack, suppress
from random import Random
from typing import NamedTuple

import pytest

from al_loop.exceptions import UserError
from tests.support.llm_server import FATAL, FAULTS, GPT_4O, LUNA, PRICES, LLMServer
from tests.support.oracle_factories import (
    RELATIONS,
    make_pairs,
    open_ledger,
    open_server_oracle,
    strip_labels,
)
from tests.support.server_profiles import PROFILES, open_profile


class ScheduleResult(NamedTuple):
    budget_usd: float
    ledger_usd: float
    bill_usd: float
    verdict_count: int
    fault_count: int


def run_schedule(seed, directory, profile=None):
    """Name clusters and label pairs under random faults and settings, twice with one ledger.

    With `profile`, the server has the behaviour and the model of that key of `PROFILES`.
    """
    random = Random(seed)
    model = random.choice([GPT_4O, GPT_4O, LUNA])
    budget = random.uniform(0.02, 0.3)
    budget *= (PROFILES[profile].prices if profile else PRICES[model])[2] / PRICES[GPT_4O][2]
    # Unique texts, because a later schedule may reuse the port and therefore the cache.
    pairs = make_pairs(60, first_index=60 * seed)
    settings = {
        "model": model,
        "repair": random.random() < 0.7,
        "batch": random.random() < 0.25,
        "concurrency": random.choice([1, 8, 64]),
    }
    options = {
        "seed": seed,
        "latency": 0.002,
        "faults": {fault: random.uniform(0, 0.04) for fault in FAULTS},
    }
    n = random.choice(["accepted", "ignored", "refused"])
    if random.random() < 0.2:
        options["fatal"] = random.choice(list(FATAL)), random.randrange(40)
    labelled_ids = set()
    with ExitStack() as stack:
        if profile:
            context = open_profile(profile, pairs, pytest.MonkeyPatch(), **options)
            server, profile_settings = stack.enter_context(context)
            settings |= profile_settings | {"batch": settings["batch"] and profile == "openai"}
        else:
            server = stack.enter_context(LLMServer(pairs, n=n, **options))
        server.batch_fraction = random.choice([1.0, 0.6])
        settings["timeout"] = 30 if settings["batch"] else 0.3
        server.hang = 0.5
        for _ in range(2):
            with open_ledger(directory / f"{seed}.db", budget) as ledger:
                oracle = open_server_oracle(server, ledger, **settings)
                with suppress(UserError):
                    oracle.name_clusters(
                        {1: strip_labels(pairs[:10]), 2: strip_labels(pairs[10:20])}, []
                    )
                    # The allowance exceeds the budget, so that only the budget limits spending.
                    for verdict in oracle.label(strip_labels(pairs), RELATIONS[:6], 2 * budget):
                        labelled_ids.add(verdict.pair_id)
                spent_usd = ledger.get_spent_usd()
            server.fatal = None
    return ScheduleResult(
        budget, spent_usd, server.bill, len(labelled_ids), server.injected.total()
    )
