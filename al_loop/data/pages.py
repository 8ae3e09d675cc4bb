"""Page numbers, which `Pair.document` carries as a fragment: `report.pdf#page=3` (RFC 8118)."""

import re

_PAGED_DOCUMENT = re.compile(r"(.+)#page=([1-9][0-9]{0,8})", re.DOTALL)


def add_page(document: str, page_number: int) -> str:
    return f"{document}#page={page_number}"


def split_page(document: str) -> tuple[str, int | None]:
    """Return `document` without its page fragment, and the 1-based page number or None."""
    match = _PAGED_DOCUMENT.fullmatch(document)
    return (match[1], int(match[2])) if match else (document, None)
