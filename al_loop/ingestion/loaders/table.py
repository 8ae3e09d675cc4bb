"""Loads the text column of tables, JSON files and DataFrames."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from al_loop.formats.input_file import InputFile
from al_loop.formats.readers.json_file import is_json, iter_json_objects
from al_loop.formats.readers.parquet import iter_parquet_records
from al_loop.formats.rows import InvalidFileError, InvalidRowError
from al_loop.formats.tabular import (
    ColumnSpec,
    Record,
    format_cell,
    normalize_column_name,
    read_table,
)
from al_loop.formats.validation import LONE_SURROGATE_MESSAGE, RowErrorHandler, handle_row_error
from al_loop.ingestion.loaders.passages import Passage, split_paragraphs
from al_loop.utils.text import quote_text


@dataclass(frozen=True)
class TableLoader:
    """Loads each row of a table, JSON file or DataFrame as a document.

    Attributes:
        column: The name of the text column. None means "text".
        on_error: Receives the error message of each invalid row, which is then skipped.
    """

    column: str | None
    on_error: RowErrorHandler | None
    suffixes = (".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".ndjson", ".parquet")

    def load_passages(self, file: InputFile) -> Iterator[Passage]:
        records = _read_records(file, _make_column_spec(self.column))
        return _iter_row_passages(file.document_name, records, self.on_error)

    def load_frame_passages(self, frame: Any) -> Iterator[Passage]:
        from al_loop.formats.dataframes import iter_frame_records

        columns = _make_column_spec(self.column)
        records = (
            (location, partial(_select_cells, columns, row.copy))
            for location, row in iter_frame_records(frame)
        )
        return _iter_row_passages("the DataFrame", records, self.on_error)


def _make_column_spec(column: str | None) -> ColumnSpec:
    name = normalize_column_name(column or "text")
    synonyms = ("sentence", "content", "body") if name == "text" else ()
    return ColumnSpec((name,), ("id",), dict.fromkeys(synonyms, name))


def _select_cells(
    columns: ColumnSpec, read_cells: Callable[[], Mapping[Any, Any]]
) -> dict[str, Any]:
    """Return the cells of `columns` from a record whose keys are column names."""
    record = read_cells()
    if not (cells := columns.select_cells(record)):
        raise InvalidRowError(_format_missing_column(columns, list(record)))
    return cells


def _iter_row_passages(
    table: str, records: Iterable[Record], on_error: RowErrorHandler | None
) -> Iterator[Passage]:
    """Yield the paragraphs of each row, in a document named by its `id` or else its location."""
    for location, read_cells in records:
        try:
            cells = read_cells()
            row_name = format_cell(cells.pop("id", None)).strip()
            (cell,) = cells.values() or [None]
            if isinstance(cell, list | dict):
                raise InvalidRowError("its text is a list or an object. Give one string.")
            text = format_cell(cell)
            if re.search("[\ud800-\udfff]", row_name + text):
                raise InvalidRowError(LONE_SURROGATE_MESSAGE)
        except InvalidRowError as error:
            handle_row_error(f"{table}, {location}: {error}", on_error)
            continue
        document = f"{table}#{row_name}" if row_name else f"{table}, {location}"
        yield from split_paragraphs(document, text.splitlines(keepends=True))


def _read_records(file: InputFile, columns: ColumnSpec) -> Iterable[Record]:
    if file.is_parquet:
        return (
            (location, partial(_select_cells, columns, cells.copy))
            for location, cells in iter_parquet_records(file)
        )
    if is_json(file):
        objects = iter_json_objects(file)
        return (
            (location, partial(_select_cells, columns, read_cells))
            for location, read_cells in objects
        )
    records = read_table(file, columns)
    if records is None:
        header = "" if file.is_workbook else file.prefix.strip().partition("\n")[0]
        raise InvalidFileError(_format_missing_column(columns, [header.strip()]))
    return records


def _format_missing_column(columns: ColumnSpec, header: Sequence[Any]) -> str:
    header_text = f" among {quote_text(', '.join(map(str, header)))}" if any(header) else ""
    return (
        f"there is no column {quote_text(columns.required[0])}{header_text}. "
        "Set `column` to the name of the text column."
    )
