"""The first pass over the training rows, which learns their `Schema`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from pathlib import Path

import numpy as np

from tf_examples.data.cache import cached_folder
from tf_examples.data.delimited import MISSING, column_key
from tf_examples.data.source import digest
from tf_examples.data.spelling import tidy_spelling
from tf_examples.data.tables.cells import distinct, is_numeric, missing_labels, numbers_of, with_decimal_marks
from tf_examples.data.tables.chunks import Chunk, Column, Table
from tf_examples.data.tables.roles import first_rows, is_row_number_name, label_column, numbering_columns
from tf_examples.data.tables.schema import MAX_CLASSES, Categorical, Numeric, Schema, class_key, class_name, tidy_key
from tf_examples.data.tables.settings import TableData
from tf_examples.errors import UsageError

_SCHEMA_FILE = "schema.json"
_UNNAMED_INDEX = "the unnamed index"
_MAX_SAMPLE_ROWS = 100_000
# A column has a long tail if some value is more standard deviations from the mean than this.
_LONG_TAIL_DEVIATIONS = 8


def cached_schema(table: Table, settings: TableData, classify: bool, cache_dir: Path) -> Schema:
    """Return what `learn_schema` does, learning it only once for the same files and settings."""

    def build(folder: Path) -> None:
        schema = learn_schema(table, settings, classify)
        (folder / _SCHEMA_FILE).write_text(schema.model_dump_json(), encoding="utf-8")

    name = f"schema-2-{digest(table.identity, settings.model_dump_json(), classify)}"
    folder = cached_folder(cache_dir, name, build)
    return Schema.model_validate_json((folder / _SCHEMA_FILE).read_bytes())


def learn_schema(table: Table, settings: TableData, classify: bool) -> Schema:
    """Find each column's kind from the first chunk, and its scale or vocabulary from all rows.

    Args:
        table: The training rows.
        settings: The recipe's `data`, which overrides what is inferred.
        classify: Whether the label is a class, and not a number.
    """
    first = first_rows(table) if settings.tidy else next(table.chunks(), None)
    if first is None:
        raise UsageError(f"{settings.train or settings.dir} has no rows")
    label = label_column(first, settings, classify)
    group = settings.group and column_key(settings.group)
    numbering = _numbering_columns(first, settings, label, group)
    numeric, categorical = _feature_columns(first, settings, [label, *filter(None, [group]), *numbering])

    sample = _NumberSample(numeric if classify else [*numeric, label])
    categories = _CategoryCounts(categorical, settings)
    label_counts: Counter[str] = Counter()
    no_labels = missing_labels(distinct(first.column(label))[0])
    for chunk, decimal in with_decimal_marks(table, sample.names, settings.decimal):
        sample.add(chunk, decimal)
        categories.add(chunk)
        if classify:
            label_counts.update(_count_cells(chunk.column(label), no_labels))
        if len(label_counts) > MAX_CLASSES:
            raise UsageError(f"{label} has over {MAX_CLASSES:,} classes; see data.label and --task=regression")

    classes = None
    target = None
    if classify:
        classes = _class_names(label_counts, settings.tidy)
        if not classes:
            raise UsageError(f"{first.origin}: the label {label} is missing in every row; see data.label")
        if len(classes) < 2:
            raise UsageError(f"{first.origin}: the label {label} has only one class; see data.label")
    else:
        target = _describe_numbers(sample.values(label), settings.quantiles, may_take_log=False)
    return Schema(
        columns=list(first.columns),
        label=label,
        classes=classes,
        target=target,
        group=group,
        numeric={name: _describe_numbers(sample.values(name), settings.quantiles) for name in numeric},
        categorical={name: categories.describe(name) for name in categorical},
        numbering=[_UNNAMED_INDEX, *numbering] if first.had_index else numbering,
        tidy=settings.tidy,
    )


def _numbering_columns(chunk: Chunk, settings: TableData, label: str, group: str | None) -> list[str]:
    """Return the columns that only number the rows, unless the recipe wants them or there are no other inputs."""
    if not settings.tidy:
        return []
    wanted = {column_key(name) for name in (*settings.numeric, *settings.categorical, *settings.hashed)}
    numbering = numbering_columns(chunk, {label, group or label, *wanted})
    other_inputs = set(chunk.columns) - {label, group, *numbering, *map(column_key, settings.ignore)}
    return numbering if other_inputs else [name for name in numbering if is_row_number_name(name)]


def _feature_columns(chunk: Chunk, settings: TableData, left_out: list[str]) -> tuple[list[str], list[str]]:
    """Return the numeric columns and the categorical ones. Those in `left_out` are neither."""
    named_numeric = [column_key(name) for name in settings.numeric]
    named_categorical = [column_key(name) for name in (*settings.categorical, *settings.hashed)]
    not_features = left_out + [column_key(name) for name in settings.ignore]
    for name in (*named_numeric, *named_categorical, *not_features):
        chunk.column(name)  # This refuses a name that the table lacks.

    numeric = []
    categorical = []
    for name, column in chunk.columns.items():
        if name in not_features:
            continue
        if name not in named_categorical and (name in named_numeric or is_numeric(column, settings.tidy)):
            numeric.append(name)
        else:
            categorical.append(name)
    if not numeric and not categorical:
        raise UsageError(f"{chunk.origin} has no column to learn from besides {', '.join(not_features)}")
    return numeric, categorical


class _NumberSample:
    """Evenly spaced rows of the numeric columns. Whenever there are too many, every other one is dropped."""

    def __init__(self, names: list[str]) -> None:
        self.names = names
        self._rows = np.zeros((0, len(names)))
        self._stride = 1
        self._rows_seen = 0

    def add(self, chunk: Chunk, decimal: str) -> None:
        rows = np.empty((len(chunk), len(self.names)))
        for index, name in enumerate(self.names):
            # Infinite cells are counted later, when the rows are encoded.
            rows[:, index] = numbers_of(chunk, name, decimal, skipped=Counter())
        first_kept = -self._rows_seen % self._stride
        self._rows = np.concatenate([self._rows, rows[first_kept :: self._stride]])
        self._rows_seen += len(rows)
        if len(self._rows) > _MAX_SAMPLE_ROWS:
            self._rows = self._rows[::2]
            self._stride *= 2

    def values(self, name: str) -> np.ndarray:
        """Return a column's sample, without the missing values."""
        column = self._rows[:, self.names.index(name)]
        return column[~np.isnan(column)]


