"""Finds the column to predict, and the columns that only number the rows, from a table's first rows."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Collection, Sequence

import numpy as np

from tf_examples.data.delimited import column_key
from tf_examples.data.numbers import fitting_marks
from tf_examples.data.tables.cells import distinct, is_numeric
from tf_examples.data.tables.chunks import Chunk, Column, Table
from tf_examples.data.tables.schema import LABEL_NAMES
from tf_examples.data.tables.settings import TableData
from tf_examples.errors import UsageError

_ENOUGH_ROWS = 200
_CRITEO_COLUMNS = 40
# These say what a column is for. The other usual names say what it holds, and may as well be an input's.
_NAMES_OF_THE_ROLE = ("label", "target")
# Numbers that take more different values than this are amounts, and not classes.
_MAX_NUMBERED_CLASSES = 20

_ROW_NUMBER_NAME = re.compile(r"id|idx|row_?(id|no|nr|num|number)|unnamed_\d+(_\d+)?|uuid|guid|#|s_no|sr_no")
_ID_NAME = re.compile(r"(.*_)?(index|key|no|nr|number|row|serial|code)|.*id|id_.*")
_TIME_NAME = re.compile(r"(.*_)?(year|month|week|day|hour|time|age)s?")
_WHOLE_NUMBER = re.compile(r"-?[0-9]{1,18}")
_FRACTION = re.compile(r"[.,][0-9]*[1-9]")
# In fewer rows, values may be all different by chance.
_LEAST_ROWS_TO_TELL = 20
_LEAST_SHARE_OF_UNIQUE_IDS = 0.98


def first_rows(table: Table) -> Chunk | None:
    """Return the first chunk, joined with the next ones if it is short. None if the table has no rows."""
    chunks: list[Chunk] = []
    row_count = 0
    for chunk in table.chunks():
        if chunks and chunk.columns.keys() != chunks[0].columns.keys():
            break
        chunks.append(chunk)
        row_count += len(chunk)
        if row_count >= _ENOUGH_ROWS:
            break
    if not row_count:
        return None
    columns = {name: _joined([chunk.columns[name] for chunk in chunks]) for name in chunks[0].columns}
    return dataclasses.replace(chunks[0], columns=columns, row_numbers=range(1, row_count + 1))


def _joined(parts: list[Column]) -> Column:
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.concatenate(parts)
    joined: list[str] = []
    for part in parts:
        cells, inverse = distinct(part, missing=())
        joined += [cells[index] for index in inverse]
    return joined


def label_column(chunk: Chunk, settings: TableData, classify: bool) -> str:
    """Return the column to predict: the recipe's, else one with a usual name, else the last.

    Raises:
        UsageError: A column with a usual name and the last column could each be the label, or the last column holds
            amounts where classes are needed and no other single column could be the label.
    """
    if settings.label:
        return column_key(settings.label)
    names = list(chunk.columns)
    # Criteo's click logs have no header, and the label comes first.
    is_criteo = len(names) == _CRITEO_COLUMNS and names[0] == "column_1" and chunk.separator == "\t"
    usual = [name for name in LABEL_NAMES if name in names]
    if is_criteo and not usual:
        return names[0]
    if not settings.tidy:
        return usual[0] if usual else names[-1]

    excluded = {column_key(name) for name in (*settings.ignore, settings.group or "")}
    names = [name for name in names if name not in excluded and not _is_named_as_ids(name, chunk)] or names
    usual = [name for name in usual if name in names]
    last = names[-1]
    if not usual and classify and _holds_measurements(chunk.column(last)):
        return _only_column_of_classes(chunk, names)
    if not usual or usual[0] == last:
        return last
    named = usual[0]
    if named in _NAMES_OF_THE_ROLE and "source" not in names:
        return named

    named_suits = _suits(chunk.column(named), classify) or (classify and named == "class")
    last_suits = _suits(chunk.column(last), classify)
    # Beside an `x`, a `y` is a coordinate. And an income stands first as often as any other input does.
    leads = named == names[0] and named != "income" and not (named == "y" and "x" in names)
    if last_suits and not leads and (not named_suits or last in usual):
        return last
    if named_suits and (leads or not last_suits):
        return named
    raise UsageError(
        f"{chunk.origin}: the label could be {named}, by its name, or {last}, the last column; "
        f"choose with --set data.label={last} or --set data.label={named}"
    )


def withheld_column(train: Table, evaluation: Table) -> str | None:
    """Return the one column that only the training table has. A competition withholds its test split's labels."""
    ours = next(train.chunks(), None)
    theirs = next(evaluation.chunks(), None)
    # Without a header, the columns' names do not say which one is gone.
    if ours is None or theirs is None or "column_1" in ours.columns:
        return None
    if any(name in theirs.columns for name in _NAMES_OF_THE_ROLE):
        return None
    withheld = [name for name in ours.columns if name not in theirs.columns]
    return withheld[0] if len(withheld) == 1 else None


