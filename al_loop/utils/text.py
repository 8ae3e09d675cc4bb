"""Formats text and dollar amounts for messages and output files."""

import math
import re

_INVALID_XML_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def quote_text(text: str) -> str:
    """Quote `text` for a message, on one line and truncated to 60 characters."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def format_usd(usd: float) -> str:
    """Format dollars to the cent, or to three significant digits if below 10 cents."""
    if not 1e-8 <= usd < 0.1:
        return f"${usd:,.2f}"
    digits = f"{usd:.{2 - math.floor(math.log10(usd))}f}"
    return f"${digits.rstrip('0'):0<4}"


def sanitize_text(text: str) -> str:
    """Replace each run of whitespace, control or non-XML characters with one space, and strip."""
    printable = text if text.isprintable() else _INVALID_XML_CHARACTERS.sub(" ", text)
    return " ".join(printable.split())
