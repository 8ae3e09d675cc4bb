"""Converts token indices to character offsets."""

from itertools import accumulate

from al_loop.data.pair import Span
from al_loop.formats.rows import InvalidRowError

_BRACKETS = {"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}"}


class TokenizedSentence:
    """Tokens joined by spaces. Offsets are sums of token lengths, so tokens may be blank."""

    def __init__(self, tokens: list[str]) -> None:
        words = list(map(_BRACKETS.get, tokens, tokens, strict=True))
        self.text = " ".join(words)
        self._cumulative_lengths = [0, *accumulate(map(len, words))]

    def get_span(
        self, start: int, end: int, entity_type: str | None = None, entity_id: str | None = None
    ) -> Span:
        """Return the character span of the tokens from `start` to `end`, which is exclusive."""
        lengths = self._cumulative_lengths
        if 0 <= start == end < len(lengths):  # An empty mention, which validation leaves out.
            offset = min(lengths[start] + start, len(self.text))
            return Span(offset, offset, entity_type, entity_id or None)
        if not 0 <= start < end < len(lengths):
            raise InvalidRowError(
                f"a mention runs from token {start} to token {end - 1}, "
                f"in a sentence of {len(lengths) - 1} tokens that are counted from 0."
            )
        return Span(lengths[start] + start, lengths[end] + end - 1, entity_type, entity_id or None)
