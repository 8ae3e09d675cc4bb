"""One small real request, which finds a server's faults and parameters before any training."""

import math
from dataclasses import replace
from functools import partial
from typing import override

from al_loop.data.pair import Pair, Span
from al_loop.data.relation import Relation
from al_loop.exceptions import OracleError
from al_loop.oracle.config import OracleConfig
from al_loop.oracle.execution.executor import ConcurrentExecutor
from al_loop.oracle.tasks.jobs import PromptJob
from al_loop.oracle.tasks.parsing import parse_json
from al_loop.oracle.tasks.prompts import PromptBuilder
from al_loop.oracle.tasks.schemas import ClassificationResponse

PROBE_PURPOSE = "probe"
# The text is fixed, so that no content filter or context limit can reject it.
PROBE_PAIR = Pair("probe", "Ada Lovelace was born in London.", Span(0, 12), Span(25, 31))
_RELATIONS = (Relation(1, "born in", "The head was born in the tail."),)


class _ProbeJob(PromptJob[ClassificationResponse]):
    @override
    def count_completions_to_request(self) -> int:
        return 2  # This shows whether the server accepts `n`.


def send_probe(executor: ConcurrentExecutor, config: OracleConfig) -> None:
    """Request one vote, so that `executor.builder` adapts. Nothing is sent without a budget for it.

    Raises:
        OracleError: The server rejects the request, or returns no usable vote.
        ConfigurationError: It rejects one of the user's settings.
    """
    (prompt,) = PromptBuilder(config).build_classification_prompts([PROBE_PAIR], _RELATIONS)
    job = _ProbeJob(prompt, partial(parse_json, ClassificationResponse))
    # A cached answer would show nothing about the server's current state.
    store = replace(executor.store, cache=None, purpose=PROBE_PURPOSE)
    is_finished = bool(list(replace(executor, store=store).execute_jobs([job], lambda: math.inf)))
    if job.answers or not is_finished:
        return
    if job.abort_reason:
        cause = job.abort_reason
    else:
        text, failure = job.completions[-1]
        cause = f"{failure}: {text[:100]!r}"
    remedy = "pass a larger `max_tokens`" if config.max_tokens else "check `model` and `base_url`"
    raise OracleError(
        f"{executor.builder.model} gave no usable answer to a test request ({cause}): {remedy}."
    )
