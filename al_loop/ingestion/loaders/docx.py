"""Loads the body, tables, text boxes and notes of DOCX files, without headers and footers."""

import re
import zipfile
from collections.abc import Iterator
from typing import Any

from al_loop.formats.input_file import InputFile
from al_loop.formats.rows import InvalidFileError
from al_loop.ingestion.loaders.passages import (
    Passage,
    is_note_marker,
    iter_block_passages,
    join_table_cells,
)

MAX_DOCX_BYTES = 300_000_000

_W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_CHARACTERS = {
    f"{_W}tab": " ",
    f"{_W}ptab": " ",
    f"{_W}br": "\n",
    f"{_W}cr": "\n",
    f"{_W}noBreakHyphen": "-",
}
# Tracked deletions, properties, phonetic guides, and the second copy of each text box.
_SKIPPED_TAGS = {
    *(_W + name for name in ("del", "moveFrom", "pPr", "rPr", "rt")),
    "{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback",
}
_NAVIGATION_STYLE = re.compile(r"(toc|contents) ?\d|tableoffigures", re.IGNORECASE)
_FALSE_VALUES = ("0", "false", "off")


class DocxLoader:
    """Loads each paragraph and table row as a passage. A DOCX file has no fixed pages."""

    suffixes = (".docx",)

    def load_passages(self, file: InputFile) -> Iterator[Passage]:
        blocks = [block for root in _read_roots(file) for block in _iter_blocks(root)]
        if not blocks:
            raise InvalidFileError("it has no text. If it holds scanned pages, run OCR on it.")
        return iter_block_passages(file.document_name, blocks)


def _read_roots(file: InputFile) -> list[Any]:
    """Return the XML elements of the body, the footnotes and the endnotes."""
    import docx
    from docx.oxml.parser import parse_xml

    member_names = []
    try:
        archive = zipfile.ZipFile(file.stream)
        member_names = archive.namelist()
        if sum(member.file_size for member in archive.infolist()) > MAX_DOCX_BYTES:
            raise InvalidFileError(f"it unpacks to over {MAX_DOCX_BYTES:,} bytes. Split it.")
        document = docx.Document(file.stream)
        notes = [
            parse_xml(relationship.target_part.blob)
            for relationship in document.part.rels.values()
            if relationship.reltype.endswith(("/footnotes", "/endnotes"))
        ]
        return [document.element, *notes]
    except InvalidFileError:
        raise
    except Exception as error:  # python-docx propagates any exception of its parsers.
        if not any(name.startswith("word/") for name in member_names):
            file.reject_binary_format()
        raise InvalidFileError(
            "it is a damaged DOCX file, or in another format. "
            "Copy it again, or open it and save it as a Word document."
        ) from error


def _iter_blocks(element: Any) -> Iterator[str]:
    for child in element:
        if _is_skipped(child):
            continue
        if child.tag == f"{_W}p":
            text_boxes: list[Any] = []
            if text := "".join(_iter_texts(child, text_boxes)).strip():
                yield text
            for text_box in text_boxes:
                yield from _iter_blocks(text_box)
        elif child.tag == f"{_W}tr":
            yield from join_table_cells([list(_iter_blocks(cell)) for cell in child])
        else:
            yield from _iter_blocks(child)


def _iter_texts(element: Any, text_boxes: list[Any]) -> Iterator[str]:
    """Yield the text of a paragraph's runs, and append its text boxes to `text_boxes`."""
    previous_text = ""
    for child in element:
        if child.tag == f"{_W}t":
            yield child.text or ""
        elif child.tag == f"{_W}br" and child.get(f"{_W}type") in ("page", "column"):
            yield " "
        elif child.tag in _CHARACTERS:
            yield _CHARACTERS[child.tag]
        elif child.tag == f"{_W}txbxContent":
            text_boxes.append(child)
        elif not _is_skipped(child):
            text = "".join(_iter_texts(child, text_boxes))
            if not (_is_superscript(child) and is_note_marker(previous_text, text)):
                previous_text = previous_text[-3:] + text
                yield text


def _is_superscript(run: Any) -> bool:
    rise = _get_property(run, f"{_W}rPr/{_W}position", "0")
    alignment = _get_property(run, f"{_W}rPr/{_W}vertAlign", "")
    return alignment == "superscript" or not rise.startswith(("0", "-"))


def _is_skipped(element: Any) -> bool:
    """Return whether `element` is deleted, hidden or a part of the table of contents."""
    if element.tag == f"{_W}r":
        return _get_property(element, f"{_W}rPr/{_W}vanish", "false") not in _FALSE_VALUES
    if element.tag == f"{_W}p":
        style = _get_property(element, f"{_W}pPr/{_W}pStyle", "")
        return _NAVIGATION_STYLE.fullmatch(style) is not None
    if element.tag == f"{_W}sdt":
        gallery = _get_property(element, f"{_W}sdtPr/{_W}docPartObj/{_W}docPartGallery", "")
        return gallery == "Table of Contents"
    return element.tag in _SKIPPED_TAGS


def _get_property(element: Any, path: str, default: str) -> str:
    child = element.find(path)
    return default if child is None else str(child.get(f"{_W}val", "true"))
