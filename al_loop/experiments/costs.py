"""Computes what each trial would have cost as a separate run.

A trial pays nothing for an answer that another trial has cached. If those answers counted as free,
the variant that ran last would appear to be the cheapest.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from random import Random
from statistics import fmean

from al_loop.api.planning import PRICED_PAIRS
from al_loop.db.repositories.prompt_usage import PromptUsage, read_prompt_usage
from al_loop.experiments.trials import Trial
from al_loop.oracle.pricing.estimator import CostEstimator
from al_loop.oracle.pricing.prices import Usage
from al_loop.run_store.directory import RunDirectory
from al_loop.run_store.manifest import read_manifest

_LABELLING_PURPOSE = "classification"


@dataclass(frozen=True)
class StandaloneCosts:
    """The cost of a trial as a separate run, in USD.

    Attributes:
        cumulative_usd: The running total at the end of each completed round.
        whole_pool_usd: The cost of labelling the whole pool, at this trial's mean cost per query.
    """

    cumulative_usd: list[float]
    whole_pool_usd: float | None


def compute_standalone_costs(trials: Sequence[Trial]) -> dict[Path, StandaloneCosts]:
    """Return the costs of `trials` by directory. Every trial must have completed round 0."""
    usage_by_trial = {trial.directory: _read_trial_usage(trial) for trial in trials}
    paid_usages = defaultdict(list)
    for usage_by_key in usage_by_trial.values():
        for key, usage in usage_by_key.items():
            if usage.response_count and not usage.cached_vote_count:
                paid_usages[key].append(usage)

    costs = {}
    for trial in trials:
        round_count, usage_by_key = len(trial.read_rounds()), usage_by_trial[trial.directory]
        pricer, round_usd, query_costs = None, defaultdict[int, float](float), []
        for key, usage in usage_by_key.items():
            usd = usage.usd
            if usage.cached_vote_count:
                pricer = pricer or _CachedAnswerPricer(trial)
                usd = pricer.estimate_usd(usage, paid_usages[key])
            round_usd[usage.round_number] += usd
            if usage.purpose == _LABELLING_PURPOSE and usage.round_number < round_count:
                query_costs.append(usd)
        totals = list(accumulate(round_usd[round_number] for round_number in range(round_count)))
        unqueried_count = trial.inputs.distinct_pool_size - len(query_costs)
        costs[trial.directory] = StandaloneCosts(
            totals, totals[-1] + unqueried_count * fmean(query_costs) if query_costs else None
        )
    return costs


class _CachedAnswerPricer:
    """Estimates what a trial would have paid for the answers that it read from the cache."""

    def __init__(self, trial: Trial) -> None:
        config, pool = trial.settings.oracle, trial.inputs.pool
        model = read_manifest(RunDirectory(trial.directory))["oracle.model"]
        sample = [p.strip_labels() for p in Random(0).sample(pool, min(PRICED_PAIRS, len(pool)))]
        estimator = CostEstimator(replace(config, model=model), sample)
        existing = trial.inputs.starting_relations
        cluster_count = len(trial.read_rounds()[0].relations)
        candidates = estimator.list_candidates(cluster_count, existing)
        self._prices = estimator.prices.apply_batch_discount() if config.batch else estimator.prices
        self._initial_vote_count = estimator.build_first_request(
            sample[0], candidates
        ).completion_count
        self._label_usd = estimator.estimate_label_cost(candidates).expected_usd
        # Naming sends one request per cluster, one to refine names and one to extend definitions.
        naming_usd = estimator.estimate_naming_cost(cluster_count, existing).expected_usd
        self._naming_request_usd = naming_usd / (cluster_count + 2)

    def estimate_usd(self, usage: PromptUsage, paid_usages: Sequence[PromptUsage]) -> float:
        """Price `usage` from what other trials paid for its prompt, or else as `plan` would."""
        if not paid_usages:
            is_labelling = usage.purpose == _LABELLING_PURPOSE
            return self._label_usd if is_labelling else self._naming_request_usd
        paid = min(paid_usages, key=lambda other: abs(other.vote_count - usage.vote_count))
        if paid.vote_count == usage.vote_count:
            return paid.usd
        output_usd = self._prices.compute_cost(Usage(0, paid.output_tokens))
        request_count = 1 + max(0, usage.vote_count - self._initial_vote_count)
        input_usd = request_count * (paid.usd - output_usd) / paid.response_count
        return input_usd + usage.vote_count * output_usd / paid.vote_count


def _read_trial_usage(trial: Trial) -> dict[str, PromptUsage]:
    with RunDirectory(trial.directory).read_database() as connection:
        return read_prompt_usage(connection)
