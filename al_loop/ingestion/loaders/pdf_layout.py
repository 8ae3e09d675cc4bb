"""Rebuilds paragraphs from the lines of a PDF, without running headers and page numbers."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median

import regex

from al_loop.ingestion.word_breaks import UNSPACED

_MAX_MARGIN_LINES = 4
"""The number of lines at each edge of a page that can be a header or a footer."""
_MARGIN_POINTS, _OUTER_MARGIN_POINTS = 126, 36
_MAX_LEADING_RATIO = 1.25
"""A gap of more than this multiple of the usual line spacing separates two blocks."""
_MIN_COLUMN_WIDTH = 9
"""In ems. The lines of a narrower block are the items of a list."""
_PAGE_NUMBER = re.compile(
    r"[-–—\[(\s]*(?P<prefix>(?i:page|p\.|seite|página|pagina|side|第)\s*)?"
    r"((?P<number>\d{1,4})|(?=[ivx])x{0,3}(ix|iv|v?i{0,3}))"
    r"(?P<suffix>\s*(/|of|von|de|sur)\s*\d{1,4}|\s*[页頁])?[-–—\])\s]*"
)
_BULLET = re.compile(r"[•◦▪●■‣\uf0b7\uf0a7]")
_ENUMERATOR = re.compile(r"([-–*]|\d{1,2}[.)]|\(?[a-z]\))\s")
_CONTENTS_ENTRY = re.compile(r"(\. ?){6,}\s*\d+$")
_SENTENCE_END = re.compile(r"[.!?。！？।؟:]\W{0,3}$")
_SENTENCE_PUNCTUATION = re.compile(r"[,.!?](\s|$)|[，。、！？।؟]")
_FIRST_WORD = regex.compile(rf"[^\s{UNSPACED}]*.?")
_WIDE_CHARACTER = regex.compile(rf"[{UNSPACED}\p{{Hangul}}]")


@dataclass(frozen=True, slots=True, eq=False)
class Line:
    """A line of text. Lengths are in points, and `baseline` counts down from the page's top."""

    text: str
    page_number: int
    left: float
    right: float
    baseline: float
    page_height: float
    size: float

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def edge_distance(self) -> float:
        """The distance to the top or bottom edge of the page."""
        return min(self.baseline, self.page_height - self.baseline)

    def has_size(self, size: float) -> bool:
        return abs(self.size - size) < 0.06 * size


def iter_paragraphs(pages: Sequence[Sequence[Line]]) -> Iterator[tuple[int, str]]:
    """Yield the first page number and the text of each paragraph.

    A line ends with a line feed or, at the end of a page, with one form feed per page passed.
    """
    if not any(pages):
        return
    pages = list(map(_merge_line_fragments, pages))
    layout = _Layout(pages)
    excluded_lines = layout.find_running_lines()
    lines = [
        line
        for page in pages
        for line in page
        if line not in excluded_lines and not _CONTENTS_ENTRY.search(line.text)
    ]
    for paragraph in layout.group_lines(lines):
        parts = [paragraph[0].text]
        for previous, line in pairwise(paragraph):
            parts += ["\f" * (line.page_number - previous.page_number) or "\n", line.text]
        yield paragraph[0].page_number, "".join(parts)


def _merge_line_fragments(page: Sequence[Line]) -> list[Line]:
    """Merge the parts into which PDFium splits a line at a superscript or a change of font."""
    lines: list[Line] = []
    for line in page:
        previous = lines[-1] if lines else line
        gap, size = line.left - previous.right, max(line.size, previous.size)
        if lines and abs(line.baseline - previous.baseline) < 0.6 * size and abs(gap) < size:
            text = previous.text + " " * (gap > 0.1 * size) + line.text
            longer = max(previous, line, key=lambda each: len(each.text))
            lines[-1] = replace(longer, text=text, left=previous.left, right=line.right)
        else:
            lines.append(line)
    return lines


def _is_page_number(line: Line) -> bool:
    """Return whether `line` is a page number, and not a number such as a year on its own line."""
    match = _PAGE_NUMBER.fullmatch(line.text)
    if match is None:
        return False
    number = match["number"]
    return bool(match["prefix"] or match["suffix"]) or not number or int(number) <= line.page_number


