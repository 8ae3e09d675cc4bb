"""Loads PDF files through PDFium, as paragraphs that may cross columns and pages."""

import ctypes
import logging
import math
import re
import unicodedata
from collections.abc import Iterator
from contextlib import closing
from statistics import median
from typing import Any

from al_loop.data.pages import add_page
from al_loop.formats.input_file import InputFile
from al_loop.formats.rows import InvalidFileError
from al_loop.ingestion.loaders.passages import NOTE_MARKER, Passage
from al_loop.ingestion.loaders.pdf_layout import Line, iter_paragraphs

MAX_PDF_PAGES = 10_000
MAX_PDF_BYTES = 1_000_000_000

_PDF_SIGNATURE = b"%PDF-"
_TRAILER_BYTES = 1 << 16
_DAMAGED_MESSAGE = "it is a damaged or truncated PDF. Copy or export it again."
_OCR_REMEDY = "Add a text layer with OCR, for example with OCRmyPDF."
# PDFium reports a hyphen at the end of a line as U+0002, with no line break after it.
_LINE = re.compile(r"[^\s\x02][^\r\n\x02]*\x02?")
# Fonts map some glyphs to ligatures, radicals and Arabic presentation forms.
_PRESENTATION_FORM = re.compile("[\u2e80-\u2fd5\ufb00-\ufdff\ufe70-\ufefc]")
_UNMAPPED = re.compile("[\0\x01\x03-\x08\x0e-\x1f\ue000-\uf8ff\ufffd-\uffff]")

log = logging.getLogger(__name__)


class PdfLoader:
    """Loads each paragraph as a passage that names its first page. A form feed ends a page."""

    suffixes = (".pdf",)

    def load_passages(self, file: InputFile) -> Iterator[Passage]:
        pages = _read_pages(file)
        paragraphs = list(iter_paragraphs(pages))
        text = "".join("".join(line.text.split()) for page in pages for line in page)
        if not paragraphs:
            raise InvalidFileError(f"it has no text, as a scanned PDF has none. {_OCR_REMEDY}")
        if len(_UNMAPPED.findall(text)) > len(text) / 4:
            raise InvalidFileError(f"its fonts do not map glyphs to characters. {_OCR_REMEDY}")
        if empty_pages := [str(number) for number, page in enumerate(pages, 1) if not page]:
            log.warning(
                f"{file.path}: {len(empty_pages):,} of {len(pages):,} pages have no text: "
                f"{', '.join(empty_pages)}. Are they scanned? {_OCR_REMEDY}"
            )
        offset = 0
        for page_number, paragraph in paragraphs:
            document = add_page(file.document_name, page_number)
            yield Passage(document, offset, _UNMAPPED.sub(" ", paragraph))
            offset += len(paragraph) + 1


def _read_pages(file: InputFile) -> list[list[Line]]:
    import pypdfium2 as pdfium

    if _PDF_SIGNATURE not in file.stream.read(1024):
        file.reject_binary_format()
        raise InvalidFileError("it is not a PDF: it is damaged, or its suffix is wrong.")
    file.stream.seek(0)
    content = file.stream.read(MAX_PDF_BYTES + 1)
    if len(content) > MAX_PDF_BYTES:
        raise InvalidFileError(f"it is over {MAX_PDF_BYTES:,} bytes. Split it.")
    # PDFium would rebuild a truncated file, and return only some of its text.
    if b"%%EOF" not in content[-_TRAILER_BYTES:]:
        raise InvalidFileError(_DAMAGED_MESSAGE)
    try:
        with closing(pdfium.PdfDocument(content)) as document:
            if len(document) > MAX_PDF_PAGES:
                raise InvalidFileError(f"it has over {MAX_PDF_PAGES:,} pages. Split it.")
            pages = []
            for index in range(len(document)):
                with closing(document[index]) as page, closing(page.get_textpage()) as text_page:
                    pages.append(list(_iter_lines(text_page, page.get_bbox(), index + 1)))
            return pages
    except pdfium.PdfiumError as error:
        if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
            raise InvalidFileError(
                "it is an encrypted PDF. Save a copy without the password."
            ) from None
        raise InvalidFileError(_DAMAGED_MESSAGE) from None


def _iter_lines(text_page: Any, page_box: tuple[float, ...], page_number: int) -> Iterator[Line]:
    """Yield the lines of a page in the order in which they are drawn, which keeps columns apart."""
    from pypdfium2 import raw

    handle = text_page.raw
    # One code per character index, unlike the text that PDFium returns for a range.
    codes = (raw.FPDFText_GetUnicode(handle, index) for index in range(text_page.count_chars()))
    characters = "".join(chr(code if code <= 0x10FFFF else 0xFFFD) for code in codes)
    for match in _LINE.finditer(characters):
        indices = [index for index in range(*match.span()) if not characters[index].isspace()]
        samples = [_get_transform(handle, indices[len(indices) * k // 6]) for k in (1, 3, 5)]
        size = median(size for size, _ in samples)
        angle = samples[1][1]
        if 0.1 < angle % (math.pi / 2) < math.pi / 2 - 0.1:  # A diagonal watermark.
            continue
        # Coordinates follow the text's direction, so that a rotated page needs no special case.
        rotation = complex(math.cos(angle), -math.sin(angle))
        corners = [
            corner
            for index in (indices[0], indices[-1])
            for corner in _rotate_box(text_page.get_charbox(index, loose=True), rotation)
        ]
        bottom, top = sorted(corner.imag for corner in _rotate_box(page_box, rotation))
        baseline = median(
            (_get_origin(handle, indices[len(indices) * k // 6]) * rotation).imag for k in (1, 3, 5)
        )
        text = match[0]
        for marker in reversed(list(NOTE_MARKER.finditer(text))):
            rise = (_get_origin(handle, match.start() + marker.start()) * rotation).imag - baseline
            if rise > 0.2 * size:
                text = text[: marker.start()] + text[marker.end() :]
        yield Line(
            _normalize_text(text),
            page_number,
            left=min(corner.real for corner in corners),
            right=max(corner.real for corner in corners),
            baseline=top - baseline,
            page_height=top - bottom,
            size=size,
        )


def _get_transform(handle: Any, index: int) -> tuple[float, float]:
    """Return the font size in points and the angle in radians of the character at `index`."""
    from pypdfium2 import raw

    matrix = raw.FS_MATRIX()
    raw.FPDFText_GetMatrix(handle, index, matrix)
    size = raw.FPDFText_GetFontSize(handle, index) * math.hypot(matrix.a, matrix.b)
    return max(abs(size), 1.0), math.atan2(matrix.b, matrix.a)


def _get_origin(handle: Any, index: int) -> complex:
    from pypdfium2 import raw

    x, y = ctypes.c_double(), ctypes.c_double()
    raw.FPDFText_GetCharOrigin(handle, index, x, y)
    return complex(x.value, y.value)


def _rotate_box(box: tuple[float, ...], rotation: complex) -> tuple[complex, complex]:
    return complex(*box[:2]) * rotation, complex(*box[2:]) * rotation


def _normalize_text(text: str) -> str:
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    text = _PRESENTATION_FORM.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)
    return " ".join(text.replace("\x02", "-").split())
