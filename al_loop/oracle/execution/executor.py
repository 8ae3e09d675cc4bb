"""Executes jobs from stored responses where possible, and otherwise with concurrent requests."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import batched
from queue import SimpleQueue
from typing import Protocol

from al_loop.exceptions import BudgetExhaustedError
from al_loop.oracle.execution.admission import (
    AdaptiveConcurrencyLimiter,
    AdmissionController,
    RequestCancelledError,
)
from al_loop.oracle.execution.request_store import RequestStore
from al_loop.oracle.pricing.prices import Prices
from al_loop.oracle.providers.base import LLMProvider
from al_loop.oracle.providers.errors import LLMRequestError
from al_loop.oracle.providers.request_builder import RequestBuilder
from al_loop.oracle.tasks.jobs import AnyJob
from al_loop.oracle.tasks.prompts import Prompt

type SpendLimit = Callable[[], float]
"""Returns the maximum of the ledger's total in USD. It may decrease during execution."""
SHUTDOWN_TIMEOUT_SECONDS = 3.0
"""How long an interruption waits for the responses of in-flight requests."""
COMMIT_BATCH_SIZE = 50
"""The number of jobs in one transaction, while no paid request is sent."""


class _OutdatedRequestError(Exception):
    """The request was not sent, and must be built again."""


class RequestExecutor(Protocol):
    """Obtains the completions that jobs need."""

    def execute_jobs[Job: AnyJob](self, jobs: Sequence[Job], limit: SpendLimit) -> Generator[Job]:
        """Yield each job when it needs no more completions, or is aborted.

        Earlier jobs have priority, and jobs that the budget does not cover are not yielded. The
        prompts of `jobs` must be distinct.

        Raises:
            OracleError: No request can succeed. The finished jobs are yielded first.
        """


