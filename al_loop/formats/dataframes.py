"""Converts between pairs and pandas DataFrames that have the columns of a table file."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from al_loop.data.pair import Pair
from al_loop.exceptions import InvalidInputError
from al_loop.formats.readers import table
from al_loop.formats.readers.native import NativeRecord
from al_loop.formats.reading import read_files
from al_loop.formats.rows import InvalidFileError, InvalidRowError
from al_loop.formats.tabular import is_blank
from al_loop.formats.validation import PairValidator, RowErrorHandler, make_error_handler
from al_loop.formats.writers import TABLE_COLUMNS, get_table_row
from al_loop.utils.files import AnyPath
from al_loop.utils.text import quote_text


def read(*paths: AnyPath, format: str | None = None, skip_bad_rows: bool = False) -> pd.DataFrame:
    """Read files of pairs into one DataFrame. `format`, such as "dygie", overrides detection."""
    return convert_pairs_to_frame(
        read_files(map(Path, paths), on_error=make_error_handler(skip_bad_rows), format=format)
    )


def convert_pairs_to_frame(pairs: Iterable[Pair]) -> pd.DataFrame:
    """Build a DataFrame with one row per pair. `relation` is a name, a list of names, or null."""
    return pd.DataFrame(map(get_table_row, pairs), columns=TABLE_COLUMNS).astype(
        {"offset": "Int64"}
    )


def convert_frame_to_pairs(
    frame: pd.DataFrame, *, name: str = "the DataFrame", on_error: RowErrorHandler | None = None
) -> list[Pair]:
    """Parse and validate the rows of a DataFrame by the same rules as a table file.

    Args:
        frame: Its `head` and `tail` columns hold mention strings, or span objects as in the
            native format.
        name: The name of the DataFrame in error messages.
        on_error: Receives the error message of each invalid row, which is then skipped.
    """
    try:
        column_indices = table.COLUMNS.find_indices(list(frame.columns))
    except InvalidFileError as error:
        raise InvalidInputError(f"{name}: {error}") from None
    if column_indices is None:
        column_names = quote_text(", ".join(map(str, frame.columns)))
        raise InvalidInputError(
            f"{name}: it needs the columns text, head and tail, and has {column_names}."
        )
    table.warn_about_header(name, list(frame.columns))
    selected_columns = frame.iloc[:, list(column_indices.values())].set_axis(
        list(column_indices), axis="columns"
    )
    rows = (
        (location, partial(_parse_row, record))
        for location, record in iter_frame_records(selected_columns)
    )
    return list(PairValidator(on_error).validate_rows(name, rows))


def iter_frame_records(frame: pd.DataFrame) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the location and the cells of each non-blank row, with None for a missing value."""
    values = np.where(frame.isna().to_numpy(), np.array(None), frame.astype(object).to_numpy())
    columns = list(frame.columns)
    for index, cells in zip(frame.index, values.tolist(), strict=True):
        if not is_blank(cells):
            yield f"row {index}", dict(zip(columns, cells, strict=True))


def _parse_row(record: dict[str, Any]) -> list[Pair]:
    if isinstance(record.get("relation"), np.ndarray):  # Parquet list columns load as arrays.
        record["relation"] = record["relation"].tolist()
    if not isinstance(record["head"], dict):
        return table.parse_record(record)
    try:
        return msgspec.convert(record, NativeRecord, strict=False).to_pairs()
    except msgspec.ValidationError as error:
        raise InvalidRowError(f"{error}.") from None
