"""A model that stays in memory, with the readers of its input."""

from __future__ import annotations  # So that signatures can be read without pandas.

import logging
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import batched, chain
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from al_loop.data.document import Document
from al_loop.data.pair import Pair
from al_loop.data.predictions import Predictions
from al_loop.exceptions import ConfigurationError, InvalidInputError
from al_loop.formats.sources import PairSource, iter_pairs
from al_loop.formats.validation import RowErrorHandler, make_error_handler
from al_loop.inference.manifest import ModelManifest
from al_loop.inference.model import Model
from al_loop.inference.records import (
    FACT_COLUMNS,
    PAIR_COLUMNS,
    Record,
    iter_document_records,
    iter_pair_records,
)
from al_loop.utils.files import AnyPath

if TYPE_CHECKING:
    import pandas as pd

    from al_loop.ingestion.documents import DocumentReader
    from al_loop.ingestion.ingester import Ingester

CHUNK_SIZE = 16_384

type ModelInput = PairSource | Iterable[Document]
type Terms = AnyPath | Iterable[str]

log = logging.getLogger(__name__)


class LoadedModel:
    """The result of `load_model`, whose parameters `column` to `language` it receives.

    The weights, and any entity recogniser, are loaded once. No call opens a run's database.
    """

    def __init__(
        self,
        model: Model,
        *,
        column: str | None = None,
        terms: Terms | None = None,
        ner: str | None = None,
        language: str = "en",
    ) -> None:
        self._model = model
        if not (terms is None or isinstance(terms, str | PathLike)):
            terms = list(terms)  # An iterator would be empty in the second call.
        self._text_options: dict[str, Any] = {
            "column": column,
            "terms": terms,
            "ner": ner,
            "language": language,
            "device": model.device,
        }

    @property
    def manifest(self) -> ModelManifest:
        """The model's `unit` ("pair" or "document"), `encoder`, `calibration` and `training`."""
        return self._model.manifest

    @property
    def relations(self) -> list[str]:
        """The names of the relations that the model can predict."""
        return list(self._model.relation_names.values())

    def predict(self, source: ModelInput, *, skip_bad_rows: bool = False) -> pd.DataFrame:
        """Predict the pairs, raw text or documents of `source`. See `al_loop.predict`."""
        return self.build_frame(self.iter_records(source, skip_bad_rows=skip_bad_rows))

    def predict_text(self, texts: str | Iterable[str]) -> pd.DataFrame:
        """Find the entities of one or more strings, and predict their relations, if any."""
        import pandas as pd

        column = self._text_options["column"] or "text"
        strings = [texts] if isinstance(texts, str) else list(texts)
        if all(isinstance(text, str) and not text.strip() for text in strings):
            return self.build_frame(())
        frame = pd.DataFrame({column: strings})
        if self.manifest.unit == "document":
            return self.predict(frame)
        pairs = self._ingester.iter_pairs(frame, allow_empty=True)
        return self.build_frame(self._iter_pair_records(pairs))

    def evaluate(self, source: ModelInput, *, skip_bad_rows: bool = False) -> dict[str, Any]:
        """Score the model on the labels of `source`. See `al_loop.evaluate`."""
        from al_loop.evaluation.model_evaluation import evaluate_documents, evaluate_pairs

        paths = _list_paths(source)
        origin = ", ".join(map(str, paths)) or "The input"
        on_error = make_error_handler(skip_bad_rows)
        if self.manifest.unit == "document":
            from al_loop.formats.documents import has_annotated_documents

            if paths and all(
                path.is_file() and not has_annotated_documents(path) for path in paths
            ):
                raise InvalidInputError(
                    f"{origin}: a document model is scored on DocRED or PubTator files."
                )
            documents = self._iter_documents(source, on_error)
            return evaluate_documents(self._model, documents, origin)
        pair_source = () if _is_raw_text(source) else cast("PairSource", source)
        pairs = iter_pairs(pair_source, "input", on_error)
        return evaluate_pairs(self._model, pairs, self._iter_pair_records, origin)

    def iter_records(
        self, source: ModelInput, *, skip_bad_rows: bool = False, ray: str | None = None
    ) -> Iterator[Record]:
        """Yield the rows of `predict` as dictionaries, without holding them all in memory."""
        on_error = make_error_handler(skip_bad_rows)
        if self.manifest.unit == "pair":
            return self._iter_pair_records(self._iter_pairs(source, on_error), ray)
        if ray:
            raise ConfigurationError("`ray` applies only to a model for pairs. Omit it.")
        documents = self._iter_documents(source, on_error)
        return chain.from_iterable(iter_document_records(self._model, documents))

    def build_frame(self, records: Iterable[Record]) -> pd.DataFrame:
        """Collect the output of `iter_records` in a DataFrame."""
        import pandas as pd

        rows = list(records)
        if self.manifest.unit == "pair":
            return pd.DataFrame(rows, columns=None if rows else list(PAIR_COLUMNS))
        return pd.DataFrame(rows, columns=list(FACT_COLUMNS)).astype({"page": "Int64"})

    def _iter_documents(self, source: Any, on_error: RowErrorHandler | None) -> Iterator[Document]:
        reader = self._document_reader
        for document in reader.iter_documents(source, on_error):
            if not (reader.find_entities or document.entities or document.facts is not None):
                raise ConfigurationError(
                    f"The model was trained on entities from `{self.manifest.entity_source}`, "
                    f"and {document.name} has none marked. Pass `terms` or `ner` to find them."
                )
            yield document

    def _iter_pairs(self, source: Any, on_error: RowErrorHandler | None) -> Iterator[Pair]:
        may_be_table = hasattr(source, "columns") or _list_paths(source)
        if not ((self._text_options["column"] and may_be_table) or _is_raw_text(source)):
            return iter_pairs(source, "input", on_error)
        log.info("This is raw text, so its pairs are found as `ingest` does.")
        return self._ingester.iter_pairs(source, on_error)

    def _iter_pair_records(self, pairs: Iterable[Pair], ray: str | None = None) -> Iterator[Record]:
        model = self._model
        chunks: Iterable[Sequence[Pair]] = (
            list(map(Pair.strip_labels, chunk))
            for chunk in batched(pairs, CHUNK_SIZE, strict=False)
        )
        if ray:
            from al_loop.distributed.encoding import predict_chunks

            chunks = list(chunks)
            outputs = predict_chunks(model.directory, chunks, ray, model.device, model.classifier)
            results: Iterable[tuple[Sequence[Pair], Predictions]] = zip(
                chunks, outputs, strict=True
            )
        else:
            results = ((chunk, model.predictor.predict(chunk)) for chunk in chunks)
        for chunk, output in results:
            yield from iter_pair_records(model, chunk, model.apply_schema(output, chunk))

    @cached_property
    def _ingester(self) -> Ingester:
        from al_loop.ingestion.ingester import Ingester

        return Ingester(**self._text_options)

    @cached_property
    def _document_reader(self) -> DocumentReader:
        from al_loop.ingestion.documents import DocumentReader

        options = self._text_options
        # The default recogniser would find other kinds of entities than the model was trained on.
        find_entities = bool(options["terms"] or options["ner"] or not self.manifest.entity_source)
        return DocumentReader(find_entities=find_entities, **options)


def _list_paths(source: object) -> list[Path]:
    """Return the paths of `source`, or none if it is anything other than paths."""
    items = [source] if isinstance(source, str | PathLike) else source
    if isinstance(items, list | tuple) and all(isinstance(x, str | PathLike) for x in items):
        return list(map(Path, items))
    return []


def _is_raw_text(source: object) -> bool:
    if not (paths := _list_paths(source)):
        return False

    from al_loop.ingestion.loaders.registry import is_raw_text

    return all(map(is_raw_text, paths))