class _CategoryCounts:
    """Counts the values of the categorical columns. One with too many is no longer counted, and will be hashed."""

    def __init__(self, names: list[str], settings: TableData) -> None:
        self._settings = settings
        self._buckets = {column_key(name): count for name, count in settings.hashed.items()}
        self._counts: dict[str, Counter[str]] = {name: Counter() for name in names if name not in self._buckets}

    def add(self, chunk: Chunk) -> None:
        for name, counts in list(self._counts.items()):
            counts.update(_count_cells(chunk.column(name)))
            limit = self._settings.max_vocabulary
            if len(counts) > limit and len(self._joined(counts)) > limit:
                self._buckets[name] = self._settings.hash_buckets
                del self._counts[name]

    def _joined(self, counts: Counter[str]) -> Counter[str]:
        """Count all spellings of a category under the commonest."""
        if not self._settings.tidy:
            return counts
        spellings: dict[str, str] = {}
        joined: Counter[str] = Counter()
        for cell, count in counts.most_common():
            key = tidy_key(cell)
            if key:
                joined[spellings.setdefault(key, tidy_spelling(cell))] += count
        return joined

    def describe(self, name: str) -> Categorical:
        if name in self._buckets:
            return Categorical(buckets=self._buckets[name])
        counts = self._joined(self._counts[name])
        common = [cell for cell, count in counts.items() if count >= self._settings.min_count]
        return Categorical(vocabulary=sorted(common))


def _count_cells(column: Column, missing: Collection[str] = MISSING) -> dict[str, int]:
    """Return how often each value occurs, apart from the missing one."""
    cells, inverse = distinct(column, missing)
    counts = np.bincount(inverse).tolist()
    return {cell: count for cell, count in zip(cells, counts, strict=True) if cell}


def _class_names(label_counts: Counter[str], tidy: bool) -> list[str]:
    """Return the classes in order. Labels that differ only in spelling are one class, spelt the usual way."""
    spellings: dict[str, str] = {}
    for cell, _ in label_counts.most_common() if tidy else label_counts.items():
        name = class_name(tidy_spelling(cell) if tidy else cell)
        if name:
            spellings.setdefault(class_key(name, tidy), name)
    words = sorted(name for name in spellings.values() if not name.isdecimal())
    numbers = [name for name in spellings.values() if name.isdecimal()]
    # By length first, so that 9 comes before 10.
    return words + sorted(numbers, key=lambda name: (len(name), name))


def _describe_numbers(values: np.ndarray, quantiles: int, may_take_log: bool = True) -> Numeric:
    if not len(values):
        return Numeric(log=False, mean=0, deviation=1, edges=[])
    shares = np.arange(1, quantiles) / max(1, quantiles)
    edges_by_rows = np.quantile(values, shares, method="higher")
    # Without these, a column that is mostly 0 would have one bucket.
    edges_by_distinct_values = np.quantile(np.unique(values), shares, method="higher")
    edges = np.unique([edges_by_rows, edges_by_distinct_values])

    has_long_tail = np.abs(values - values.mean()).max() > _LONG_TAIL_DEVIATIONS * values.std()
    takes_log = bool(may_take_log and has_long_tail)
    if takes_log:
        values = np.sign(values) * np.log1p(np.abs(values))
    return Numeric(log=takes_log, mean=values.mean(), deviation=values.std() or 1.0, edges=edges.tolist())
