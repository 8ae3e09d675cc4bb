"""Identifies binary file formats by their signatures, so that an error can name them."""

import re
import zipfile
from typing import BinaryIO

PARQUET_SIGNATURE = b"PAR1"

_EXPORT = "Export it as CSV, Parquet or JSON Lines."
_UNPACK = "Unpack it first; only gzip is read directly."
_INGEST = "It holds text, and no pairs or tables: pass it to `al-loop ingest` as a {} file."
_SAVE_AS_DOCX = "Save it as DOCX, PDF or plain text."
_SAVE_AS_XLSX = "Save it as xlsx or CSV."

# Both can be pure ASCII. Every other signature counts only in a file that is not text.
_ASCII_FORMATS = {
    rb"%PDF-\d": f"a PDF document. {_INGEST.format('.pdf')}",
    rb"\{\\rtf": f"an RTF document. {_SAVE_AS_DOCX}",
}
_BINARY_FORMATS = {
    rb"\xd0\xcf\x11\xe0": "an old Office file (xls, doc) or an encrypted one. "
    "Save it as xlsx or DOCX, without a password.",
    PARQUET_SIGNATURE: "a Parquet file, which is read only as pairs or texts. Export it as CSV.",
    rb"SQLite format 3": f"an SQLite database. {_EXPORT}",
    rb".{8}DUCK": f"a DuckDB database. {_EXPORT}",
    rb"ARROW1|FEA1|\xff\xff\xff\xff": f"an Arrow or Feather file. {_EXPORT}",
    rb"ORC": f"an ORC file. {_EXPORT}",
    rb"Obj\x01": f"an Avro file. {_EXPORT}",
    rb"\x89HDF": f"an HDF5 file. {_EXPORT}",
    rb"\x93NUMPY": f"a NumPy array. {_EXPORT}",
    rb"\x80[\x02-\x05]": f"a Python pickle, which could run code if loaded. {_EXPORT}",
    rb"RD[XAB][23]\n|X\n\0\0\0": f"an R data file. {_EXPORT}",
    rb"\$FL[23]": f"an SPSS file. {_EXPORT}",
    rb"<stata_dta>": f"a Stata file. {_EXPORT}",
    rb"BZh[1-9]": f"a bzip2 archive. {_UNPACK}",
    rb"\xfd7zXZ": f"an xz archive. {_UNPACK}",
    rb"\x28\xb5\x2f\xfd": f"a Zstandard archive. {_UNPACK}",
    rb"7z\xbc\xaf": f"a 7z archive. {_UNPACK}",
    rb"Rar!": f"a RAR archive. {_UNPACK}",
    rb".{257}ustar": f"a tar archive. {_UNPACK}",
    **{
        signature: f"a {name} image. Extract its text with OCR first."
        for name, signature in {
            "PNG": rb"\x89PNG",
            "JPEG": rb"\xff\xd8\xff",
            "GIF": rb"GIF8[79]a",
            "TIFF": rb"II\*\0|MM\0\*",
            "WebP": rb"RIFF.{4}WEBP",
        }.items()
    },
}
# Keyed by a pattern of a member's name, or of the media type in the member `mimetype`.
_ZIP_FORMATS = {
    r"^xl/workbook\.xml": "an xlsx workbook. Give it the suffix .xlsx, or save it as CSV.",
    r"^xl/workbook\.bin": f"an xlsb workbook. {_SAVE_AS_XLSX}",
    r"^word/": f"a DOCX document. {_INGEST.format('.docx')}",
    r"^ppt/": "a PowerPoint presentation. Save it as PDF.",
    r"opendocument\.spreadsheet": f"an OpenDocument spreadsheet (ods). {_SAVE_AS_XLSX}",
    r"opendocument\.": f"an OpenDocument file (odt, odp). {_SAVE_AS_DOCX}",
    r"application/epub": f"an EPUB book. {_SAVE_AS_DOCX}",
    r"\.iwa$": "an Apple Numbers or Pages file. Export it as xlsx or DOCX.",
    r"\.npy$": f"a NumPy archive. {_EXPORT}",
    r"/data\.pkl$": f"a PyTorch file. {_EXPORT}",
}


def describe_binary_format(stream: BinaryIO) -> str | None:
    """Return the name of the format of `stream` and a remedy, or None if it is unknown or text."""
    stream.seek(0)
    header = stream.read(1024)
    if header.startswith(b"PK\x03\x04"):
        return _describe_zip_format(stream)
    # The last character may be truncated.
    is_binary = b"\0" in header or "\ufffd" in header.decode(errors="replace")[:-1]
    formats = _ASCII_FORMATS | _BINARY_FORMATS if is_binary else _ASCII_FORMATS
    for signature, description in formats.items():
        if re.match(signature, header, re.DOTALL):
            return f"it is {description}"
    return None


def _describe_zip_format(stream: BinaryIO) -> str | None:
    stream.seek(0)
    # OpenDocument and EPUB store their media type uncompressed in the first member.
    media_types = re.findall("mimetype(application/[a-z.+]+)", stream.read(128).decode("latin-1"))
    try:
        with zipfile.ZipFile(stream) as archive:
            names = "\n".join(media_types + archive.namelist())
    except zipfile.BadZipFile, NotImplementedError, ValueError:
        return None
    for pattern, description in _ZIP_FORMATS.items():
        if re.search(pattern, names, re.MULTILINE):
            return f"it is {description}"
    return f"it is a zip archive. {_UNPACK}"
