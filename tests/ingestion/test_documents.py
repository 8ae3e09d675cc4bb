"""PDF, DOCX and HTML. The fixtures are written by tests/support/document_writers.py."""

import gzip
import io
import re

import docx
import pypdfium2 as pdfium
import pytest
from docx.oxml.parser import parse_xml

import al_loop
from al_loop.data.pages import add_page, split_page
from al_loop.exceptions import InvalidInputError
from al_loop.export.entities import EntityResolver
from al_loop.ingestion.ingester import Ingester
from al_loop.ingestion.loaders.pdf_layout import Line, iter_paragraphs
from al_loop.ingestion.loaders.registry import is_raw_text, read_passages
from tests.support.document_writers import FIXTURE_DIRECTORY, PARAGRAPHS, TITLE, VARIANTS

TERMS = ["Mara Lind", "Trondheim", "Ivo Brandt", "Hewlett-Packard", "Zoë Sandén", "Bergen"]
TERMS += ["Yuki Tanabe", "Sapporo", "Ada King", "Zeta Press", "Rome", "Oslo", "Acme Rockets"]
PDF = (FIXTURE_DIRECTORY / "libreoffice.pdf").read_bytes()
DOCX = (FIXTURE_DIRECTORY / "libreoffice.docx").read_bytes()


def read_blocks(path):
    return [" ".join(passage.text.split()) for passage in read_passages(path, None, None)]


def ingest_rows(path):
    return al_loop.ingest(path, terms=TERMS)[["text", "head", "tail"]].to_numpy().tolist()


@pytest.mark.parametrize("name", VARIANTS)
def test_document_yields_pairs_of_plain_text(write_file, name):
    path = FIXTURE_DIRECTORY / name
    assert is_raw_text(path)
    blocks = [block.replace("- ", "-") for block in read_blocks(path)]
    assert blocks == [TITLE, *PARAGRAPHS]
    assert ingest_rows(path) == ingest_rows(write_file("\n\n".join(PARAGRAPHS)))


@pytest.mark.parametrize(("name", "content"), [("a.PDF.gz", gzip.compress(PDF)), ("download", PDF)])
def test_pdf_sentence_names_its_first_page(write_file, name, content):
    path = write_file(content, name=name)
    pages = {p.head_text: split_page(p.document) for p in Ingester(terms=TERMS).iter_pairs(path)}
    # The sentences of Zoë Sandén and Mara Lind end a page later than they start.
    expected = {"Ivo Brandt": 1, "Zoë Sandén": 1, "Acme Rockets": 2, "Yuki Tanabe": 2}
    assert pages == {
        head: (path.as_posix(), page) for head, page in (expected | {"Mara Lind": 2}).items()
    }


def test_rotated_pdf_yields_same_text(tmp_path):
    document = pdfium.PdfDocument(PDF)
    for page in document:
        width, height = page.get_size()
        for page_object in list(page.get_objects(max_depth=1)):
            page_object.transform(pdfium.PdfMatrix(0, 1, -1, 0, height, 0))
        page.set_mediabox(0, 0, height, width)
        page.set_rotation(90)
        page.gen_content()
    document.save(path := tmp_path / "a.pdf")
    assert read_blocks(path) == read_blocks(FIXTURE_DIRECTORY / "libreoffice.pdf")


def test_entity_joins_span_the_pages_of_a_document():
    def make_pair(name, document):
        head = al_loop.Span(0, len(name), "PER")
        tail = al_loop.Span(len(name) + 5, len(name) + 9, "LOC")
        return al_loop.Pair(document, f"{name} saw Rome.", head, tail, (), document)

    pairs = [
        make_pair("Sherlock Holmes", add_page("a.pdf", 1)),
        make_pair("Holmes", add_page("a.pdf", 2)),
        make_pair("Holmes", add_page("b.pdf", 1)),
    ]
    resolver = EntityResolver(pairs, {})
    names = [resolver.get_nodes(pair)[0].name for pair in pairs]
    assert names == ["Sherlock Holmes", "Sherlock Holmes", "Holmes"]


def append_scanned_page(content=None):
    document = pdfium.PdfDocument(content) if content else pdfium.PdfDocument.new()
    page, image = document.new_page(100, 100), pdfium.PdfImage.new(document)
    image.set_bitmap(pdfium.PdfBitmap.new_native(8, 8, pdfium.raw.FPDFBitmap_Gray))
    page.insert_obj(image)
    page.gen_content()
    document.save(stream := io.BytesIO())
    return stream.getvalue()


def save_docx(document):
    document.save(stream := io.BytesIO())
    return stream.getvalue()


