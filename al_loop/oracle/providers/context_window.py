"""Learns the length of a server's context from its errors and its reported token counts."""

import re
import threading
from dataclasses import dataclass, field
from math import inf

from al_loop.oracle.pricing.prices import estimate_token_count
from al_loop.oracle.tasks.prompts import Prompt

SAFETY_FACTOR = 0.9
"""The fraction of a limit that prompts may use, because their token counts are estimates."""
MIN_CONTEXT_TOKENS = 256
"""A smaller reported count is a server's way of counting, such as omitting its cached prefix."""
_CONTEXT_STEP = 1024
_CONTEXT_STEP_TOLERANCE = 4
# Tokenizers split text into these pieces first, and then yield at least one token for each.
_PIECE = re.compile(r"[^\w\s]?\w+|[^\w\s]+")


def estimate_input_tokens(prompt: Prompt) -> int:
    return estimate_token_count(prompt.system.byte_count + len(prompt.data.encode()))


def estimate_total_tokens(prompt: Prompt) -> int:
    """Estimate the context that `prompt` and one completion without reasoning occupy."""
    return estimate_input_tokens(prompt) + prompt.max_tokens


@dataclass
class ContextWindow:
    """What is known about the server's context. It is thread-safe.

    Attributes:
        max_tokens: The limit on `estimate_total_tokens`, or None until a prompt is too long.
    """

    max_tokens: int | None = None
    _min_rejected_tokens: float = inf
    _lengths_by_reported_tokens: dict[int, int] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def fits_prompt(self, prompt: Prompt) -> bool:
        """Return whether `prompt` is within the limit that is known so far."""
        return self.max_tokens is None or estimate_total_tokens(prompt) <= self.max_tokens

    def has_rejected(self, prompt: Prompt) -> bool:
        """Return whether a prompt no longer than `prompt` has overflowed in this process."""
        return estimate_total_tokens(prompt) >= self._min_rejected_tokens

    def record_limit(self, context_tokens: float) -> None:
        limit = int(SAFETY_FACTOR * context_tokens)
        with self._lock:
            self.max_tokens = min(self.max_tokens or limit, limit)

    def record_overflow(self, prompt: Prompt, stated_tokens: int | None) -> None:
        """Lower `max_tokens` below the size of `prompt`, and to `stated_tokens` if it is known."""
        size = estimate_total_tokens(prompt)
        self.record_limit(min(size, stated_tokens or 0.75 * size))
        with self._lock:
            self._min_rejected_tokens = min(self._min_rejected_tokens, size)

    def is_truncated(self, prompt: Prompt, reported_tokens: int) -> bool:
        """Return whether `reported_tokens` shows that the server read only part of `prompt`."""
        if reported_tokens < MIN_CONTEXT_TOKENS:
            return False
        # A server that enforces the schema with a grammar does not count it as input.
        text = prompt.system.instructions + prompt.data
        is_few = reported_tokens < SAFETY_FACTOR * estimate_token_count(len(text))
        if is_few and reported_tokens < 0.95 * len(_PIECE.findall(text)):
            return True
        # A slight truncation shows only as a count that stops at a typical context length.
        offset = (reported_tokens + _CONTEXT_STEP_TOLERANCE) % _CONTEXT_STEP
        if offset > 2 * _CONTEXT_STEP_TOLERANCE:
            return False
        earlier_length = self._lengths_by_reported_tokens.setdefault(reported_tokens, len(text))
        is_plateau = abs(len(text) - earlier_length) > 100
        return is_plateau or reported_tokens < estimate_token_count(len(text))