def _holds_measurements(column: Column) -> bool:
    """Whether a column has many different numbers with fractions, which are no classes."""
    values = [cell for cell in distinct(column)[0] if cell]
    fractions = [value for value in values if _FRACTION.search(value)]
    return len(fractions) > _MAX_NUMBERED_CLASSES and is_numeric(column)


def _only_column_of_classes(chunk: Chunk, names: Sequence[str]) -> str:
    suitable = [name for name in names if _suits(chunk.column(name), classify=True)]
    if len(suitable) == 1:
        return suitable[0]
    choices = f" (perhaps {', '.join(suitable)})" if suitable else ""
    raise UsageError(
        f"{chunk.origin}: the last column, {names[-1]}, holds amounts and not classes; name the label with "
        f"--set data.label=NAME{choices}, or predict {names[-1]} with --model=fused_mlp --task=regression"
    )


def _suits(column: Column, classify: bool) -> bool:
    """Whether a column could be the label of this kind of task."""
    values = [cell for cell in distinct(column)[0] if cell]
    if not classify:
        return is_numeric(column)
    if len(values) <= 2:
        return len(values) == 2
    are_amounts = is_numeric(column) and len(values) > _MAX_NUMBERED_CLASSES
    return not are_amounts and 2 * len(values) <= len(column)


def is_row_number_name(name: str) -> bool:
    """Return whether a column is called as only a row's own number is, such as `id`."""
    return bool(_ROW_NUMBER_NAME.fullmatch(name))


def _is_named_as_ids(name: str, chunk: Chunk) -> bool:
    has_the_name = is_row_number_name(name) or name.endswith("_id") or name == "index"
    return has_the_name and _numbers_the_rows(name, chunk.column(name), len(chunk))


def numbering_columns(chunk: Chunk, others: Collection[str]) -> list[str]:
    """Return the columns that only tell the rows apart: ids, a data frame's index, and text that no two rows share.

    Args:
        chunk: The table's first rows.
        others: Columns that are known to be something else, such as the label.
    """
    # A row that is in the table twice has its id twice.
    codes = np.stack([distinct(column)[1] for column in chunk.columns.values()], axis=1)
    different_rows = max(len({row.tobytes() for row in codes}), len(chunk) // 3)
    candidates = [name for name in chunk.columns if name not in others]
    return [name for name in candidates if _numbers_the_rows(name, chunk.column(name), different_rows)]


def _numbers_the_rows(name: str, column: Column, row_count: int) -> bool:
    cells, inverse = distinct(column)
    values = [cell for cell in cells if cell]
    # Files that were joined may each count from the start.
    if is_row_number_name(name) and 3 * len(values) > row_count:
        return True
    if len(values) < max(_LEAST_ROWS_TO_TELL, _LEAST_SHARE_OF_UNIQUE_IDS * row_count):
        return False
    if not all(_WHOLE_NUMBER.fullmatch(value) for value in values):
        return 2 * sum(bool(fitting_marks(value)) for value in values[:_ENOUGH_ROWS]) < len(values[:_ENOUGH_ROWS])
    if _ID_NAME.fullmatch(name) and not name.endswith(("paid", "bid")):
        return True
    in_row_order = [int(cells[index]) for index in dict.fromkeys(inverse.tolist()) if cells[index]]
    return not _TIME_NAME.fullmatch(name) and _counts(in_row_order)


def _counts(numbers: Sequence[int]) -> bool:
    """Whether different whole numbers have no gaps, or are in order with few gaps, as after rows were filtered."""
    span = max(numbers) - min(numbers) + 1
    steps = np.diff(numbers)
    is_in_order = bool((steps > 0).all() or (steps < 0).all())
    return span == len(numbers) or (is_in_order and span < 2 * len(numbers))