@pytest.mark.parametrize(
    ("name", "make_content", "cause"),
    [
        ("a.pdf", append_scanned_page, "scanned .* OCR"),
        ("a.pdf", (FIXTURE_DIRECTORY / "encrypted.pdf").read_bytes, "encrypted .* password"),
        ("a.pdf", lambda: PDF[: len(PDF) // 2], "damaged"),
        ("a.pdf", lambda: b"%PDF-1.7\nnothing\n%%EOF", "damaged"),
        ("a.pdf", lambda: b"", "not a PDF"),
        ("a.pdf", lambda: DOCX, "a DOCX document"),
        ("a.docx", lambda: DOCX[:-100], "damaged"),
        ("a.docx", lambda: b"\xd0\xcf\x11\xe0" + bytes(100), "encrypted .* password"),
        ("a.docx", lambda: save_docx(docx.Document()), "no text"),
        ("a.html", lambda: b"<nav>Home</nav><script>render()</script>", "no text"),
        ("a.html", lambda: b"", "no text"),
        ("a.html", lambda: b"<div>" * 5_000 + b"Bo", "nested|cannot be parsed"),
        ("a.rtf", lambda: rb"{\rtf1 Bo}", "an RTF document"),
    ],
)
def test_unreadable_document_error_names_cause(write_file, name, make_content, cause):
    with pytest.raises(InvalidInputError, match=f"{name}: .*({cause})"):
        al_loop.ingest(write_file(make_content(), name=name), terms=TERMS)


def test_scanned_pages_are_reported_once(write_file, caplog):
    assert ingest_rows(write_file(append_scanned_page(PDF), name="a.pdf"))
    assert caplog.text.count("1 of 4 pages have no text: 4.") == 1


@pytest.mark.parametrize(
    ("limit", "name"),
    [
        ("pdf.MAX_PDF_PAGES", "libreoffice.pdf"),
        ("pdf.MAX_PDF_BYTES", "libreoffice.pdf"),
        ("docx.MAX_DOCX_BYTES", "libreoffice.docx"),
        ("html.MAX_HTML_BYTES", "libreoffice.html"),
    ],
)
def test_oversized_document_raises_error(monkeypatch, limit, name):
    monkeypatch.setattr(f"al_loop.ingestion.loaders.{limit}", 2)
    with pytest.raises(InvalidInputError, match=r"over 2 .* Split it"):
        read_blocks(FIXTURE_DIRECTORY / name)


def make_page(page_number, *rows):
    """Lay out rows of (baseline, text) or (baseline, text, size), at half an em per character."""
    return [
        Line(text, page_number, 50, 50 + len(text) * size / 2, baseline, 800, size)
        for baseline, text, size in ((*row, 10)[:3] for row in rows)
    ]


def test_pdf_paragraph_continues_past_footnote_and_empty_page():
    first = [
        (688, "The firm that Mara Lind had founded in Oslo"),
        (700, "was bought, after a long dispute, by Ada"),
    ]
    pages = [
        make_page(1, *first, (730, "1 A note on the dispute.", 8), (770, "- 1 -")),
        [],
        make_page(3, (70, "King and by her brother, in the year"), (82, "1998"), (770, "- 3 -")),
    ]
    assert [(page, re.split("\n|(\f+)", text)) for page, text in iter_paragraphs(pages)] == [
        (1, [first[0][1], None, first[1][1], "\f\f", pages[2][0].text, None, "1998"]),
        (1, ["1 A note on the dispute."]),
    ]


def test_pdf_lines_that_differ_in_a_number_are_not_headers():
    pages = [
        make_page(
            number, (40, f"Report, sheet {number + 10}"), (80, f"Bo paid {number * 7} euros.")
        )
        for number in (1, 2, 3)
    ]
    texts = " ".join(text for _, text in iter_paragraphs(pages)).split()
    assert " ".join(texts) == "Bo paid 7 euros. Bo paid 14 euros. Bo paid 21 euros."


def test_docx_keeps_only_visible_content(write_file):
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "Running header"
    paragraph = document.add_paragraph("Ada ")
    namespace = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
    for tag, content in [
        ("moveFrom", "<w:r><w:t>Moved </w:t></w:r>"),
        ("ins", "<w:r><w:t>Ki</w:t></w:r>"),
        ("hyperlink", "<w:r><w:t>ng</w:t></w:r>"),
    ]:
        paragraph._p.append(parse_xml(f"<w:{tag} {namespace}>{content}</w:{tag}>"))
    paragraph.add_run("12").font.superscript = True
    paragraph.add_run(" secretly").font.hidden = True
    paragraph.add_run(" left.")
    document.styles.add_style("TOC1", 1)
    document.add_paragraph("Contents entry", "TOC1")
    for cell, text in zip(document.add_table(1, 2).rows[0].cells, ["Bo", "Rome"], strict=True):
        cell.text = text
    path = write_file(save_docx(document), name="a.docx")
    assert read_blocks(path) == ["Ada King left.", "Bo | Rome"]


WEB_PAGE = """<html><head><title>Site</title><style>p {}</style></head><body>
<header>Banner</header><nav>Menu</nav><div class="cookie-banner">We use cookies.</div>
<ul><li><a href="/">Home</a><li><a href="/a">About</a></ul>
<div class="sidebar"><article><header><h1>Zoë’s news</h1></header>
<p><a href="/k">Ada <b>K</b>ing</a><sup><a href="#n">[1]</a></sup> runs
Acme &amp; Co, on 9 m<sup>2</sup>.<!-- draft --><span hidden>Hidden.</span>
<p>Bo left.<div>Cy stayed.</div>
<table><tr><td><a href="/b">Bo</a><td><a href="/r">Rome</a></table></article></div>
<footer>Imprint</footer></body></html>"""


@pytest.mark.parametrize(
    ("declaration", "encoding"),
    [
        ("", "utf-8"),
        ("", "utf-8-sig"),
        ("", "utf-16"),
        ("", "cp1252"),
        ("<meta charset=windows-1252>", "cp1252"),
    ],
)
def test_html_keeps_only_content(write_file, declaration, encoding):
    content = WEB_PAGE.replace("<head>", f"<head>{declaration}").replace("\n", "\r\n")
    assert read_blocks(write_file(content.encode(encoding), name="a.htm")) == [
        "Zoë’s news",
        "Ada King runs Acme & Co, on 9 m2.",
        "Bo left.",
        "Cy stayed.",
        "Bo | Rome",
    ]
