"""Reads numbers as people and spreadsheets write them."""

from __future__ import annotations

import math
import re
import unicodedata

DECIMAL_MARKS = ".,"

_PLAIN_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?")
# By thousands mark: digits in groups of three, or of two as in India, and perhaps a fraction.
_GROUPED_NUMBER = {
    ",": re.compile(r"[-+]?[1-9](?:\d{0,2}(?:,\d{3})+|\d?(?:,\d{2})+,\d{3})(?:[^,\d]\d*)?"),
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(?:\.\d{3})+(?:[^.\d]\d*)?"),
}
# Accounts write a negative number in brackets, or with the minus last.
_ACCOUNTING_NEGATIVE = re.compile(r"^\((.+)\)$|^(.+)-$")
_SPACE_BEFORE_THOUSANDS = re.compile(r"(?<=\d) (?=\d{3})")
_TYPOGRAPHIC_MINUS = "\u2212"
_APOSTROPHES = re.compile("['\u2019]")
_DIGIT = re.compile(r"\d")

_CURRENCY_SIGN = r"(?:US|AU|CA|NZ|HK|MX|NT|[ACRS])?\$|[\u00a2-\u00a5\u0e3f\u20a0-\u20bf円元]"
_CURRENCY_CODE = "USD|EUR|GBP|JPY|CHF|CNY|RMB|CAD|AUD|NZD|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|HUF|RUB|ZAR|KRW|SGD|HKD|TRY"
_CURRENCY_WORD = r"kr\.?|zł|Kč|Ft|Rs\.?|Fr\."
_UNIT = re.compile(rf" *(?:{_CURRENCY_SIGN}|{_CURRENCY_CODE}|{_CURRENCY_WORD}|%) *")


def split_unit(cell: str) -> tuple[str, str]:
    """Return a cell without its currency or its percent sign, and that unit, which is empty if there is none.

    Example:
        >>> split_unit("-$1,200.50")
        ('-1,200.50', '$')
    """
    unit = _UNIT.search(cell)
    if unit is None:
        return cell, ""
    before = cell[: unit.start()]
    after = cell[unit.end() :]
    if _DIGIT.search(before) and _DIGIT.search(after):
        return cell, ""
    return before + after, unit[0].strip()


def parse_number(cell: str, decimal: str) -> float | None:
    """Read a number, a price or a percentage. A currency is left out, and `12%` is 0.12.

    Args:
        cell: The text, such as `1,200.5`, `1 200,5`, `(12)` or `$4.20`.
        decimal: The decimal mark, `.` or `,`. The other one may stand between thousands.

    Returns:
        The number, NaN for an empty cell, or None if the cell is no number with that decimal mark.
    """
    if not cell:
        return math.nan
    if decimal == "." and _PLAIN_NUMBER.fullmatch(cell):
        return float(cell)

    # This turns full-width digits and no-break spaces into plain ones.
    cell, unit = split_unit(unicodedata.normalize("NFKC", cell).strip())
    # Excel's accounting format writes no money as `$ -`.
    if unit and cell == "-":
        return 0.0
    cell = _ACCOUNTING_NEGATIVE.sub(r"-\1\2", cell)
    if cell.lower().lstrip("+-") in ("inf", "infinity"):
        return math.inf
    cell = _APOSTROPHES.sub("", cell.replace(_TYPOGRAPHIC_MINUS, "-"))
    cell = _SPACE_BEFORE_THOUSANDS.sub("", cell)

    thousands = "," if decimal == "." else "."
    if thousands in cell and not _GROUPED_NUMBER[thousands].fullmatch(cell):
        return None
    cell = cell.replace(thousands, "").replace(decimal, ".")
    if not _PLAIN_NUMBER.fullmatch(cell):
        return None
    return float(cell) / 100 if unit == "%" else float(cell)


def fitting_marks(cell: str) -> list[str]:
    """Return the decimal marks with which a cell is a number, or is empty."""
    return [mark for mark in DECIMAL_MARKS if parse_number(cell, mark) is not None]
