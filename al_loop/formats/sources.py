"""Reads pairs from any source that the Python API accepts: paths, Pairs or a DataFrame."""

from collections.abc import Iterable, Iterator
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from al_loop.data.pair import Pair
from al_loop.exceptions import InvalidInputError
from al_loop.formats.reading import read_files
from al_loop.formats.validation import PairValidator, RowErrorHandler
from al_loop.utils.files import AnyPath

if TYPE_CHECKING:
    import pandas as pd


type PairSource = AnyPath | Iterable[AnyPath] | Iterable[Pair] | pd.DataFrame


def iter_pairs(
    source: PairSource | None, split_name: str, on_error: RowErrorHandler | None = None
) -> Iterator[Pair]:
    """Stream the validated pairs of `source`. Errors name an in-memory source by `split_name`."""
    if source is None:
        return iter(())
    if isinstance(source, str | PathLike):
        return read_files([Path(source)], on_error=on_error)
    if hasattr(source, "columns"):
        from al_loop.formats.dataframes import convert_frame_to_pairs

        frame: Any = source
        return iter(
            convert_frame_to_pairs(frame, name=f"the {split_name} DataFrame", on_error=on_error)
        )
    items: Iterator[Any] = iter(source)
    for first_item in items:
        items = chain([first_item], items)
        if isinstance(first_item, str | PathLike):
            return read_files(items, on_error=on_error)
        break
    rows = ((f"item {index}", _check_pair_type(item)) for index, item in enumerate(items))
    return PairValidator(on_error).validate_rows(f"the {split_name} list", rows)


def _check_pair_type(item: object) -> Pair:
    if not isinstance(item, Pair):
        raise InvalidInputError(
            f"Data must be paths, Pairs or a DataFrame, not {type(item).__name__}."
        )
    return item
