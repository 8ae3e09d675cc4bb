"""Opens a plain or gzipped input file and reads its lines."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, cast

from al_loop.exceptions import InvalidInputError
from al_loop.formats.binary_formats import PARQUET_SIGNATURE, describe_binary_format
from al_loop.formats.rows import InvalidFileError

MAX_DOCUMENT_LENGTH = 500_000_000
"""The most characters that are parsed in one call. DocRED's largest file has 437 million."""

_GZIP_MAGIC = b"\x1f\x8b"
_PREFIX_BYTES = 1 << 16
_SAVE_AS_UTF8 = 'Save it as UTF-8 ("CSV UTF-8" or xlsx in a spreadsheet).'


class InputFile:
    """An open input file. Each method reads it from the start.

    Attributes:
        stream: The seekable binary content, decompressed if the file is gzipped.
        path: The path of the file.
        root_directory: The directory in which the file was searched for, or else its parent.
        prefix: The first 64 KiB, decoded as UTF-8, for format detection.
    """

    def __init__(self, stream: BinaryIO, path: Path, root_directory: Path) -> None:
        self.stream, self.path, self.root_directory = stream, path, root_directory
        self.prefix = stream.read(_PREFIX_BYTES).decode("utf-8-sig", "replace")
        stream.seek(0)

    @property
    def document_name(self) -> str:
        """The path as a value for `Pair.document`, with undecodable bytes replaced."""
        return self.path.as_posix().encode(errors="replace").decode()

    @property
    def is_workbook(self) -> bool:
        return self.prefix.startswith("PK\x03\x04")

    @property
    def is_parquet(self) -> bool:
        return self.prefix.startswith(PARQUET_SIGNATURE.decode()) and "\0" in self.prefix

    def reject_binary_format(self) -> None:
        """Raise InvalidFileError, naming the format, if the file has a known binary signature."""
        if description := describe_binary_format(self.stream):
            raise InvalidFileError(description)
        self.stream.seek(0)

    def iter_lines(self) -> Iterator[str]:
        """Yield each line with its line terminator, which character offsets include."""
        self.reject_binary_format()
        if "\0" in self.prefix[:100]:
            raise InvalidFileError(f"it is binary or UTF-16, not UTF-8 text. {_SAVE_AS_UTF8}")
        # Escaping a bad byte, rather than failing on it, lets the message name its line.
        text = io.TextIOWrapper(self.stream, "utf-8-sig", "surrogateescape", newline="")
        try:
            for line_number, line in enumerate(
                iter(lambda: text.readline(MAX_DOCUMENT_LENGTH), ""), 1
            ):
                if len(line) == MAX_DOCUMENT_LENGTH:
                    raise InvalidFileError(
                        f"line {line_number} is over {MAX_DOCUMENT_LENGTH:,} characters. Split it."
                    )
                if not line.isascii():
                    try:
                        line.encode()
                    except UnicodeEncodeError:
                        raise InvalidFileError(
                            f"line {line_number} is not UTF-8. {_SAVE_AS_UTF8}"
                        ) from None
                yield line
        finally:
            if not self.stream.closed:
                text.detach()

    def read_text(self) -> str:
        lines, size = [], 0
        for line in self.iter_lines():
            size += len(line)
            if size > MAX_DOCUMENT_LENGTH:
                raise InvalidFileError(
                    f"it is one document of over {MAX_DOCUMENT_LENGTH:,} characters. Split it."
                )
            lines.append(line)
        return "".join(lines)


def get_suffix(path: Path) -> str:
    """Return the lowercase suffix of `path`, ignoring a final ".gz"."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def open_input_file(path: Path, root_directory: Path | None = None) -> Iterator[InputFile]:
    """Open `path`, and convert any read error into an InvalidInputError that names the file."""
    try:
        with path.open("rb") as file:
            # Format detection reads the prefix twice, which a pipe does not allow.
            stream: BinaryIO = file if file.seekable() else io.BytesIO(file.read())
            is_gzipped = stream.read(len(_GZIP_MAGIC)) == _GZIP_MAGIC
            stream.seek(0)
            content = cast(BinaryIO, gzip.GzipFile(fileobj=stream)) if is_gzipped else stream
            yield InputFile(content, path, root_directory or path.parent)
    except InvalidFileError as error:
        raise InvalidInputError(f"{path}: {error}") from None
    except EOFError, zlib.error, gzip.BadGzipFile:
        raise InvalidInputError(
            f"{path}: the gzip data is corrupt or truncated. Copy it again."
        ) from None
    except OSError as error:
        raise InvalidInputError(f"{path}: cannot be read: {error.strerror}.") from None
