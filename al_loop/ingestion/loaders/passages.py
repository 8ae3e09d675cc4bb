"""Passages, the output of every loader, and the loader for plain text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from al_loop.formats.input_file import InputFile

LONG_PASSAGE_LENGTH = 50_000
"""Above this many characters, a passage ends with the next line that ends a sentence."""

NOTE_MARKER = re.compile(r"(?:(?<=[^\W\d]{3})|(?<=[.,;)”]))\d{1,3}(?:[,–-]\d{1,3})*\b")
"""As a superscript, this is a footnote's number, and not a power or a part of a name."""

_MAX_CELL_LENGTH = 200


class Passage(NamedTuple):
    """Text that starts `offset` code points into `document`. No sentence spans two passages.

    If `document` ends in `#page=N`, the text is one paragraph that starts on that page, and each
    form feed in it starts the next page.
    """

    document: str
    offset: int
    text: str


class TextLoader:
    """Loads each paragraph of a plain text file as a passage."""

    suffixes = (".txt", ".text")

    def load_passages(self, file: InputFile) -> Iterator[Passage]:
        return split_paragraphs(file.document_name, file.iter_lines())


def is_note_marker(preceding_text: str, superscript: str) -> bool:
    context = preceding_text[-3:]
    return NOTE_MARKER.fullmatch(context + superscript.strip(), len(context)) is not None


def iter_block_passages(document: str, blocks: Iterable[str]) -> Iterator[Passage]:
    """Yield the passages of a text that consists of `blocks`, each followed by a line feed."""
    offset = 0
    for block in blocks:
        for passage in split_paragraphs(document, block.splitlines(keepends=True)):
            yield passage._replace(offset=offset + passage.offset)
        offset += len(block) + 1


def join_table_cells(cells: Sequence[Sequence[str]]) -> list[str]:
    """Return a row of short cells as one block, and a row of prose as its cells' blocks."""
    blocks = [block for cell in cells for block in cell]
    is_data = all(len(cell) < 2 for cell in cells) and all(
        len(block) <= _MAX_CELL_LENGTH for block in blocks
    )
    return [" | ".join(blocks)] if blocks and is_data else blocks


def split_paragraphs(document: str, lines: Iterable[str]) -> Iterator[Passage]:
    """Split `lines` at blank lines, and wherever a paragraph exceeds the length limit."""
    start = end = 0
    paragraph_lines: list[str] = []
    for line in lines:
        paragraph_lines.append(line)
        end += len(line)
        max_length = LONG_PASSAGE_LENGTH * (1 if line.rstrip().endswith((".", "。")) else 2)
        if end - start > max_length or line.isspace():
            yield Passage(document, start, "".join(paragraph_lines))
            start, paragraph_lines = end, []
    yield Passage(document, start, "".join(paragraph_lines))
