"""Splits a pair's text at its entity boundaries, for the review page and the report."""

from itertools import pairwise

from al_loop.data.pair import Pair

CONTEXT_CHARACTERS = 160


def split_text_segments(
    pair: Pair, context_length: int | None = CONTEXT_CHARACTERS
) -> list[tuple[str, str]]:
    """Return (text, role) segments, so that a browser never has to interpret offsets.

    A long segment outside the entities is cut to `context_length` characters beside each entity.
    """
    spans = {"head": (pair.head.start, pair.head.end), "tail": (pair.tail.start, pair.tail.end)}
    segments = []
    for start, end in pairwise(sorted({0, *spans["head"], *spans["tail"], len(pair.text)})):
        role = " ".join(name for name, span in spans.items() if span[0] <= start < span[1])
        text = pair.text[start:end]
        if context_length and not role and len(text) > 2 * context_length:
            prefix = text[:context_length] if start else ""
            text = f"{prefix} … {text[-context_length:] if end < len(pair.text) else ''}"
        segments.append((text, role))
    return segments
