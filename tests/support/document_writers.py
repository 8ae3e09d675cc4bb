"""Writes documents with LibreOffice and Chromium, for the fixtures and the documents benchmark.

`python -m tests.support.document_writers` rewrites the fixtures in tests/ingestion/documents.
Pages are small and have a running header and a page number, so that sentences cross them.
"""

import json
import subprocess
import tempfile
from html import escape
from pathlib import Path

from tests.support.browser import launch_chromium

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "ingestion" / "documents"
HEADER = "Quarterly Bulletin of Zeta Press"
TITLE = "Notes from the north"
# Model-written.
PARAGRAPHS = [
    (
        "Mara Lind founded Norvik Pharmaceuticals in Trondheim after a long search for money that"
        " took most of a year and brought her to nearly every bank on the coast. The first office"
        " of the firm stood next to the harbour, in a building that Ivo Brandt had bought from "
        "Hewlett-Packard when the shipping trade was at its lowest and nobody else wanted it."
    ),
    (
        "Dr. Zoë Sandén joined the board in the second year, and she persuaded the other members,"
        " who had doubted the plan from the start and said so at every meeting, to open a "
        "laboratory in Bergen. The laboratory was small, but its staff worked through the winter "
        "and the following spring on a test that was later sold under licence to Acme Rockets and"
        " to a hospital in Oslo."
    ),
    (
        "Yuki Tanabe, who had studied chemistry in Sapporo and then taught it for eleven years to"
        " students who mostly wanted to be somewhere else, took over the laboratory when its "
        "first director retired to New Haven. Under her the firm grew to three hundred people, "
        "moved twice, survived a fire and a lawsuit, and in the end was sold by Mara Lind to Ada "
        "King."
    ),
]

_FLAT_ODT = """<?xml version="1.0" encoding="UTF-8"?>
<office:document xmlns:office="urn:oasis:names:tc:opendocument:xmlns:office:1.0"
 xmlns:style="urn:oasis:names:tc:opendocument:xmlns:style:1.0"
 xmlns:text="urn:oasis:names:tc:opendocument:xmlns:text:1.0"
 xmlns:fo="urn:oasis:names:tc:opendocument:xmlns:xsl-fo-compatible:1.0"
 office:version="1.3" office:mimetype="application/vnd.oasis.opendocument.text">
<office:styles><style:style style:name="Title" style:family="paragraph">
 <style:text-properties fo:font-size="14pt"/></style:style>
<style:style style:name="Body" style:family="paragraph">
 <style:paragraph-properties fo:margin-top="2mm"/><style:text-properties fo:font-size="10pt"/>
</style:style></office:styles>
<office:automatic-styles><style:page-layout style:name="Small">
 <style:page-layout-properties fo:page-width="130mm" fo:page-height="75mm" fo:margin="6mm">
 <style:columns fo:column-count="{column_count}" fo:column-gap="6mm"/>
 </style:page-layout-properties>
 <style:header-style><style:header-footer-properties fo:margin-bottom="4mm"/></style:header-style>
 <style:footer-style><style:header-footer-properties fo:margin-top="4mm"/></style:footer-style>
</style:page-layout></office:automatic-styles>
<office:master-styles><style:master-page style:name="Standard" style:page-layout-name="Small">
 <style:header><text:p text:style-name="Body">{header}</text:p></style:header>
 <style:footer><text:p text:style-name="Body">Page <text:page-number/></text:p></style:footer>
</style:master-page></office:master-styles>
<office:body><office:text><text:p text:style-name="Title">{title}</text:p>{body}</office:text>
</office:body></office:document>"""

_WEB_PAGE = """<!doctype html><html lang="en"><meta charset="utf-8"><title>{header}</title>
<style>body {{ font: 10pt serif; margin: 0 }} h1 {{ font-size: 14pt; margin: 0 }}
#text {{ columns: {column_count} }} @media print {{ .menu, footer {{ display: none }} }}</style>
<div class="menu"><a href="a.html">Home</a> | <a href="b.html">Offices in Oslo and Rome</a></div>
<div id="text"><h1>{title}</h1>{body}</div><footer>Published by Zeta Press in Rome.</footer></html>
"""


def _fill_template(template, paragraph_template, title, paragraphs, column_count):
    body = "".join(paragraph_template.format(escape(text, quote=False)) for text in paragraphs)
    return template.format(header=HEADER, title=escape(title), body=body, column_count=column_count)


def write_with_libreoffice(documents, directory, suffix, column_count=1):
    """Write `directory`/NAME.`suffix` for each NAME: (title, paragraphs) of `documents`."""
    with tempfile.TemporaryDirectory() as scratch:
        sources = [Path(scratch, f"{name}.fodt") for name in documents]
        for source, content in zip(sources, documents.values(), strict=True):
            paragraph = '<text:p text:style-name="Body">{}</text:p>'
            source.write_text(_fill_template(_FLAT_ODT, paragraph, *content, column_count), "utf-8")
        profile = f"-env:UserInstallation={Path(scratch, 'profile').as_uri()}"
        command = ["soffice", profile, "--headless", "--convert-to", suffix, "--outdir", directory]
        for start in range(0, len(sources), 100):  # LibreOffice ignores arguments past about 250.
            subprocess.run([*command, *sources[start:][:100]], check=True, capture_output=True)


def write_with_chromium(documents, directory, suffix, column_count=1):
    """Print each document as PDF, with the browser's own header and footer, or save its DOM."""
    directory.mkdir(parents=True, exist_ok=True)
    with launch_chromium() as browser:
        page = browser.new_page()
        for name, content in documents.items():
            page.set_content(_fill_template(_WEB_PAGE, "<p>{}</p>", *content, column_count))
            path = directory / f"{name}.{suffix}"
            if suffix == "html":
                path.write_text(page.content(), "utf-8")
            else:
                margin = {"top": "16mm", "bottom": "16mm", "left": "6mm", "right": "6mm"}
                size = {"width": "130mm", "height": "80mm", "margin": margin}
                page.pdf(path=path, display_header_footer=True, **size)


VARIANTS = {
    "libreoffice.pdf": (write_with_libreoffice, 1),
    "libreoffice-columns.pdf": (write_with_libreoffice, 2),
    "chromium.pdf": (write_with_chromium, 1),
    "chromium-columns.pdf": (write_with_chromium, 2),
    "libreoffice.docx": (write_with_libreoffice, 1),
    "libreoffice.html": (write_with_libreoffice, 1),
    "chromium.html": (write_with_chromium, 1),
}
"""Maps a file name to its writer and column count."""


def write_fixtures():
    for file_name, (write_documents, column_count) in VARIANTS.items():
        name, suffix = file_name.split(".")
        write_documents({name: (TITLE, PARAGRAPHS)}, FIXTURE_DIRECTORY, suffix, column_count)
    options = {
        "EncryptFile": {"type": "boolean", "value": "true"},
        "DocumentOpenPassword": {"type": "string", "value": "fixture"},
    }
    output_filter = f"pdf:writer_pdf_Export:{json.dumps(options)}"
    write_with_libreoffice({"encrypted": (TITLE, [])}, FIXTURE_DIRECTORY, output_filter)


if __name__ == "__main__":
    write_fixtures()
