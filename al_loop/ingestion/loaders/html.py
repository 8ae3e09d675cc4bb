"""Loads the content of HTML files, without navigation, banners and hidden elements."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from al_loop.formats.input_file import InputFile
from al_loop.formats.rows import InvalidFileError
from al_loop.ingestion.loaders.passages import (
    Passage,
    is_note_marker,
    iter_block_passages,
    join_table_cells,
)

MAX_HTML_BYTES = 100_000_000

_HEADING_TAGS = {"h1", "h2", "h3", "h4", "h5", "h6"}
_BLOCK_TAGS = {
    *_HEADING_TAGS,
    *("address", "article", "aside", "blockquote", "body", "caption", "center", "dd", "details"),
    *("div", "dl", "dt", "fieldset", "figcaption", "figure", "footer", "form", "header", "hr"),
    *("legend", "li", "main", "ol", "p", "pre", "section", "summary", "table", "td", "th", "tr"),
    "ul",
}
_NON_TEXT_TAGS = {
    *("audio", "button", "canvas", "dialog", "head", "iframe", "math", "nav", "noscript"),
    *("object", "rp", "rt", "script", "select", "style", "svg", "template", "textarea", "title"),
    "video",
}
_PAGE_LEVEL_TAGS = {"aside", "footer", "header"}
"""These are content inside an article or a section, and boilerplate outside."""
_BOILERPLATE_ROLES = {
    *("banner", "complementary", "contentinfo", "dialog", "doc-noteref", "doc-pagebreak"),
    *("doc-toc", "menu", "menubar", "navigation", "search", "toolbar"),
}
_BOILERPLATE_NAME = re.compile(
    r"((site|main|top|side|page|global|primary)[-_]?)?"
    r"(nav(bar|box|igation)?|menu|breadcrumbs?|sidebar|header|footer|masthead|pagination|toc)"
    r"|cookie[-_]?(banner|bar|consent|notice)|skip-link|mw-editsection",
    re.IGNORECASE,
)
_HIDDEN_STYLE = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
_REFERENCE = re.compile(r"\[[^\]]{1,20}\]|\d{1,3}")
_HTML_SPACE = re.compile(r"[ \t\r\n\f]+")
# The parser reads an undeclared encoding as Latin-1, where a browser assumes Windows-1252.
_WINDOWS_1252 = {code: bytes([code]).decode("cp1252", "replace") for code in range(0x80, 0xA0)}
_MAIN = "//main[not(@hidden)] | //*[@role='main']"


class HtmlLoader:
    """Loads each paragraph, heading, list item and table row as a passage."""

    suffixes = (".html", ".htm", ".xhtml")

    def load_passages(self, file: InputFile) -> Iterator[Passage]:
        root = _parse_html(file)
        try:
            blocks = [] if root is None else _extract_blocks(root)
        except RecursionError:
            raise InvalidFileError(
                "it is nested hundreds of levels deep. Save it as PDF."
            ) from None
        if not blocks:
            raise InvalidFileError(
                "the page has no text outside its navigation. If scripts build it, "
                "save it from a browser as a complete page or as PDF."
            )
        return iter_block_passages(file.document_name, blocks)


def _parse_html(file: InputFile) -> Any:
    from lxml import etree

    file.reject_binary_format()
    content = file.stream.read(MAX_HTML_BYTES + 1)
    if len(content) > MAX_HTML_BYTES:
        raise InvalidFileError(f"it is over {MAX_HTML_BYTES:,} bytes. Split it.")
    encoding = None  # The parser then follows the byte order mark or the declared charset.
    with suppress(UnicodeDecodeError):
        content.decode()
        encoding = "utf-8"
    parser = etree.HTMLParser(encoding=encoding, remove_comments=True, huge_tree=True)
    root = etree.fromstring(content, parser) if content.strip() else None
    if errors := parser.error_log.filter_from_fatals():  # The rest of the page would be lost.
        raise InvalidFileError(
            f"line {errors[0].line} cannot be parsed: {errors[0].message.strip()}. "
            "Save it from a browser, as UTF-8."
        )
    return root


def _extract_blocks(root: Any) -> list[str]:
    extractor = _BlockExtractor(_count_characters(root))
    main_elements = root.xpath(_MAIN)
    extractor.visit_element(main_elements[0] if len(main_elements) == 1 else root)
    extractor.end_block()
    return extractor.blocks


def _count_characters(element: Any) -> int:
    texts = element.xpath(".//text()[not(ancestor::script or ancestor::style or ancestor::a)]")
    return sum(len(text.strip()) for text in texts)


class _BlockExtractor:
    """Collects the visible text of each block, in document order."""

    def __init__(self, page_length: int) -> None:
        self.blocks: list[str] = []
        self._page_length = page_length
        self._parts: list[str] = []
        self._has_unlinked_word = False

    def end_block(self) -> None:
        # A block that consists of links is a menu entry, whatever its markup.
        if self._has_unlinked_word:
            lines = "".join(self._parts).translate(_WINDOWS_1252).split("\n")
            self.blocks.append("\n".join(re.sub(" +", " ", line).strip() for line in lines).strip())
        self._parts, self._has_unlinked_word = [], False

    def visit_element(self, element: Any, is_link: bool = False, is_pre: bool = False) -> None:
        tag = element.tag
        is_block = tag in _BLOCK_TAGS
        if is_block:
            self.end_block()
        if not isinstance(tag, str) or self._is_boilerplate(element):
            return
        if tag == "tr":
            self._visit_row(element)
            return
        if tag == "br":
            self._parts.append("\n")
        is_pre = is_pre or tag == "pre"
        is_link = is_link or (tag == "a" and "href" in element.attrib)
        self._add_text(element.text, is_link, is_pre)
        for child in element:
            self.visit_element(child, is_link, is_pre)
            self._add_text(child.tail, is_link, is_pre)
        if is_block:
            self.end_block()

    def _visit_row(self, row: Any) -> None:
        cells = []
        for cell in row:
            extractor = _BlockExtractor(self._page_length)
            if not any(child.tag in _BLOCK_TAGS for child in cell.iterdescendants()):
                for link in cell.iter("a"):  # In a table of data, a linked name is content.
                    link.attrib.pop("href", None)
            extractor.visit_element(cell)
            extractor.end_block()
            cells.append(extractor.blocks)
        self.blocks += join_table_cells(cells)

    def _add_text(self, text: str | None, is_link: bool, is_pre: bool) -> None:
        if text:
            self._parts.append(text if is_pre else _HTML_SPACE.sub(" ", text))
            self._has_unlinked_word |= not is_link and re.search(r"\w", text) is not None

    def _is_boilerplate(self, element: Any) -> bool:
        tag, get = element.tag, element.attrib.get
        if tag == "sup":
            text = "".join(element.itertext()).strip()
            is_reference = element.find(".//a") is not None and _REFERENCE.fullmatch(text)
            return bool(is_reference) or is_note_marker("".join(self._parts[-3:]), text)
        if tag in _NON_TEXT_TAGS or get("role") in _BOILERPLATE_ROLES:
            return True
        # LibreOffice marks a page's header and footer with `title`.
        names = f"{get('class', '')} {get('id', '')} {get('title', '') if tag == 'div' else ''}"
        is_marked = (
            get("hidden") is not None
            or get("aria-hidden") == "true"
            or _HIDDEN_STYLE.search(get("style", "")) is not None
        )
        if tag in ("html", "body"):
            return False
        if is_marked or (tag in _PAGE_LEVEL_TAGS and not _is_in_content(element)):
            return True
        # A name is weak evidence: a wrapper such as <div class="sidebar"> may hold the content.
        return (
            tag not in (*_HEADING_TAGS, "tr", "td", "th", "section")
            and any(map(_BOILERPLATE_NAME.fullmatch, names.split()))
            and 2 * _count_characters(element) <= self._page_length
        )


def _is_in_content(element: Any) -> bool:
    return next(element.iterancestors("article", "main", "section"), None) is not None
