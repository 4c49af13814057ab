"""Turns a column's cells into numbers or into categories. Each distinct cell is looked at once."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from tf_examples.data.delimited import MISSING
from tf_examples.data.numbers import fitting_marks, parse_number, split_unit
from tf_examples.data.tables.chunks import Chunk, Column, Table
from tf_examples.errors import UsageError

# The reason under which a result counts them.
INFINITE_CELLS = "infinite numbers read as missing"

_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
_WITHOUT_DIGITS = dict.fromkeys(map(ord, "0123456789"))
# Two ways to write one currency.
_SAME_UNIT = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£"}

# A column is still numeric with this many words in it, as shares of its filled cells.
_MAX_SHARE_OF_DISTINCT_WORDS = 0.05
_MAX_SHARE_OF_WORDS = 0.2


def distinct(column: Column, missing: Collection[str] = MISSING) -> tuple[list[str], np.ndarray]:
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
    return ["" if cell.lower() in missing else cell for cell in indices], inverse


def missing_labels(some_classes: Collection[str]) -> Collection[str]:
    """Return the cells that stand for no label. Beside the class `+`, a `-` is a class too."""
    return MISSING - {"-"} if "+" in some_classes else MISSING


def number_as_text(value: float) -> str:
    """Return the category that a number stands for: 3 and 3.0 are both "3", and NaN is missing."""
    return "" if math.isnan(value) else str(value).removesuffix(".0")


def is_numeric(column: Column, allow_units: bool = True) -> bool:
    """Return whether a column holds numbers.

    Mostly numbers is enough, so that a typing slip is reported later and does not turn them all into categories.
    """
    if isinstance(column, np.ndarray):
        return True
    cells, inverse = distinct(column)
    is_word = np.array([not fitting_marks(cell) for cell in cells])
    if not allow_units:
        is_word |= np.array([_has_unit(cell) for cell in cells])
    is_filled = np.array([bool(cell) for cell in cells])
    has_few_distinct_words = is_word.sum() <= max(1, _MAX_SHARE_OF_DISTINCT_WORDS * is_filled.sum())
    has_few_words = is_word[inverse].sum() <= _MAX_SHARE_OF_WORDS * is_filled[inverse].sum()
    return bool(has_few_distinct_words and has_few_words)


def _has_unit(cell: str) -> bool:
    return bool(split_unit(cell)[1])


def decimal_mark(chunk: Chunk, names: Sequence[str]) -> str:
    """Return the decimal mark of the columns `names`, from the first cell that only one mark explains.

    Raises:
        UsageError: No cell decides it, and some cell could be read either way.
    """
    first_ambiguity = None
    mark_of_prices = None
    for name in names:
        column = chunk.column(name)
        if isinstance(column, np.ndarray):
            continue
        for cell in dict.fromkeys(column):
            if "," not in cell and "." not in cell:
                continue
            marks = fitting_marks(cell)
            if len(marks) == 1 and not _has_unit(cell):
                return marks[0]
            if len(marks) == 1:
                mark_of_prices = mark_of_prices or marks[0]
                break
            if marks and first_ambiguity is None and _may_have_decimal_comma(cell, chunk.separator):
                first_ambiguity = f"{chunk.where(column.index(cell))}: {cell} in {name}"
    if mark_of_prices:
        return mark_of_prices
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


def numbers_of(chunk: Chunk, name: str, decimal: str, skipped: Counter[str] | None = None) -> np.ndarray:
    """Return a column as float64, with NaN for missing. A cell that is no number is a `UsageError`.

    Args:
        chunk: The rows.
        name: The column.
        decimal: The file's decimal mark.
        skipped: Counts the cells such as `inf`, which become missing. Without it, they are refused too.
    """
    column = chunk.column(name)
    if isinstance(column, np.ndarray):
        values = column.astype(np.float64)
        is_word = np.zeros(len(values), bool)
    else:
        cells, inverse = distinct(column)
        parsed = _parse_cells(cells, decimal, f"{chunk.origin}: {name}")
        is_word = np.array([value is None for value in parsed])[inverse]
        values = np.array([math.nan if value is None else value for value in parsed])[inverse]

    is_infinite = np.isinf(values)
    if skipped is not None and is_infinite.any():
        skipped[INFINITE_CELLS] += int(is_infinite.sum())
        values[is_infinite] = math.nan
    bad_rows = np.flatnonzero(is_word | (np.abs(values) > _LARGEST_FLOAT32))
    if len(bad_rows):
        row = bad_rows[0]
        raise UsageError(
            f"{chunk.where(row)}: {str(column[row])!r} in {name} is not a finite number; mend it, or "
            "name the column in data.categorical or data.ignore"
        )
    return values


def _parse_cells(cells: list[str], decimal: str, subject: str) -> list[float | None]:
    parsed = [parse_number(cell, decimal) for cell in cells]
    # One search of all cells together is quick, and most columns have no unit.
    if not _has_unit("\n".join(cells).translate(_WITHOUT_DIGITS)):
        return parsed
    found = {split_unit(cell)[1] for cell in cells if fitting_marks(cell)}
    units = sorted({_SAME_UNIT.get(unit, unit) for unit in found if unit})
    if len(units) > 1:
        raise UsageError(
            f"{subject} has amounts in both {units[0]} and {units[1]}; convert them, or name the column in data.ignore"
        )
    if None in parsed:
        # Prices are often written as in their own country, whatever the file's other numbers are like.
        with_other_mark = [parse_number(cell, "," if decimal == "." else ".") for cell in cells]
        if None not in with_other_mark:
            return with_other_mark
    return parsed
