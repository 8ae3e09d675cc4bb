"""Loads the prose of Markdown files. Markup is replaced by spaces, which preserves offsets."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby

from markdown_it import MarkdownIt
from markdown_it.token import Token

from al_loop.formats.input_file import InputFile
from al_loop.ingestion.loaders.passages import Passage

_FRONT_MATTER = re.compile(r"---\s*\n[\w-]+:.*?\n(---|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)
_LINK_DESTINATION = re.compile(r"[*_`~]*\]\([^()]*\)")
_VISIBLE = re.compile(r"[^\r\n]")
# Without html_block, the words between tags are kept. Without text_join, each text token
# appears in the source as it is.
_PARSER = MarkdownIt("js-default", {"html": True}).disable(["html_block", "text_join"])


class MarkdownLoader:
    """Loads each prose block of a Markdown file as a passage."""

    suffixes = (".md", ".markdown")

    def load_passages(self, file: InputFile) -> Iterator[Passage]:
        document = file.document_name
        return (Passage(document, *block) for block in iter_prose_blocks(list(file.iter_lines())))


def iter_prose_blocks(lines: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Yield the offset and the text of each paragraph, heading, list item and table row."""
    line_offsets = [0, *accumulate(map(len, lines))]
    source = "".join(lines).replace("\0", " ")
    if front_matter := _FRONT_MATTER.match(source.replace("\r", " ")):
        source = _VISIBLE.sub(" ", source[: front_matter.end()]) + source[front_matter.end() :]
    inline_tokens = (token for token in _PARSER.parse(source) if token.type == "inline")
    for bounds, cells in groupby(inline_tokens, lambda token: token.map):
        if bounds:
            start, end = (line_offsets[line] for line in bounds)
            tokens = [token for cell in cells for token in cell.children or ()]
            yield start, _blank_markup(source[start:end], tokens)


def _blank_markup(source: str, tokens: Sequence[Token]) -> str:
    characters, search_offset = list(_VISIBLE.sub(" ", source)), 0
    for token in tokens:
        if token.type in ("text", "code_inline", "text_special", "html_inline"):
            # Word by word, since a code span may hold a line break that the parser made a space.
            is_escaped = token.type == "text_special"
            for word in [token.content] if is_escaped else token.content.split():
                source_word = token.markup if is_escaped else word
                if (offset := source.find(source_word, search_offset)) >= 0:
                    search_offset = offset + len(source_word)
                    if token.type != "html_inline":
                        characters[offset : offset + len(word)] = word
        elif token.type == "link_close" and (
            destination := _LINK_DESTINATION.match(source, search_offset)
        ):
            search_offset = destination.end()  # The words that follow could occur in the URL too.
    return "".join(characters)
