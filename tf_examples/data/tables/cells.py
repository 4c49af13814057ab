"""Turns a column's cells into numbers or into categories. Each distinct cell is looked at once."""

from __future__ import annotations

import math
import re
import unicodedata

import numpy as np

from tf_examples.data.delimited import MISSING
from tf_examples.data.tables.chunks import Chunk, Column
from tf_examples.errors import UsageError

_LARGEST = float(np.finfo(np.float32).max)
_PLAIN = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?")
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+(?:[^{mark}\d]\d*)?") for mark in ".,"}
_SPACES = str.maketrans({"\u2212": "-", "'": None})


def distinct(column: Column) -> tuple[list[str], np.ndarray]:
    """The different cells as text, with "" for missing, and which of them each row has."""
    if isinstance(column, np.ndarray):
        values, which = np.unique(column, return_inverse=True)
        return ["" if value != value else str(value).removesuffix(".0") for value in values.tolist()], which
    places = {cell: place for place, cell in enumerate(dict.fromkeys(column))}
    which = np.fromiter(map(places.__getitem__, column), np.int64, len(column))
    return ["" if cell.lower() in MISSING else cell for cell in places], which


def parse_number(cell: str, decimal: str) -> float | None:
    """None where the cell is no number with that decimal mark."""
    if not cell:
        return math.nan
    if decimal == "." and _PLAIN.fullmatch(cell):
        return float(cell)
    # Accounts write a negative number in brackets, or with the minus last.
    cell = re.sub(r"^\((.+)\)$|^(.+)-$", r"-\1\2", unicodedata.normalize("NFKC", cell))
    if cell.lower().lstrip("+-") in ("inf", "infinity"):
        return math.inf
    cell, thousands = re.sub(r"(?<=\d) (?=\d{3})", "", cell.translate(_SPACES)), "," if decimal == "." else "."
    if thousands in cell and not _GROUPED[thousands].fullmatch(cell):
        return None
    cell = cell.replace(thousands, "").replace(",", ".")
    return float(cell) if _PLAIN.fullmatch(cell) else None


def is_numeric(column: Column) -> bool:
    """Mostly numbers is enough, so that a typing slip is reported and does not turn them into categories."""
    if isinstance(column, np.ndarray):
        return True
    cells, which = distinct(column)
    numbers = np.array([any(parse_number(cell, mark) is not None for mark in ".,") for cell in cells])
    filled = np.array([bool(cell) for cell in cells])
    words = int((~numbers).sum())
    return words <= max(1, 0.05 * filled.sum()) and (~numbers)[which].sum() <= 0.2 * filled[which].sum()


def decimal_mark(chunk: Chunk, names: list[str]) -> str:
    """From the first cell that only one mark explains."""
    doubtful = None
    for name in names:
        if not isinstance(column := chunk.column(name), np.ndarray):
            for cell in dict.fromkeys(column):
                if "," in cell or "." in cell:
                    fitting = [mark for mark in ".," if parse_number(cell, mark) is not None]
                    if len(fitting) == 1:
                        return fitting[0]
                    if fitting and chunk.separator != "," and ("," in cell or chunk.separator == ";"):
                        doubtful = doubtful or f"{chunk.where(column.index(cell))}: {cell} in {name}"
    if doubtful:
        raise UsageError(f"{doubtful} could be a fraction or thousands; give the mark with --set data.decimal=, or .")
    return "."


def numbers_of(chunk: Chunk, name: str, decimal: str) -> np.ndarray:
    """float64, with NaN for missing."""
    column = chunk.column(name)
    if isinstance(column, np.ndarray):
        values = column.astype(np.float64)
    else:
        cells, which = distinct(column)
        parsed = (parse_number(cell, decimal) for cell in cells)
        values = np.array([math.inf if value is None else value for value in parsed])[which]
    if len(wrong := np.flatnonzero(np.abs(values) > _LARGEST)):
        raise UsageError(
            f"{chunk.where(wrong[0])}: {str(column[wrong[0]])!r} in {name} is not a finite number; mend it, or "
            "name the column in data.categorical or data.ignore"
        )
    return values
