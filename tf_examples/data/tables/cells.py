"""Turns a column's cells into numbers or into categories. Each distinct cell is looked at once."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np

from tf_examples.data.delimited import MISSING
from tf_examples.data.tables.chunks import Chunk, Column, Table
from tf_examples.errors import UsageError

_DECIMAL_MARKS = ".,"
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
_PLAIN_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?")
# By thousands mark: digits in groups of three, and perhaps a fraction.
_GROUPED_NUMBER = {
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(?:,\d{3})+(?:[^,\d]\d*)?"),
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(?:\.\d{3})+(?:[^.\d]\d*)?"),
}
# Accounts write a negative number in brackets, or with the minus last.
_ACCOUNTING_NEGATIVE = re.compile(r"^\((.+)\)$|^(.+)-$")
_SPACE_BEFORE_THOUSANDS = re.compile(r"(?<=\d) (?=\d{3})")
_TYPOGRAPHIC_MINUS = "\u2212"

# A column is still numeric with this many words in it, as shares of its filled cells.
_MAX_SHARE_OF_DISTINCT_WORDS = 0.05
_MAX_SHARE_OF_WORDS = 0.2


def distinct(column: Column) -> tuple[list[str], np.ndarray]:
    """Return the different cells of a column as text, with "" for missing, and each row's index into them.

    Example:
        >>> distinct(["a", "NA", "a"])
        (['a', ''], array([0, 1, 0]))
    """
    if isinstance(column, np.ndarray):
        values, inverse = np.unique(column, return_inverse=True)
        return [number_as_text(value) for value in values.tolist()], inverse
    indices = {cell: index for index, cell in enumerate(dict.fromkeys(column))}
    inverse = np.fromiter(map(indices.__getitem__, column), np.int64, len(column))
    return ["" if cell.lower() in MISSING else cell for cell in indices], inverse


def number_as_text(value: float) -> str:
    """Return the category that a number stands for: 3 and 3.0 are both "3", and NaN is missing."""
    return "" if math.isnan(value) else str(value).removesuffix(".0")


def parse_number(cell: str, decimal: str) -> float | None:
    """Read a number as people and spreadsheets write it.

    Args:
        cell: The text, such as `1,200.5`, `1 200,5` or `(12)`.
        decimal: The decimal mark, `.` or `,`. The other one may stand between thousands.

    Returns:
        The number, NaN for an empty cell, or None if the cell is no number with that decimal mark.
    """
    if not cell:
        return math.nan
    if decimal == "." and _PLAIN_NUMBER.fullmatch(cell):
        return float(cell)

    # This turns full-width digits and no-break spaces into plain ones.
    cell = unicodedata.normalize("NFKC", cell)
    cell = _ACCOUNTING_NEGATIVE.sub(r"-\1\2", cell)
    if cell.lower().lstrip("+-") in ("inf", "infinity"):
        return math.inf
    cell = cell.replace(_TYPOGRAPHIC_MINUS, "-").replace("'", "")
    cell = _SPACE_BEFORE_THOUSANDS.sub("", cell)

    thousands = "," if decimal == "." else "."
    if thousands in cell and not _GROUPED_NUMBER[thousands].fullmatch(cell):
        return None
    cell = cell.replace(thousands, "").replace(decimal, ".")
    return float(cell) if _PLAIN_NUMBER.fullmatch(cell) else None


def _fitting_marks(cell: str) -> list[str]:
    return [mark for mark in _DECIMAL_MARKS if parse_number(cell, mark) is not None]


def is_numeric(column: Column) -> bool:
    """Return whether a column holds numbers.

    Mostly numbers is enough, so that a typing slip is reported later and does not turn them all into categories.
    """
    if isinstance(column, np.ndarray):
        return True
    cells, inverse = distinct(column)
    is_word = np.array([not _fitting_marks(cell) for cell in cells])
    is_filled = np.array([bool(cell) for cell in cells])
    has_few_distinct_words = is_word.sum() <= max(1, _MAX_SHARE_OF_DISTINCT_WORDS * is_filled.sum())
    has_few_words = is_word[inverse].sum() <= _MAX_SHARE_OF_WORDS * is_filled[inverse].sum()
    return bool(has_few_distinct_words and has_few_words)


def decimal_mark(chunk: Chunk, names: Sequence[str]) -> str:
    """Return the decimal mark of the columns `names`, from the first cell that only one mark explains.

    Raises:
        UsageError: No cell decides it, and some cell could be read either way.
    """
    first_ambiguity = None
    for name in names:
        column = chunk.column(name)
        if isinstance(column, np.ndarray):
            continue
        for cell in dict.fromkeys(column):
            if "," not in cell and "." not in cell:
                continue
            marks = _fitting_marks(cell)
            if len(marks) == 1:
                return marks[0]
            if marks and first_ambiguity is None and _may_have_decimal_comma(cell, chunk.separator):
                first_ambiguity = f"{chunk.where(column.index(cell))}: {cell} in {name}"
    if first_ambiguity:
        raise UsageError(
            f"{first_ambiguity} could be a fraction or thousands; give the mark with --set data.decimal=, or ."
        )
    return "."


def _may_have_decimal_comma(cell: str, separator: str) -> bool:
    """Where the comma is the decimal mark, spreadsheets separate cells by semicolons, and never by commas."""
    if separator == ",":
        return False
    return separator == ";" or "," in cell


def with_decimal_marks(table: Table, names: Sequence[str], decimal: str | None) -> Iterator[tuple[Chunk, str]]:
    """Yield each chunk with its decimal mark: `decimal` if given, else the mark of its file's first chunk."""
    origin = None
    mark = "."
    for chunk in table.chunks():
        if chunk.origin != origin:
            origin = chunk.origin
            mark = decimal or decimal_mark(chunk, names)
        yield chunk, mark


def numbers_of(chunk: Chunk, name: str, decimal: str) -> np.ndarray:
    """Return a column as float64, with NaN for missing. A cell that is no finite number is a `UsageError`."""
    column = chunk.column(name)
    if isinstance(column, np.ndarray):
        values = column.astype(np.float64)
    else:
        cells, inverse = distinct(column)
        parsed = [parse_number(cell, decimal) for cell in cells]
        # A word becomes infinite, so that the one check below finds it too.
        values = np.array([math.inf if value is None else value for value in parsed])[inverse]

    bad_rows = np.flatnonzero(np.abs(values) > _LARGEST_FLOAT32)
    if len(bad_rows):
        row = bad_rows[0]
        raise UsageError(
            f"{chunk.where(row)}: {str(column[row])!r} in {name} is not a finite number; mend it, or "
            "name the column in data.categorical or data.ignore"
        )
    return values
