"""Writes CSV files whose cells a spreadsheet does not evaluate as formulas."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any, BinaryIO

_FORMULA = re.compile(r"'*[=+\-@＝＋－＠](?!\d+(\.\d+)?$)")


def write_csv(
    rows: Iterable[Sequence[Any]], stream: BinaryIO, *, escape_formulas: bool = True
) -> None:
    """Write `rows` as UTF-8. `escape_formulas` prefixes formula-like cells with an apostrophe."""
    text = io.TextIOWrapper(stream, "utf-8", newline="")
    if escape_formulas:
        rows = (
            [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row]
            for row in rows
        )
    csv.writer(text, lineterminator="\n").writerows(rows)
    text.detach()


def unescape_formula(cell: str) -> str:
    """Remove the apostrophe that `write_csv` adds before a formula-like `cell`."""
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell
