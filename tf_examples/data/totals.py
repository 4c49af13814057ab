"""Leaves out the rows in which a spreadsheet adds up those above."""

from __future__ import annotations

import collections
import math
import re
from collections.abc import Iterable, Iterator, Sequence

from tf_examples.data.delimited import MISSING
from tf_examples.data.numbers import DECIMAL_MARKS, fitting_marks, parse_number
from tf_examples.data.quotes import Row

# The reason under which a result counts them.
TOTAL_ROWS = "rows of totals"

_TOTAL = re.compile(
    r"(?:(?:grand|sub|overall)[ -]?)?totals?(?: \(.*\)| général| general)?"
    r"|sum|summe|gesamt(?:summe|ergebnis)?|insgesamt|zwischensumme|totale|totaal|summa|suma|somme|итого|合计|总计|合計"
    r"|average|mean",
    re.IGNORECASE,
)
# These are common categories, and have no sum to be known by.
_AVERAGES = ("average", "mean")
_LONGEST_NAME = 40
_ROWS_COMPARED = 1000
# The cells may be rounded, and their sum not.
_TOLERANCE = 0.005


def without_totals(rows: Iterable[Row], skipped: collections.Counter[str]) -> Iterator[Row]:
    """Yield the rows that are data, and count the others in `skipped`.

    A row of totals starts with a word such as `Total`, and has only numbers besides. That alone may be a row about a
    firm of that name. So it must also be unlike the rows above, or have the sum of one of their columns.

    Args:
        rows: Equally wide rows, such as those of `Delimited.rows`.
        skipped: Gains one under `TOTAL_ROWS` for each row that is left out.
    """
    above: collections.deque[list[str]] = collections.deque(maxlen=_ROWS_COMPARED)
    follows_total = False
    for row in rows:
        if _looks_like_total(row.cells) and (follows_total or _sums_up(row.cells, above)):
            skipped[TOTAL_ROWS] += 1
            follows_total = True
            above.clear()
        else:
            follows_total = False
            above.append(row.cells)
            yield row


def _is_name_of_total(cell: str) -> bool:
    return len(cell) <= _LONGEST_NAME and bool(_TOTAL.fullmatch(cell.rstrip(": ")))


def _looks_like_total(cells: list[str]) -> bool:
    if not _is_name_of_total(cells[0] or next(filter(None, cells), "")):
        return False
    others = [cell for cell in cells if cell.lower() not in MISSING][1:]
    return all(fitting_marks(cell) for cell in others)


def _sums_up(cells: list[str], above: Sequence[list[str]]) -> bool:
    name = next(filter(None, cells))
    position = cells.index(name)
    # A word that names many rows is a category. This also keeps the work in step with the size of the file.
    if len(cells) == 1 or not above or any(row[position] == name for row in reversed(above)):
        return False
    for index, column in enumerate(zip(*above, strict=True)):
        values = [value for value in column if value.lower() not in MISSING]
        are_numbers = bool(values) and all(fitting_marks(value) for value in values)
        if index == position:
            is_unlike = are_numbers
        elif name.lower() in _AVERAGES:
            is_unlike = False
        elif cells[index].lower() in MISSING:
            is_unlike = len(values) == len(column)
        else:
            is_unlike = are_numbers and _is_sum(cells[index], values, is_whole=len(above) < _ROWS_COMPARED)
        if is_unlike:
            return True
    return False


def _is_sum(cell: str, values: list[str], is_whole: bool) -> bool:
    """Whether `cell` is the sum of a column. Of only its last rows, the sum may be smaller."""
    for mark in DECIMAL_MARKS:
        total = parse_number(cell, mark)
        terms = [term for term in (parse_number(value, mark) for value in values) if term]
        if total is None or len(terms) < 2:
            continue
        if math.isclose(total, sum(terms), rel_tol=_TOLERANCE):
            return True
        if not is_whole and min(terms) > 0 and total > sum(terms):
            return True
    return False
