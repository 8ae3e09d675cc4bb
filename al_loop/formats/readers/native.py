"""Parses the native JSON Lines format."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from al_loop.data.pair import Pair, Span
from al_loop.formats.label_values import apply_reversed_flag
from al_loop.formats.validation import MAX_OFFSET, check_span

Name = str | int | None
Labels = str | int | list[str] | None


def to_optional_string(value: Name) -> str | None:
    """Convert an id or a label to a string, since tools export numeric ones as numbers."""
    return None if value is None else str(value)


def to_labels(value: Labels) -> tuple[str, ...]:
    if value is None:
        return ()
    return tuple(value) if isinstance(value, list) else (str(value),)


class Mention(Struct, gc=False):
    start: int
    end: int
    type: str | None = None
    entity_id: Name = None
    text: str | None = None
    name: str | None = None

    def to_span(self, text: str, role: str) -> Span:
        span = Span(self.start, self.end, self.type, to_optional_string(self.entity_id))
        if mention := self.text or self.name:
            check_span(text, span, role, mention)
        return span


class NativeRecord(Struct, gc=False):
    text: str
    head: Mention
    tail: Mention
    id: Name = None
    relation: Labels = None
    document: Name = None
    offset: Annotated[int, Meta(ge=0, le=MAX_OFFSET)] | None = None
    reversed: Any = None

    def to_pairs(self) -> list[Pair]:
        return [
            Pair(
                to_optional_string(self.id) or "",
                self.text,
                self.head.to_span(self.text, "head"),
                self.tail.to_span(self.text, "tail"),
                apply_reversed_flag(to_labels(self.relation), self.reversed),
                to_optional_string(self.document),
                self.offset,
            )
        ]
