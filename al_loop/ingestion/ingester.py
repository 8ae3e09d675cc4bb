"""Converts raw text to pairs of entities."""

from __future__ import annotations  # So that signatures can be read without pandas.

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import blake2b
from itertools import batched, chain, groupby
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from al_loop.data.pages import split_page
from al_loop.data.pair import Pair, Span
from al_loop.exceptions import ConfigurationError, InvalidInputError
from al_loop.formats.validation import RowErrorHandler, compute_content_id, make_error_handler
from al_loop.ingestion import MAX_PAIRS
from al_loop.ingestion.candidate_pairs import (
    TypeFilter,
    find_candidate_pairs,
    remove_overlapping_spans,
)
from al_loop.ingestion.entities.dates import DATE, find_dates
from al_loop.ingestion.entities.terms import load_terms
from al_loop.ingestion.input_errors import collect_input_errors
from al_loop.ingestion.loaders.passages import Passage
from al_loop.ingestion.loaders.registry import is_streamed, list_files, read_passages
from al_loop.ingestion.loaders.table import TableLoader
from al_loop.ingestion.sentences import split_sentences
from al_loop.ingestion.word_breaks import JoinedText, Vocabulary, join_split_words
from al_loop.utils.files import AnyPath
from al_loop.utils.progress import Advance, Progress, null_progress

if TYPE_CHECKING:
    import pandas as pd

type Texts = AnyPath | Iterable[AnyPath] | pd.DataFrame

DEFAULT_NER = "dslim/bert-base-NER"
SENTENCE_BATCH_SIZE = 4_096

log = logging.getLogger(__name__)


def ingest(
    texts: Texts,
    *,
    column: str | None = None,
    terms: AnyPath | Iterable[str] | None = None,
    ner: str | None = None,
    types: Iterable[str] = (),
    max_pairs: int = MAX_PAIRS,
    language: str = "en",
    device: str | None = None,
    skip_bad_rows: bool = False,
    progress: Progress = null_progress,
) -> pd.DataFrame:
    """Find the pairs of entities that share a sentence.

    Args:
        texts: Text, Markdown, PDF, DOCX or HTML files, directories of them, tables, or a
            DataFrame of texts.
        column: The text column of a table. By default, `text`.
        terms: The entities to look for, as a file or a list. They replace the default NER model.
        ner: The name or directory of a token-classification model.
        types: Pair only these types of entity, as in `["PER", "ORG"]` or `["PER:ORG"]`.
        max_pairs: The maximum number of pairs from one sentence. The closest are kept.
        language: The code of the language whose rules split the sentences.
        device: Such as "cpu" or "cuda". By default, the fastest.
        skip_bad_rows: Log the files and rows that cannot be read, and skip them.
        progress: Shows progress bars.

    Returns:
        A DataFrame of pairs, which `run` and `predict` accept.
    """
    from al_loop.formats.dataframes import convert_pairs_to_frame

    ingester = Ingester(column, terms, ner, types, max_pairs, language, device)
    return convert_pairs_to_frame(
        ingester.iter_pairs(texts, make_error_handler(skip_bad_rows), progress)
    )


