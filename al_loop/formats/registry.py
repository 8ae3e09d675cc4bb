"""The `PairReader` protocol and the registry of readers."""

from collections.abc import Iterable
from typing import Protocol, runtime_checkable

from al_loop.exceptions import ConfigurationError
from al_loop.formats.input_file import InputFile
from al_loop.formats.readers.brat import BratReader
from al_loop.formats.readers.json_file import JsonReader
from al_loop.formats.readers.json_records import RECORD_FORMATS
from al_loop.formats.readers.markers import MarkerTableReader
from al_loop.formats.readers.parquet import ParquetReader
from al_loop.formats.readers.pubtator import PubTatorReader
from al_loop.formats.readers.semeval import SemEvalReader
from al_loop.formats.readers.table import TableReader
from al_loop.formats.rows import Row


@runtime_checkable
class PairReader(Protocol):
    """Parses one file format. The caller validates the pairs, assigns ids and reports bad rows."""

    @property
    def name(self) -> str:
        """The unique name of the format."""

    def can_read(self, file: InputFile, /) -> bool:
        """Return whether `file` has this format, usually by testing `file.prefix`."""

    def read_rows(self, file: InputFile, /) -> Iterable[Row]:
        """Yield the location of each row, with its pair or a function that parses its pairs.

        Raises:
            InvalidFileError: The rest of the file cannot be parsed.
        """


_readers: list[PairReader] = [
    BratReader(),
    ParquetReader(),
    JsonReader(),
    SemEvalReader(),
    PubTatorReader(),
    TableReader(),
    MarkerTableReader(),
]
_FORMAT_SYNONYMS = {"jsonl": "json", **dict.fromkeys(("csv", "tsv", "xlsx"), "table")}


def register_reader(reader: PairReader) -> None:
    """Add `reader` before all other readers, replacing any reader with the same name.

    Raises:
        ConfigurationError: `reader` is not an instance that implements `PairReader`.
    """
    if isinstance(reader, type) or not isinstance(reader, PairReader):
        raise ConfigurationError(
            f"`reader` must be an instance with name, can_read and read_rows, got {reader!r}."
        )
    _readers[:] = [reader, *(other for other in _readers if other.name != reader.name)]


def get_reader(format_name: str) -> PairReader:
    """Return the reader with the name `format_name`, in any case.

    Raises:
        ConfigurationError: No reader has that name.
    """
    readers: dict[str, PairReader] = {name: JsonReader(name) for name in RECORD_FORMATS}
    # JsonReader delegates to the built-in table readers, according to the file's content.
    readers |= {
        reader.name.casefold(): reader
        for reader in _readers
        if not isinstance(reader, TableReader | MarkerTableReader)
    }
    name = format_name.casefold()
    reader = readers.get(name) or readers.get(_FORMAT_SYNONYMS.get(name, ""))
    if reader is None:
        raise ConfigurationError(
            f"`format` must be one of {', '.join(sorted(readers))}, got {format_name!r}."
        )
    return reader


def find_reader(file: InputFile) -> PairReader | None:
    """Return the first reader that can read `file`, or None, leaving `file.stream` at offset 0."""
    for reader in _readers:
        is_match = reader.can_read(file)
        file.stream.seek(0)
        if is_match:
            return reader
    return None
