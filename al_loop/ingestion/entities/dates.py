"""Finds dates, which are the tail of many relations and which most NER models do not tag."""

import re

from al_loop.data.pair import Span

DATE = "DATE"

_MONTH = (
    "(?:January|February|March|April|May|June|July|August|September|October|November|December"
    r"|(?:Jan|Feb|Mar|Apr|Jun|Jul|Aug|Sept?|Oct|Nov|Dec)\b\.?(?=\s+\d))"
)
_DAY = r"[0-3]?\d(?:st|nd|rd|th)?"
_YEAR = r"(?:1\d|20)\d\d"
_DATE = re.compile(
    rf"""(?<![\w$€£#.,])(?:
        {_YEAR}-[01]\d-[0-3]\d
        | [0-3]?\d[./][0-3]?\d[./]{_YEAR}
        | (?:{_DAY}\s+(?:of\s+)?{_MONTH} | {_MONTH}\s+{_DAY})(?:\s?,?\s+{_YEAR})?
        | (?:{_MONTH},?\s+)?{_YEAR}s?
    )(?![\w%]|[.,]\d)""",
    re.VERBOSE,
)

# A bare number is a count before a unit or a plural, or after a quantifier.
_COUNTED_NOUN = re.compile(
    r"""[\s-](?:[a-z]+(?:ed|al|ary|ian|ive)\s|new\s|more\s|other\s)?(?:
        (?!(?:as|was|has|is|his|its|this|thus|plus|perhaps|whereas|onwards|towards)\b)[a-z]+[^\Wsu]s
        | people|men|women|children|staff|personnel|cattle|sheep|aircraft|police|feet|square
        | per\s?cent|[mb]illion|k?m|[km]?g|ml|ft|ha|mph|rpm|[kMG](?:W|Hz|B)|USD|EUR|GBP|yen
    )\b""",
    re.VERBOSE,
)
_UNIT = re.compile(r"\s(?:k?m|[km]g|ml|ft|feet|met(?:re|er)s|miles|euros|dollars|tons|tonnes)\b")
_YEAR_CONTEXT = re.compile(
    r"(?:\b(?:in|since|until|till|during|before|after|early|late|mid|year|spring|summer|autumn"
    r"|winter|the|an?|his|her|its|their|our)|['’]s)[\s-]$|[-–]$",
    re.IGNORECASE,
)
_SENTENCE_INITIAL_PREPOSITION = re.compile(r"(?:By|From|Around)\s")
_QUANTIFIER = re.compile(
    r"\b(?:over|nearly|almost|some|than|at least|at most|total of|population of|No\.|room|page)\s$"
)


def _is_quantity(text: str, start: int, end: int) -> bool:
    before = text[max(0, start - 12) : start]
    if _UNIT.match(text, end):
        return True
    if _YEAR_CONTEXT.search(before) or _SENTENCE_INITIAL_PREPOSITION.fullmatch(before):
        return False
    is_bounded = _QUANTIFIER.search(text[max(0, start - 15) : start])
    return bool(is_bounded or _COUNTED_NOUN.match(text, end))


def find_dates(text: str) -> list[Span]:
    """Return the spans of years from 1000 to 2099, numeric dates, and dates with English months."""
    return [
        Span(*match.span(), DATE)
        for match in _DATE.finditer(text)
        if not (match[0].isdigit() and _is_quantity(text, *match.span()))
    ]
