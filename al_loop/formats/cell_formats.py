"""Renders numeric and date cells of a workbook as a spreadsheet displays them."""

import calendar
import datetime
import re
from decimal import ROUND_HALF_UP, Context, Decimal

# A quoted or escaped literal, a bracketed code, padding, or a run of one format letter.
_TOKEN = re.compile(
    r'"[^"]*"|\\.|\[[^\]]*\]|[_*].|AM/PM|[#0?][#0?,]*(?:\.[#0?]*)?|([ymdhs])\1*|.', re.IGNORECASE
)
_CURRENCY = re.compile(r"\[\$([^\]-]*)")
# A spreadsheet replaces the spelling of a typed date by that of the user's locale.
_DATE_FORMATS = (
    *("d mmmm yyyy", "mmmm d, yyyy", "mmmm d yyyy", "d mmm yyyy", "mmm d, yyyy", "yyyy-mm-dd"),
    *("m/d/yyyy", "mm/dd/yyyy", "d/m/yyyy", "dd/mm/yyyy", "d.m.yyyy", "dd.mm.yyyy", "yyyy/mm/dd"),
    "yyyy年m月d日",
)
_SWAP_SEPARATORS = str.maketrans(",.", ".,")
_DECIMAL_CONTEXT = Context(prec=1_000, rounding=ROUND_HALF_UP)


class FormattedCell(str):
    """The text of a cell's stored value, with the value and the number format that display it."""

    value: float | datetime.datetime | datetime.time
    number_format: str

    def list_spellings(self) -> list[str]:
        """Return the displayed text, followed by the other texts that may have been typed."""
        value, sections = self.value, self.number_format.split(";")
        if isinstance(value, datetime.time):
            moment = datetime.datetime.combine(datetime.date.min, value)
            return [_format_date(moment, code) for code in (sections[0], "h:mm", "hh:mm")]
        if isinstance(value, datetime.datetime):
            has_day = "d" in re.sub(r"\[.*?\]", "", sections[0].lower())
            codes = _DATE_FORMATS if has_day else ("mmmm yyyy", "mmm yyyy")
            return [_format_date(value, code) for code in (sections[0], *codes)]
        if value < 0 and len(sections) > 1:
            displayed = _format_number(-value, sections[1])
        else:
            displayed = "-" * (value < 0) + _format_number(abs(value), sections[0])
        spellings = [displayed, re.sub(r"(\.\d*[1-9])0+(?!\d)|\.0+(?!\d)", r"\1", displayed)]
        spellings += [text.translate(_SWAP_SEPARATORS) for text in spellings]
        return spellings + [text.replace("%", " %") for text in spellings if "%" in text]


def _format_literal(token: str) -> str:
    if token.startswith("["):
        return currency[1] if (currency := _CURRENCY.match(token)) else ""
    return "" if token[0] in "_*" else token.removeprefix("\\").strip('"')


def _format_number(value: float, code: str) -> str:
    tokens = [match[0] for match in _TOKEN.finditer(code)]
    number = Decimal(str(value)) * 100 ** tokens.count("%")
    placeholders = [token for token in tokens if token[0] in "#0?"]
    if len(placeholders) != 1 or not number.is_finite():  # A fraction, an exponent or text.
        return str(value)
    integer_digits, _, decimals = placeholders[0][:100].partition(".")
    rounded = number.quantize(Decimal(10) ** -len(decimals), context=_DECIMAL_CONTEXT)
    integer, _, fraction = format(rounded, ",f" if "," in integer_digits else "f").partition(".")
    fraction = fraction.rstrip("0").ljust(decimals.count("0"), "0")
    digits = integer.zfill(integer_digits.count("0")) + (fraction and f".{fraction}")
    return "".join(
        digits if token in placeholders else _format_literal(token) for token in tokens
    ).strip()


def _format_date(value: datetime.datetime, code: str) -> str:
    tokens = [match[0] for match in _TOKEN.finditer(code)]
    hour = (value.hour - 1) % 12 + 1 if "am/pm" in code.lower() else value.hour
    fields = {
        "yyyy": f"{value.year}",
        "yy": f"{value.year % 100:02}",
        "mmmm": calendar.month_name[value.month],
        "mmm": calendar.month_abbr[value.month],
        "dddd": calendar.day_name[value.weekday()],
        "ddd": calendar.day_abbr[value.weekday()],
        "am/pm": "AM" if value.hour < 12 else "PM",
    }
    numbers = {"d": value.day, "m": value.month, "h": hour, "s": value.second}
    parts = []
    for token in tokens:
        key = token.lower()
        if key in fields:
            parts.append(fields[key])
        elif key[0] in numbers:
            parts.append(str(numbers[key[0]]).zfill(len(key)))
            if key[0] == "h":  # After an hour, `m` is the minute.
                numbers["m"] = value.minute
        else:
            parts.append(_format_literal(token))
    return "".join(parts).strip()
