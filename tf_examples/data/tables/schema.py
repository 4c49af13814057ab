"""What a first pass over the training rows finds: each column's kind, its scale or its vocabulary, and the classes."""

from __future__ import annotations

import collections
from collections.abc import Iterator

import numpy as np
from pydantic import BaseModel

from tf_examples.data.delimited import column_key
from tf_examples.data.tables.cells import decimal_mark, distinct, is_numeric, numbers_of
from tf_examples.data.tables.chunks import Chunk, Table
from tf_examples.errors import UsageError
from tf_examples.tasks.shared.tables.config import TableData

LABEL_NAMES = ("label", "target", "class", "y", "income", "clicked", "click")
MAX_CLASSES = 10_000
_SAMPLE_ROWS = 100_000
_CRITEO_COLUMNS = 40


class Numeric(BaseModel):
    # A column with a long tail is taken through a signed log1p first.
    log: bool
    mean: float
    deviation: float
    # Quantiles of the raw values, for models that put numbers into buckets.
    edges: list[float]


class Categorical(BaseModel):
    """A value's id is 1 + its place in `vocabulary`, or 1 + CRC-32 modulo `buckets`. 0 is missing or unknown."""

    vocabulary: list[str] = []
    buckets: int = 0

    @property
    def size(self) -> int:
        return 1 + (self.buckets or len(self.vocabulary))


class Schema(BaseModel):
    columns: list[str]
    label: str
    # One of these two is set.
    classes: list[str] | None
    target: Numeric | None
    group: str | None
    numeric: dict[str, Numeric]
    categorical: dict[str, Categorical]


def class_name(cell: str) -> str:
    """The Adult test file ends its labels with a full stop, and data frames write 1 as 1.0."""
    return cell.removesuffix(".0").removesuffix(",0").removesuffix(".")


def with_decimal_marks(table: Table, numeric: list[str], settings: TableData) -> Iterator[tuple[Chunk, str]]:
    marks: dict[str, str] = {}
    for chunk in table.chunks():
        if chunk.origin not in marks:
            marks = {chunk.origin: settings.decimal or decimal_mark(chunk, numeric)}
        yield chunk, marks[chunk.origin]


def learn_schema(table: Table, settings: TableData, classify: bool) -> Schema:
    if not (first := next(table.chunks(), None)):
        raise UsageError(f"{settings.train or settings.dir} has no rows")
    label, group = _label_of(first, settings), settings.group and column_key(settings.group)
    named = {column_key(name): True for name in settings.numeric}
    named |= {column_key(name): False for name in (*settings.categorical, *settings.hashed)}
    ignored = [label, *filter(None, [group]), *map(column_key, settings.ignore)]
    for name in (*named, *ignored):
        first.column(name)
    if not (features := [name for name in first.columns if name not in ignored]):
        raise UsageError(f"{first.origin} has no column besides the label {label}")
    numeric = [name for name in features if named.get(name) or (name not in named and is_numeric(first.columns[name]))]
    measured = numeric if classify else [*numeric, label]
    buckets = {column_key(name): count for name, count in settings.hashed.items()}
    counts: dict[str, collections.Counter[str]] = {
        name: collections.Counter() for name in [*features, label] if name not in measured and name not in buckets
    }

    sample, stride, seen = np.zeros((0, len(measured))), 1, 0
    for chunk, decimal in with_decimal_marks(table, measured, settings):
        values = np.array([numbers_of(chunk, name, decimal) for name in measured]).reshape(-1, len(chunk.places)).T
        sample, seen = np.concatenate([sample, values[-seen % stride :: stride]]), seen + len(values)
        if len(sample) > _SAMPLE_ROWS:
            sample, stride = sample[::2], stride * 2
        for name in list(counts):
            cells, which = distinct(chunk.column(name))
            counts[name].update({c: n for c, n in zip(cells, np.bincount(which).tolist(), strict=True) if c})
            if name == label and len(counts[name]) > MAX_CLASSES:
                raise UsageError(f"{label} has over {MAX_CLASSES:,} classes; see data.label and --task=regression")
            if name != label and len(counts[name]) > settings.max_vocabulary:
                buckets[name] = settings.hash_buckets
                del counts[name]

    scales = {name: _scale(sample[:, place], settings.quantiles, name != label) for place, name in enumerate(measured)}
    classes = None
    if classify:
        spellings = {class_name(cell).casefold(): class_name(cell) for cell in reversed(counts.pop(label))}
        if len(classes := sorted(spellings.values(), key=lambda name: (len(name) * name.isdecimal(), name))) < 2:
            raise UsageError(f"{first.origin}: the label {label} has only one class; see data.label")
    kinds = {name: Categorical(buckets=count) for name, count in buckets.items()}
    for name, counter in counts.items():
        kinds[name] = Categorical(vocabulary=sorted(cell for cell, n in counter.items() if n >= settings.min_count))
    return Schema(
        columns=list(first.columns),
        label=label,
        classes=classes,
        target=scales.pop(label, None),
        group=group,
        numeric=scales,
        categorical={name: kinds[name] for name in features if name in kinds},
    )


def _label_of(chunk: Chunk, settings: TableData) -> str:
    names = list(chunk.columns)
    if settings.label:
        return column_key(settings.label)
    is_criteo = len(names) == _CRITEO_COLUMNS and names[0] == "column_1" and chunk.separator == "\t"
    return next((name for name in LABEL_NAMES if name in names), names[0 if is_criteo else -1])


def _scale(values: np.ndarray, quantiles: int, may_take_log: bool) -> Numeric:
    values = values[~np.isnan(values)]
    if not len(values):
        return Numeric(log=False, mean=0, deviation=1, edges=[])
    # Quantiles of the distinct values too, or a column that is mostly 0 would have one bucket.
    shares = np.arange(1, quantiles) / max(1, quantiles)
    edges = np.unique([np.quantile(each, shares, method="higher") for each in (values, np.unique(values))])
    log = may_take_log and np.abs(values - values.mean()).max() > 8 * values.std()
    scaled = np.sign(values) * np.log1p(np.abs(values)) if log else values
    return Numeric(log=bool(log), mean=scaled.mean(), deviation=scaled.std() or 1.0, edges=edges.tolist())
