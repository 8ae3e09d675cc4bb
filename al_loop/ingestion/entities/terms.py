"""Finds the terms of a user-supplied list in text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from al_loop.data.pair import Span
from al_loop.exceptions import InvalidInputError
from al_loop.formats.cell_formats import FormattedCell
from al_loop.formats.input_file import InputFile, open_input_file
from al_loop.formats.rows import InvalidFileError, InvalidRowError
from al_loop.formats.tabular import ColumnSpec, Record, format_cell, read_table
from al_loop.ingestion.entities.words import NON_BOUNDARY, WORD, iter_stems, normalize_word
from al_loop.ingestion.word_breaks import Vocabulary
from al_loop.utils.text import quote_text

MAX_TERM_LENGTH = 200
_MAX_ACRONYM_LENGTH = 4

_COLUMNS = ColumnSpec(
    required=("term",),
    optional=("type", "id"),
    synonyms={
        "terms": "term",
        "name": "term",
        "entity": "term",
        "label": "type",
        "entity_id": "id",
    },
)


class Term(NamedTuple):
    text: str
    type: str | None = None
    entity_id: str | None = None


class TermFinder:
    """Matches whole words in any case and spacing, preferring the longest term.

    A short uppercase term matches only uppercase text, so that "US" does not match "us".

    Attributes:
        types: The entity types of the terms.
        vocabulary: The words of the terms.
    """

    def __init__(self, terms: Iterable[Term], language: str = "en") -> None:
        # In Turkish and Azerbaijani, "I" is the capital of the dotless i.
        self._is_turkic = language[:2].lower() in ("tr", "az")
        self._terms: dict[tuple[str, ...], Term] = {}
        self._prefixes: set[tuple[str, ...]] = set()
        for term in terms:
            words = tuple(map(self._normalize_word, WORD.findall(term.text)))
            existing_term = self._terms.setdefault(words, term)
            if existing_term[1:] != term[1:]:
                raise InvalidFileError(
                    f"{quote_text(term.text)} is listed with two types or ids. Keep one."
                )
            self._prefixes.update(words[:length] for length in range(1, len(words) + 1))
        if not self._prefixes:
            raise InvalidFileError("it lists no terms. Write one per line.")
        self.types = {term.type for term in self._terms.values() if term.type}
        self.vocabulary = Vocabulary("\n".join(term.text for term in self._terms.values()))

    def __call__(self, text: str) -> list[Span]:
        matches = list(WORD.finditer(text))
        spans, index = [], 0
        while index < len(matches):
            span, index = self._match_longest_term(text, matches, index)
            if span:
                spans.append(span)
        return spans

    def _match_longest_term(
        self, text: str, matches: Sequence[re.Match[str]], first: int
    ) -> tuple[Span | None, int]:
        """Return the longest term that starts at the word `first`, and the next word's index."""
        result: tuple[Span | None, int] = None, first + 1
        start, words = matches[first].start(), tuple[str, ...]()
        for index in range(first, len(matches)):
            match = matches[index]
            for stem in iter_stems(match[0]):
                term = self._terms.get((*words, self._normalize_word(stem)))
                end = match.start() + len(stem)
                if (
                    term
                    and (text[start:end].isupper() or not _is_acronym(term.text))
                    and not (NON_BOUNDARY.match(text, start) or NON_BOUNDARY.match(text, end))
                ):
                    result = Span(start, end, term.type, term.entity_id), index + 1
                    break
            words += (self._normalize_word(match[0]),)
            if words not in self._prefixes:
                break
        return result

    def _normalize_word(self, word: str) -> str:
        return normalize_word(word).replace("ı", "i") if self._is_turkic else normalize_word(word)


def _is_acronym(text: str) -> bool:
    return text.isupper() and len(text) <= _MAX_ACRONYM_LENGTH


def load_terms(terms: Path | Iterable[str], language: str = "en") -> TermFinder:
    """Load a list of terms, or a file with one term per line or the columns term, type and id."""
    if isinstance(terms, Path):
        with open_input_file(terms) as file:
            return TermFinder(_read_terms(file), language)
    try:
        return TermFinder((Term(text.strip()) for text in terms), language)
    except InvalidFileError as error:
        raise InvalidInputError(f"The term list: {error}") from None


def _read_terms(file: InputFile) -> Iterator[Term]:
    for location, read_cells in _read_records(file):
        try:
            raw_cells = read_cells()
            if isinstance(term_cell := raw_cells.get("term"), FormattedCell):
                raw_cells["term"] = term_cell.list_spellings()[0]
            cells = {name: format_cell(cell).strip() for name, cell in raw_cells.items()}
            if not 0 < len(cells.get("term", "")) <= MAX_TERM_LENGTH:
                raise InvalidRowError(f"a term has from 1 to {MAX_TERM_LENGTH} characters.")
        except InvalidRowError as error:
            raise InvalidFileError(f"{location}: {error}") from None
        yield Term(cells["term"], cells.get("type") or None, cells.get("id") or None)


def _read_records(file: InputFile) -> Iterable[Record]:
    if file.is_workbook or _COLUMNS.has_header(file.prefix.splitlines()):
        records = read_table(file, _COLUMNS)
        if records is None:
            raise InvalidFileError(
                "it needs a header with the columns term and, optionally, type and id."
            )
        return records
    lines = enumerate(map(str.strip, file.iter_lines()), 1)
    return (
        (f"line {line_number}", partial(_split_line, line))
        for line_number, line in lines
        if line and not line.startswith(("# ", "```"))
    )


def _split_line(line: str) -> dict[str, Any]:
    if re.search(r"[,;|][^\W\d]", line) or line[0] in "{[":
        raise InvalidRowError(
            f"{quote_text(line)} is not one term. "
            "If the file is a table, give it the header term,type."
        )
    return dict(zip(("term", "type", "id"), line.split("\t"), strict=False))
