"""Votes whose answer is a set of items, each of which needs its own majority."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable
from typing import Protocol, override

from al_loop.oracle.documents import Failure
from al_loop.oracle.tasks.jobs import AnyJob, PromptJob
from al_loop.oracle.tasks.prompts import Prompt
from al_loop.oracle.tasks.voting import get_majority_size


class SetVote(Protocol):
    @property
    def items(self) -> Collection[Hashable]:
        """The distinct items that this vote gives."""


class SetVoteJob[Answer: SetVote](PromptJob[Answer]):
    """A prompt that is sampled until no further vote can change which items have a majority."""

    def __init__(
        self, prompt: Prompt, parse: Callable[[str], Answer], vote_count: int, initial_count: int
    ) -> None:
        super().__init__(prompt, parse, vote_count)
        self.majority_size = get_majority_size(vote_count)
        self._initial_count = initial_count

    @override
    def count_missing_completions(self) -> int:
        remaining_count = self.max_completions - len(self.completions)
        counts = Counter(item for answer in self.answers for item in answer.items)
        # 0 stands for the items that no vote has given. The usable votes need a majority too.
        shortfalls = {self.majority_size - count for count in (0, *counts.values())}
        missing_counts = [
            min(shortfall, remaining_count - shortfall + 1)
            for shortfall in shortfalls
            if 0 < shortfall <= remaining_count
        ]
        missing_usable_count = self.majority_size - len(self.answers)
        if missing_usable_count > remaining_count:
            return 0
        return max(0, missing_usable_count, *missing_counts)

    @override
    def count_completions_to_request(self) -> int:
        return self.count_missing_completions() if self.completions else self._initial_count


def find_failure(job: AnyJob, required_count: int = 1) -> Failure | None:
    """Return why the finished `job` was aborted, or has fewer than `required_count` answers."""
    if job.abort_reason and (job.is_transient_abort or len(job.answers) < required_count):
        return Failure("unavailable" if job.is_transient_abort else "no reply", job.abort_reason)
    if len(job.answers) >= required_count:
        return None
    failures = [Failure(kind, text) for text, kind in job.completions if kind]
    return max(failures, key=lambda failure: failure.is_transient)