class _Layout:
    """The body font size and the line spacing of a document, and the decisions that use them."""

    def __init__(self, pages: Sequence[Sequence[Line]]) -> None:
        self._pages = pages
        sizes = Counter[float]()
        gaps: defaultdict[int, list[float]] = defaultdict(list)
        for page in pages:
            for line in page:
                sizes[round(line.size, 1)] += len(line.text)
            for line, next_line in pairwise(page):
                gap = next_line.baseline - line.baseline
                if next_line.has_size(line.size) and 0.8 * line.size < gap < 3 * line.size:
                    gaps[round(line.size)].append(gap)
        self._body_size = max(sizes, key=sizes.__getitem__)
        # The lower quartile, since many gaps of a document with short paragraphs are between them.
        self._leadings = {size: sorted(values)[len(values) // 4] for size, values in gaps.items()}

    def _get_max_gap(self, line: Line) -> float:
        return _MAX_LEADING_RATIO * self._leadings.get(round(line.size), 1.3 * line.size)

    def find_running_lines(self) -> set[Line]:
        """Return the page numbers, and the margin lines that recur at one height."""
        running_lines = set()
        occurrences: defaultdict[tuple[object, ...], list[Line]] = defaultdict(list)
        for page in self._pages:
            for line in self._iter_margin_lines(page):
                # A browser prints the date and the URL there, also on a single page.
                is_small = line.size < self._body_size and not line.has_size(self._body_size)
                is_outermost = is_small and line.edge_distance < _OUTER_MARGIN_POINTS
                if is_outermost or _is_page_number(line):
                    running_lines.add(line)
                occurrences[line.text,].append(line)
                # A number may differ between occurrences only if it advances with the page.
                for number in re.finditer(r"\d{1,5}", line.text):
                    before, after = line.text[: number.start()], line.text[number.end() :]
                    occurrences[before, int(number[0]) - line.page_number, after].append(line)
        for lines in occurrences.values():
            for line, other in pairwise(lines):
                is_aligned = abs(line.baseline - other.baseline) < 2
                if is_aligned and 0 < other.page_number - line.page_number <= 2:
                    running_lines |= {line, other}
        return running_lines

    def _iter_margin_lines(self, page: Sequence[Line]) -> Iterator[Line]:
        """Yield the lines at the top and the bottom that a gap or their size sets apart."""
        rows = sorted(page, key=lambda line: line.baseline)
        for edge_rows in (rows, rows[::-1]):
            count = 0
            for index, line in enumerate(edge_rows[:_MAX_MARGIN_LINES]):
                if line.edge_distance > min(_MARGIN_POINTS, line.page_height / 4):
                    break
                inner = edge_rows[index + 1] if index + 1 < len(rows) else None
                if (
                    inner is None
                    or not inner.has_size(line.size)
                    or abs(inner.baseline - line.baseline) > self._get_max_gap(inner)
                    or _PAGE_NUMBER.fullmatch(line.text)
                ):
                    count = index + 1
            yield from edge_rows[:count]

    def group_lines(self, lines: Sequence[Line]) -> list[list[Line]]:
        """Group `lines`, which are in reading order, into paragraphs."""
        blocks: list[list[Line]] = []
        for line in lines:
            if blocks and self._is_directly_below(blocks[-1][-1], line):
                blocks[-1].append(line)
            else:
                blocks.append([line])
        widths = [
            width for block in blocks for width in [max(e.width for e in block)] * len(block[1:])
        ]
        column_width = median(widths or [line.width for line in lines] or [0])
        right_edges: dict[Line, float] = {}
        for block in blocks:
            right = max(line.right for line in block)
            # The longest line of a list or a table need not reach the edge of the column.
            if len(block) == 1 or not any(_SENTENCE_PUNCTUATION.search(e.text) for e in block):
                right = max(right, block[0].left + column_width)
            right_edges |= dict.fromkeys(block, right)

        paragraphs: list[list[Line]] = []
        body_paragraph: list[Line] = []
        for line in lines:
            paragraph = paragraphs[-1] if paragraphs else []
            # Footnotes and captions, in a smaller font, can interrupt a paragraph of the body.
            is_resumed = paragraph and paragraph[-1].size < line.size and body_paragraph
            if is_resumed and line.has_size(self._body_size):
                paragraph = body_paragraph
            if paragraph and self._is_continued(paragraph[-1], line, right_edges[paragraph[-1]]):
                paragraph.append(line)
                continue
            paragraphs.append([line])
            if line.has_size(self._body_size):
                body_paragraph = paragraphs[-1]
            elif line.size > self._body_size:
                body_paragraph = []
        return paragraphs

    def _is_directly_below(self, line: Line, next_line: Line) -> bool:
        return (
            line.page_number == next_line.page_number
            and next_line.has_size(line.size)
            and 0 < next_line.baseline - line.baseline <= self._get_max_gap(line)
            and max(line.left, next_line.left) < min(line.right, next_line.right)
        )

    def _is_continued(self, line: Line, next_line: Line, right_edge: float) -> bool:
        """Return whether `next_line` continues the paragraph that `line` is the last line of."""
        if not next_line.has_size(line.size) or _BULLET.match(next_line.text):
            return False
        is_finished = _SENTENCE_END.search(line.text) is not None
        if _ENUMERATOR.match(next_line.text) and is_finished:
            return False
        if not is_finished and (next_line.text[0].islower() or line.text[-1] in ",-\u2010"):
            return True
        is_new_column = (
            next_line.page_number > line.page_number or next_line.baseline < line.baseline + 1
        )
        if not is_new_column and not self._is_directly_below(line, next_line):
            return False
        # Cells that are far apart make a row of a table much wider than its text.
        length = len(line.text) + len(_WIDE_CHARACTER.findall(line.text))
        if line.width > 0.85 * length * line.size:
            return False
        # The line was wrapped if the next word, with a tolerance, would not have fitted on it.
        word_width = (
            len(_FIRST_WORD.match(next_line.text)[0]) * next_line.width / len(next_line.text)
        )
        return (
            right_edge - line.left >= _MIN_COLUMN_WIDTH * line.size
            and line.right + 1.3 * word_width + 2 * line.size > right_edge
        )
