"""Reads Parquet files, whose rows may have the fields of a table or of any JSON format."""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

from al_loop.formats.input_file import InputFile
from al_loop.formats.readers.json_records import RecordParser
from al_loop.formats.rows import InvalidFileError, Row
from al_loop.formats.tabular import is_blank

_BATCH_SIZE = 1_024


class ParquetReader:
    name = "parquet"

    def can_read(self, file: InputFile) -> bool:
        return file.is_parquet

    def read_rows(self, file: InputFile) -> Iterator[Row]:
        return iter_parquet_rows(file, RecordParser(str(file.path)))


def iter_parquet_rows(file: InputFile, parser: RecordParser) -> Iterator[Row]:
    for location, record in iter_parquet_records(file):
        yield location, partial(parser.parse_record, record)


def iter_parquet_records(file: InputFile) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the location and the cells of each non-blank row."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        table = pq.ParquetFile(file.stream)
        class_names = _read_class_names(table.schema_arrow.metadata or {})
        batches = table.iter_batches(_BATCH_SIZE, use_threads=False)
        records = (record for batch in batches for record in batch.to_pylist())
        for row_number, record in enumerate(records, 1):
            for column, names in class_names.items():
                if isinstance(record.get(column), int):
                    record[column] = names.get(record[column])  # -1 means no label.
            if not is_blank(record.values()):
                yield f"row {row_number}", record
    except pa.ArrowException, OSError, ValueError:
        raise InvalidFileError(
            "it is a damaged, truncated or encrypted Parquet file. Copy or export it again."
        ) from None


def _read_class_names(metadata: dict[bytes, bytes]) -> dict[str, dict[int, str]]:
    """Return the label names by column. Hugging Face data sets store a label as its index."""
    try:
        features = json.loads(metadata[b"huggingface"])["info"]["features"].items()
    except KeyError, TypeError, AttributeError, ValueError:
        return {}
    return {
        column: dict(enumerate(feature["names"]))
        for column, feature in features
        if isinstance(feature, dict) and isinstance(feature.get("names"), list)
    }
