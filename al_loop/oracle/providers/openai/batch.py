"""Executes jobs through the Batch API, at half price, in a few consecutive batches.

Each submission step is stored in the ledger before the next one starts, so a restart finds the
pending batch and never submits it again. A request's `custom_id` is its id in the ledger.
"""

import logging
import time
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress

from al_loop.exceptions import BudgetExhaustedError, OracleError, UserError
from al_loop.oracle.execution.executor import SpendLimit
from al_loop.oracle.execution.request_store import RequestStore
from al_loop.oracle.pricing.prices import Prices
from al_loop.oracle.providers import errors
from al_loop.oracle.providers.base import CompletionRequest
from al_loop.oracle.providers.context_window import estimate_input_tokens
from al_loop.oracle.providers.openai.batch_queue import QueuedTokenLimit, is_queue_full
from al_loop.oracle.providers.openai.batch_results import (
    BatchNotFoundError,
    call_with_retries,
    download_results,
    parse_result,
    require_field,
)
from al_loop.oracle.providers.openai.client import CHAT_PATH, OpenAIClient
from al_loop.oracle.providers.openai.responses import ChatRequestError
from al_loop.oracle.providers.request_builder import RequestBuilder
from al_loop.oracle.tasks.jobs import AnyJob
from al_loop.oracle.tasks.prompts import dump_compact_json
from al_loop.oracle.tasks.schemas import Json

MAX_REQUESTS = 50_000
MAX_BYTES = 190_000_000
MAX_POLL_INTERVAL_SECONDS = 60
MAX_FAILED_BATCHES = 3
"""The limit on the batches in which one prompt fails, and on consecutive batches that all fail."""
MAX_BUDGET_LIMITED_BATCHES = 5
"""Each batch that the budget truncates releases less for the next, and each can take a day."""
_TERMINAL_STATUSES = ("completed", "failed", "expired", "cancelled")

type _Submission = dict[str, tuple[AnyJob, CompletionRequest]]
"""The job and the request for each `custom_id` of a batch."""

logger = logging.getLogger(__name__)


class BatchExecutor:
    """A `RequestExecutor` whose batches each request the completions that are still missing."""

    def __init__(
        self, client: OpenAIClient, builder: RequestBuilder, prices: Prices, store: RequestStore
    ) -> None:
        self._client = client
        self._builder = builder
        self._prices = prices.apply_batch_discount()
        self._store = store
        self._ledger = store.ledger
        self._queue_limit = QueuedTokenLimit(store.ledger, store.model)
        # Another model could not use the answers, and would settle them at the wrong price.
        self._state_key = f"batch under way for {store.model}"

    def check_batch_api(self) -> None:
        """Raise `OracleError` if the endpoint has no Batch API."""
        call_with_retries(lambda: self._client.get_json("/batches?limit=1"))

    def collect_pending_batch(self) -> None:
        """Store the results of a submitted batch. If it is not found, its reservation remains."""
        with suppress(BatchNotFoundError):
            self._collect_batch({})

    def execute_jobs[Job: AnyJob](self, jobs: Sequence[Job], limit: SpendLimit) -> Generator[Job]:
        for job in jobs:
            self._store.load_completions(job)
        submission: _Submission = {}
        failure_counts: Counter[AnyJob] = Counter()
        budget_limited_count = failed_batch_count = 0
        while True:
            failures, retried_jobs = self._collect_batch(submission)
            error = self._handle_batch_failures(failures, submission, failure_counts)
            has_failed = submission and len(failures) == len(submission)
            failed_batch_count = failed_batch_count + 1 if has_failed else 0
            if failed_batch_count == MAX_FAILED_BATCHES:
                error = error or OracleError(
                    f"{MAX_FAILED_BATCHES} consecutive batches failed "
                    f"({next(iter(failures.values()))}): run again later, or without `batch`."
                )
            pending_jobs = []
            for job in jobs:
                for completion in self._store.get_new_completions(job):
                    job.add_completion(completion, skip_failure=job in retried_jobs)
                if job.count_missing_completions() and self._builder.context.has_rejected(
                    job.prompt
                ):
                    job.abort_as_too_long()
                self._store.cache_completions(job)
                if not job.count_missing_completions() or (job.abort_reason and not error):
                    yield job
                else:
                    pending_jobs.append(job)
            if error:
                raise error
            jobs = pending_jobs
            if budget_limited_count >= MAX_BUDGET_LIMITED_BATCHES:
                pending_jobs = [job for job in pending_jobs if job.completions]
            submission, is_budget_limited = self._submit_batch(pending_jobs, limit)
            budget_limited_count += is_budget_limited
            if not submission:
                return

    def _handle_batch_failures(
        self,
        failures: dict[str, ChatRequestError],
        submission: _Submission,
        failure_counts: Counter[AnyJob],
    ) -> OracleError | None:
        """Abort the jobs that keep failing, and return any fatal error."""
        failures_by_job = {}
        for custom_id, failure in failures.items():
            if error := failure.to_fatal_error():
                return error
            if custom_id in submission and failure.sent:
                failures_by_job[submission[custom_id][0]] = failure
        for job, failure in failures_by_job.items():
            failure_counts[job] += 1
            if failure_counts[job] == MAX_FAILED_BATCHES:
                job.abort_reason, job.is_transient_abort = str(failure), failure.is_transient
        return None

    def _submit_batch(self, jobs: Sequence[AnyJob], limit: SpendLimit) -> tuple[_Submission, bool]:
        """Submit a batch. Return its requests, and whether the budget truncated it."""
        submission: _Submission = {}
        lines: list[bytes] = []
        remaining_usd = limit() - self._ledger.get_spent_usd()
        byte_count, token_count, is_budget_limited = 0, 0, False

        def save_state(**ids: str) -> None:
            self._ledger.set_state(self._state_key, {"lines": list(submission), **ids})

        try:
            for job, request in self._build_requests(jobs):
                worst_case_usd = self._store.compute_reservation(job.prompt, request, self._prices)
                byte_count += len(dump_compact_json(request.body).encode()) + 100
                token_count += estimate_input_tokens(job.prompt)
                is_over_limit = lines and token_count > self._queue_limit.max_tokens
                if len(lines) == MAX_REQUESTS or byte_count > MAX_BYTES or is_over_limit:
                    break
                remaining_usd -= worst_case_usd
                if remaining_usd < 0 < worst_case_usd:
                    raise BudgetExhaustedError
                custom_id = str(self._store.reserve_request(job.prompt, request, worst_case_usd))
                submission[custom_id] = job, request
                line = {"custom_id": custom_id, "method": "POST", "url": f"/v1{CHAT_PATH}"}
                lines.append(dump_compact_json(line | {"body": request.body}).encode())
                if len(lines) % 64 == 0:  # After a kill, these reservations can be released.
                    save_state()
        except BudgetExhaustedError:
            is_budget_limited = True
        finally:
            if submission:
                save_state()
        if submission:
            try:
                file_id = call_with_retries(lambda: self._client.upload_batch(b"\n".join(lines)))
                save_state(file=file_id)
                batch_id = call_with_retries(
                    lambda: self._find_batch(file_id) or self._create_batch(file_id)
                )
            except ChatRequestError as error:  # Azure checks the queue when a batch is created.
                self._recover_pending_batch()
                self._record_full_queue(error, submission)
                return self._submit_batch(jobs, limit)
            except UserError:
                with suppress(UserError):
                    self._recover_pending_batch()
                raise
            save_state(file=file_id, batch=batch_id)
        return submission, is_budget_limited

    def _build_requests(self, jobs: Sequence[AnyJob]) -> Iterator[tuple[AnyJob, CompletionRequest]]:
        for job in jobs:
            count = job.count_completions_to_request()
            request = self._builder.build_request(job.prompt, count, job.received_count)
            yield job, request
            for index in range(1, job.count_missing_completions() // request.completion_count):
                first_vote = job.received_count + index * request.completion_count
                yield job, self._builder.build_request(job.prompt, count, first_vote)

    def _record_full_queue(self, error: ChatRequestError, submission: _Submission) -> None:
        token_count = sum(estimate_input_tokens(job.prompt) for job, _ in submission.values())
        self._queue_limit.record_rejection(error, token_count, len(submission))

    def _create_batch(self, file_id: str) -> str:
        body = {"endpoint": f"/v1{CHAT_PATH}", "completion_window": "24h", "input_file_id": file_id}
        return str(require_field(self._client.post_json("/batches", body), "id"))

    def _find_batch(self, file_id: str) -> str | None:
        """Return the id of the batch for `file_id`, whose creation response may have been lost."""
        cursor = ""
        while True:
            page = self._client.get_json(f"/batches?limit=100{cursor}")
            for batch in require_field(page, "data"):
                if batch["input_file_id"] == file_id:
                    return str(batch["id"])
            if not page.get("has_more"):
                return None
            cursor = f"&after={page['data'][-1]['id']}"

    def _recover_pending_batch(self) -> Json | None:
        """Return the stored state if its batch was created. Otherwise release its reservations."""
        state: Json | None = self._ledger.get_state(self._state_key)
        if state is None:
            return None
        if "file" in state and "batch" not in state:
            with suppress(BatchNotFoundError):
                state["batch"] = call_with_retries(lambda: self._find_batch(state["file"]))
        if state.get("batch"):
            return state
        for custom_id in state["lines"]:
            self._ledger.settle_request(int(custom_id), cost_usd=0.0, error="never sent")
        self._ledger.set_state(self._state_key, None)
        return None

    def _collect_batch(
        self, submission: _Submission
    ) -> tuple[dict[str, ChatRequestError], set[AnyJob]]:
        """Wait for the pending batch, store its responses, and adapt later batches to them.

        Returns:
            The failures that no adaptation avoids, by custom id, and the jobs whose failed
            completions do not count, because their token limit has been raised.
        """
        state = self._recover_pending_batch()
        if state is None:
            return {}, set()
        batch = self._wait_for_batch(state["batch"], len(state["lines"]))
        results = download_results(self._client, batch)
        # A batch that failed validation ran nothing. Any other missing request may have run.
        reasons = (batch.get("errors") or {}).get("data") or ["The batch returned no result"]
        missing_error = ChatRequestError(reasons[0], sent=batch["status"] != "failed")
        failures, retried_jobs = {}, set()
        for custom_id in state["lines"]:
            outcome = parse_result(results[custom_id]) if custom_id in results else missing_error
            job, request = submission.get(custom_id, (None, None))
            if isinstance(outcome, ChatRequestError):
                self._store.record_failure(int(custom_id), outcome)
                if outcome.response is None and not is_queue_full(missing_error):
                    failures[custom_id] = outcome
            else:
                prompt = job.prompt if job else None
                self._store.record_response(int(custom_id), prompt, outcome, self._prices)
                if (
                    job
                    and request
                    and self._builder.adapt_to_response(job.prompt, request, outcome)
                ):
                    retried_jobs.add(job)
        self._ledger.set_state(self._state_key, None)
        if is_queue_full(missing_error):
            self._record_full_queue(missing_error, submission)
        for custom_id in failures.keys() & submission.keys():
            job, request = submission[custom_id]
            if self._builder.adapt_to_error(job.prompt, request, failures[custom_id]):
                del failures[custom_id]
        if batch["status"] == "cancelled":
            raise OracleError(
                f"Batch {batch['id']} was cancelled, and its finished requests are stored: run the "
                "same command again to submit the rest."
            )
        return failures, retried_jobs

    def _wait_for_batch(self, batch_id: str, request_count: int) -> Json:
        logger.warning(f"Waiting for batch {batch_id} of {request_count} requests; Ctrl-C is safe.")

        def fetch_batch() -> Json:
            batch = self._client.get_json(f"/batches/{batch_id}")
            require_field(batch, "status")
            return batch

        interval = errors.INITIAL_BACKOFF_SECONDS
        while (batch := call_with_retries(fetch_batch))["status"] not in _TERMINAL_STATUSES:
            time.sleep(interval)
            interval = min(2 * interval, MAX_POLL_INTERVAL_SECONDS)
        return batch