@dataclass(frozen=True)
class ConcurrentExecutor:
    """A `RequestExecutor` that sends each request as soon as it is admitted.

    Attributes:
        provider: The LLM, or None to only replay stored answers.
        concurrency: The number of threads. With 0, jobs run in the caller's thread and in batched
            transactions, which is only safe for a provider that costs nothing.
    """

    provider: LLMProvider | None
    builder: RequestBuilder
    prices: Prices
    store: RequestStore
    concurrency: int = 0
    timeout: float = math.inf

    def compute_reservation(self, prompt: Prompt) -> float:
        """Return the worst-case cost in USD of one completion of `prompt`."""
        request = self.builder.build_request(prompt)
        return self.store.compute_reservation(prompt, request, self.prices)

    def execute_jobs[Job: AnyJob](self, jobs: Sequence[Job], limit: SpendLimit) -> Generator[Job]:
        pending_jobs = []
        for job, _ in self._map_jobs(jobs, lambda job, rank: self.store.load_completions(job)):
            if not job.count_missing_completions():
                yield job
            elif self.provider is not None:
                pending_jobs.append(job)
            elif job.completions:
                # The missing votes failed in the original run, and failures are not cached.
                job.abort_reason = "not stored"
                yield job
        spent_usd = self.store.ledger.get_spent_usd()
        limiter = AdaptiveConcurrencyLimiter(max(1, self.concurrency), self.timeout)
        controller = AdmissionController(limiter, lambda: limit() - spent_usd)
        if self.concurrency:
            finished_jobs = self._run_workers(pending_jobs, controller)
        else:
            results = self._map_jobs(pending_jobs, partial(self._run_job, controller))
            finished_jobs = (job for job, is_finished in results if is_finished)
        aborted_jobs = []
        with closing(finished_jobs):
            for job in finished_jobs:
                if job.abort_reason:
                    aborted_jobs.append(job)
                else:
                    yield job
        if controller.error:
            raise controller.error
        # The endpoint has not failed, so these failures concern only their own jobs.
        yield from aborted_jobs

    def _map_jobs[Job: AnyJob](
        self, jobs: Sequence[Job], function: Callable[[Job, int], object]
    ) -> Iterator[tuple[Job, object]]:
        """Yield each job with `function(job, rank)`, committing every `COMMIT_BATCH_SIZE` jobs."""
        for batch in batched(enumerate(jobs), COMMIT_BATCH_SIZE, strict=False):
            with self.store.ledger.transaction():
                results = [(job, function(job, rank)) for rank, job in batch]
            yield from results

    def _run_workers[Job: AnyJob](
        self, jobs: Sequence[Job], controller: AdmissionController
    ) -> Generator[Job]:
        queue = deque(enumerate(jobs))
        results: SimpleQueue[Job | None] = SimpleQueue()

        def process_queue() -> None:
            while True:
                try:
                    rank, job = queue.popleft()
                except IndexError:
                    return results.put(None)
                if self._run_job(controller, job, rank):
                    results.put(job)

        # Daemon threads, so that Ctrl-C never waits for a request timeout.
        worker_count = min(self.concurrency, len(jobs))
        workers = [threading.Thread(target=process_queue, daemon=True) for _ in range(worker_count)]
        try:
            for worker in workers:
                worker.start()
            for _ in workers:
                yield from iter(results.get, None)
        finally:
            queue.clear()
            controller.stop_admission()
            deadline = time.monotonic() + SHUTDOWN_TIMEOUT_SECONDS
            for worker in filter(threading.Thread.is_alive, workers):
                worker.join(max(0.0, deadline - time.monotonic()))

    def _run_job(self, controller: AdmissionController, job: AnyJob, rank: int) -> bool:
        """Request completions for `job`, and return whether it finished or was aborted."""
        try:
            while job.count_missing_completions():
                if self.builder.context.has_rejected(job.prompt):
                    job.abort_as_too_long()
                    break
                controller.call_with_retries(self._send_request, controller, job, rank)
            self.store.cache_completions(job)
            # A limit that no prompt fits is not stored, so that a longer context takes effect.
            if job.answers and self.concurrency and self.builder.context.max_tokens:
                self.store.write_context_limit(self.builder.context.max_tokens)
        except LLMRequestError as error:
            if not error.sent or error.status == 429:
                controller.stop_admission(error.to_retries_exhausted_error())
            job.abort_reason, job.is_transient_abort = str(error), error.is_transient
        except BudgetExhaustedError, RequestCancelledError:
            return False
        except Exception as error:  # It is raised again in the caller's thread.
            controller.stop_admission(error)
            return False
        return True

    def _send_request(self, controller: AdmissionController, job: AnyJob, rank: int) -> None:
        assert self.provider is not None
        prompt, completion_count = job.prompt, job.count_completions_to_request()
        build_request = partial(
            self.builder.build_request, prompt, completion_count, job.received_count
        )
        request = build_request()
        worst_case_usd = self.store.compute_reservation(prompt, request, self.prices)

        def reserve_request() -> int:
            # The builder can adapt to other responses while this request waits for its permit.
            if self.builder.context.has_rejected(prompt) or build_request() != request:
                raise _OutdatedRequestError
            return self.store.reserve_request(prompt, request, worst_case_usd)

        try:
            permit = controller.acquire_permit(rank, worst_case_usd, reserve_request)
        except _OutdatedRequestError:
            return
        is_retried = False
        try:
            response = self.provider.complete(request)
        except LLMRequestError as error:
            cost_usd = self.store.record_failure(permit.request_id, error)
            is_adapted = self.builder.adapt_to_error(prompt, request, error)
            controller.release_permit(permit, cost_usd, error, is_adapted=is_adapted)
            if is_adapted:
                return
            if error.response is None:
                raise
            response = error.response
        else:
            is_truncated = self.builder.is_prompt_truncated(prompt, response)
            cost_usd = self.store.record_response(
                permit.request_id, prompt, response, self.prices, is_prompt_truncated=is_truncated
            )
            if is_truncated:
                self.builder.context.record_overflow(prompt, response.input_tokens)
                controller.release_permit(permit, cost_usd, is_adapted=True)
                return
            is_retried = self.builder.adapt_to_response(prompt, request, response)
            # An empty response loses only this vote, but consecutive ones indicate an outage.
            is_empty = response.completions[0].failure == "error"
            failure = LLMRequestError(response.error or "", 200) if is_empty else None
            controller.release_permit(permit, cost_usd, failure, is_adapted=is_retried)
        for completion in response.completions:
            job.add_completion(completion, skip_failure=is_retried)
