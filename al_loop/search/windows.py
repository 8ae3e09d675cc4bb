"""Extracts the context words before, between and after a pair's entities."""

from al_loop.data.pair import Pair

_CHARACTERS_PER_WORD = 30  # Bounds the work on a long text, and a text that has no spaces.


def count_gap_words(pair: Pair) -> int:
    """Return the number of words between the entities of `pair`."""
    head, tail = pair.head, pair.tail
    return len(pair.text[min(head.end, tail.end) : max(head.start, tail.start)].split())


def extract_window(
    pair: Pair, words_around: int, words_between: int, *, include_entities: bool
) -> str:
    """Return the text near the entities of `pair`.

    Args:
        pair: The pair whose text is read.
        words_around: The maximum number of words before the first entity, and after the second.
        words_between: The maximum number of words between them. The middle ones are dropped.
        include_entities: Whether the result contains the entities.
    """
    text = pair.text
    first, second = sorted((pair.head, pair.tail), key=lambda span: span.start)
    end, max_characters = max(first.end, second.end), words_around * _CHARACTERS_PER_WORD
    before = text[max(0, first.start - max_characters) : first.start].split()[-words_around:]
    after = text[end : end + max_characters].split()[:words_around]
    middle = text[first.end : second.start].split()
    del middle[words_between // 2 : max(words_between // 2, len(middle) - words_between // 2)]
    if include_entities:
        middle = [text[first.start : first.end], *middle, text[max(first.end, second.start) : end]]
    return " ".join(before + middle + after)