@dataclass(frozen=True)
class Ingester:
    """Finds pairs in raw text. The attributes are the parameters of `ingest`."""

    column: str | None = None
    terms: AnyPath | Iterable[str] | None = None
    ner: str | None = None
    types: Iterable[str] = ()
    max_pairs: int = MAX_PAIRS
    language: str = "en"
    device: str | None = None

    def iter_pairs(
        self,
        texts: Texts,
        on_error: RowErrorHandler | None = None,
        progress: Progress = null_progress,
        *,
        allow_empty: bool = False,
    ) -> Iterator[Pair]:
        """Stream the pairs of `texts`, and then log the counts of found and dropped items.

        Unless `allow_empty` is true, text without a pair raises InvalidInputError.
        """
        if self.max_pairs < 1:
            raise ConfigurationError(f"`max_pairs` must be at least 1, got {self.max_pairs}.")
        with collect_input_errors(on_error) as handler:
            character_count, passages = self._load_passages(texts, handler)
        finder = self._finder
        types = TypeFilter(
            [self.types] if isinstance(self.types, str) else self.types, finder.types
        )
        counts = Counter[str]()
        with progress("Finding entities", character_count) as advance:
            sentences = self._iter_unique_sentences(passages, finder.vocabularies, counts, advance)
            for batch in batched(sentences, SENTENCE_BATCH_SIZE, strict=False):
                batch_spans = finder([joined.text for _, joined in batch], advance)
                for (sentence, joined), found_spans in zip(batch, batch_spans, strict=True):
                    document, offset, _ = sentence
                    text, spans = _select_text(sentence, joined, found_spans)
                    candidate_pairs = find_candidate_pairs(text, spans, types)
                    selected_pairs = sorted(
                        candidate_pairs[: self.max_pairs],
                        key=lambda spans: (spans[0].start, spans[1].start),
                    )
                    counts.update(
                        mentions=len(spans),
                        pairs=len(selected_pairs),
                        unlimited_pairs=len(candidate_pairs),
                    )
                    for head, tail in selected_pairs:
                        pair = Pair("", text, head, tail, (), document, offset)
                        yield replace(pair, id=compute_content_id(pair))
        if counts["pairs"] or not allow_empty:
            self._report_counts(counts)

    @cached_property
    def _finder(self) -> EntityFinder:
        return EntityFinder(self.terms, self.ner, self.device, self.language)

    def _load_passages(
        self, texts: Any, on_error: RowErrorHandler | None
    ) -> tuple[int, Iterable[Passage]]:
        """Return the total character count and the passages of `texts`.

        The counting pass detects an invalid file before the NER model is loaded.
        """
        if hasattr(texts, "columns"):
            passages = list(TableLoader(self.column, on_error).load_frame_passages(texts))
            return sum(len(passage.text) for passage in passages), passages
        character_count = 0
        sources: list[Iterable[Passage]] = []
        for file in list_files(map(Path, [texts] if isinstance(texts, str | PathLike) else texts)):
            first_pass: Iterable[Passage] = read_passages(file, self.column, on_error)
            if is_streamed(file):
                # The first pass reports each error.
                sources.append(read_passages(file, self.column, on_error and (lambda _: None)))
            else:
                first_pass = list(first_pass)
                sources.append(first_pass)
            character_count += sum(len(passage.text) for passage in first_pass)
        return character_count, chain.from_iterable(sources)

    def _iter_unique_sentences(
        self,
        passages: Iterable[Passage],
        vocabularies: Sequence[Vocabulary],
        counts: Counter[str],
        advance: Advance,
    ) -> Iterator[tuple[Passage, JoinedText]]:
        seen_hashes = set()
        for passage, context in _iter_contexts(passages):
            for sentence in split_sentences(passage, self.language):
                sentence_hash = blake2b(
                    " ".join(sentence.text.split()).encode(), digest_size=12
                ).digest()
                if sentence_hash in seen_hashes:
                    counts["repeats"] += 1
                    advance(len(sentence.text))
                else:
                    seen_hashes.add(sentence_hash)
                    counts["sentences"] += 1
                    start = sentence.offset - passage.offset
                    source = passage.text[start : start + len(sentence.text)]
                    yield (
                        sentence,
                        join_split_words(source, sentence.text, [*vocabularies, context]),
                    )

    def _report_counts(self, counts: Counter[str]) -> None:
        summary = f"{counts['mentions']:,} mentions in {counts['sentences']:,} sentences"
        if not counts["pairs"]:
            remedy = "Check `types` and `terms`, or set `ner` to a model for this kind of text."
            raise InvalidInputError(
                f"There are no pairs among {summary}. {remedy}"
                if counts["sentences"]
                else "There is no text to read: the files are empty."
            )
        log.info(f"Found {counts['pairs']:,} pairs among {summary}.")
        if counts["repeats"]:
            log.info(f"Left out {counts['repeats']:,} sentences that repeat earlier ones.")
        if dropped_count := counts["unlimited_pairs"] - counts["pairs"]:
            log.info(
                f"Left out {dropped_count:,} distant pairs, past `max_pairs={self.max_pairs}`."
            )


def _iter_contexts(passages: Iterable[Passage]) -> Iterator[tuple[Passage, Vocabulary]]:
    """Yield each passage with the vocabulary of its PDF or, in a streamed file, with its own."""
    for (_, has_pages), group in groupby(passages, _get_document_key):
        for batch in [list(group)] if has_pages else ([passage] for passage in group):
            vocabulary = Vocabulary("\n\n".join(passage.text for passage in batch))
            yield from ((passage, vocabulary) for passage in batch)


def _get_document_key(passage: Passage) -> tuple[str, bool]:
    name, page_number = split_page(passage.document)
    return name, page_number is not None


def _select_text(
    sentence: Passage, joined: JoinedText, spans: list[Span]
) -> tuple[str, list[Span]]:
    """Return the text of a sentence's pairs, and `spans`, which refer to `joined`, in that text.

    A text file's sentence is changed only if a line break splits a mention, so that other offsets
    remain true in the file.
    """
    if joined.deletions and split_page(sentence.document)[1] is None:
        restored_spans = joined.restore_spans(spans)
        if restored_spans is not None:
            return sentence.text, restored_spans
    return joined.text, spans


class EntityFinder:
    """Combines terms, NER entities and dates, in that order of precedence. Dates need NER."""

    def __init__(
        self,
        terms: AnyPath | Iterable[str] | None,
        ner: str | None,
        device: str | None,
        language: str,
    ) -> None:
        self._terms = self._model = None
        self.vocabularies: list[Vocabulary] = []
        self.types: set[str] = set()
        if terms is not None:
            self._terms = load_terms(
                Path(terms) if isinstance(terms, str | PathLike) else terms, language
            )
            self.vocabularies.append(self._terms.vocabulary)
            self.types |= self._terms.types
        if ner or terms is None:
            from al_loop.ingestion.entities.ner import NerRecognizer

            self._model = NerRecognizer(ner or DEFAULT_NER, device)
            self.types |= self._model.types | {DATE}

    def __call__(self, texts: Sequence[str], advance: Advance) -> list[list[Span]]:
        return self.add_terms(texts, self.recognize_names(texts, advance))

    @property
    def has_model(self) -> bool:
        return self._model is not None

    def recognize_names(self, texts: Sequence[str], advance: Advance) -> list[list[Span]]:
        """Return the NER model's spans and the dates of each text, or none without a model."""
        if self._model is None:
            advance(sum(map(len, texts)))
            return [[] for _ in texts]
        dates = map(find_dates, texts)
        return list(map(remove_overlapping_spans, self._model(texts, advance), dates, strict=True))

    def add_terms(self, texts: Sequence[str], spans: list[list[Span]]) -> list[list[Span]]:
        """Add the terms of each text to its `spans`, in place of those that they overlap."""
        if self._terms is None:
            return spans
        return list(map(remove_overlapping_spans, map(self._terms, texts), spans, strict=True))
