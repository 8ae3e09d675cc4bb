"""Jobs, each of which holds a prompt and the completions that it has received."""

from collections.abc import Callable
from typing import Any, override

from al_loop.oracle.base import Vote
from al_loop.oracle.providers.base import Completion
from al_loop.oracle.tasks.parsing import InvalidResponseError, RelationResponseParser
from al_loop.oracle.tasks.prompts import Prompt
from al_loop.oracle.tasks.voting import count_missing_votes, get_majority_size

MAX_ATTEMPTS = 3

type AnyJob = PromptJob[Any]


class PromptJob[Answer]:
    """A prompt that needs one usable answer, within `max_completions` attempts.

    Attributes:
        completions: The completions so far, in order, each with its failure if it is unusable.
        answers: The parsed usable completions.
        abort_reason: Why no more completions can be obtained, if so. A later run may retry.
        is_transient_abort: Whether the cause of `abort_reason` is temporary, such as an outage.
        is_too_long: Whether the job was aborted because the prompt exceeds the server's context.
        received_count: The number of completions received, including discarded ones.
    """

    def __init__(
        self, prompt: Prompt, parse: Callable[[str], Answer], max_completions: int = MAX_ATTEMPTS
    ) -> None:
        self.prompt = prompt
        self.max_completions = max_completions
        self.completions: list[Completion] = []
        self.answers: list[Answer] = []
        self.abort_reason: str | None = None
        self.is_transient_abort = self.is_too_long = False
        self.received_count = 0
        self._parse = parse

    def abort_as_too_long(self) -> None:
        self.is_too_long = True
        self.abort_reason = "The prompt exceeds the model's context: give the server a longer one"

    def add_completion(self, completion: Completion, *, skip_failure: bool = False) -> None:
        """Add `completion` only if it is needed, so the result is independent of request sizes."""
        self.received_count += 1
        if not self.count_missing_completions():
            return
        if completion.failure is None:
            try:
                self.answers.append(self._parse(completion.text))
            except InvalidResponseError as error:
                completion = Completion(completion.text, str(error))
        if not (skip_failure and completion.failure):
            self.completions.append(completion)

    def count_missing_completions(self) -> int:
        """Return the minimum number of further completions that could finish the job."""
        return int(not self.answers and len(self.completions) < self.max_completions)

    def count_completions_to_request(self) -> int:
        """Return how many completions to request, if one request can return several."""
        return self.count_missing_completions()


class MajorityVoteJob(PromptJob[Vote]):
    """A prompt that is sampled until its majority vote is decided."""

    def __init__(
        self, prompt: Prompt, parser: RelationResponseParser, vote_count: int, initial_count: int
    ) -> None:
        super().__init__(prompt, parser.parse_vote, vote_count)
        self._initial_count = initial_count
        # Memoizes the number of missing votes by the number of completions.
        self._missing_counts = {0: get_majority_size(vote_count)}

    @property
    def votes(self) -> list[Vote]:
        answers = iter(self.answers)
        return [
            Vote(None, text, failure) if failure else next(answers)
            for text, failure in self.completions
        ]

    @override
    def count_missing_completions(self) -> int:
        count = len(self.completions)
        if count not in self._missing_counts:
            self._missing_counts[count] = count_missing_votes(self.votes, self.max_completions)
        return self._missing_counts[count]

    @override
    def count_completions_to_request(self) -> int:
        return self.count_missing_completions() if self.completions else self._initial_count
