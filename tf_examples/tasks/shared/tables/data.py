"""Finds a task's tables, learns their schema, and encodes them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tf_examples.console import say
from tf_examples.data.source import Source, Stream
from tf_examples.data.tables.cells import distinct
from tf_examples.data.tables.chunks import ColumnHints, Table
from tf_examples.data.tables.encode import UNLABELLED_ROWS, cached_source
from tf_examples.data.tables.files import find_table_files, table_of_files
from tf_examples.data.tables.in_memory import table_of_arrays
from tf_examples.data.tables.roles import withheld_column
from tf_examples.data.tables.schema import LABEL_NAMES, Schema
from tf_examples.data.tables.settings import TableData
from tf_examples.data.tables.statistics import cached_schema
from tf_examples.data.tables.synthetic import synthetic_table
from tf_examples.errors import UsageError
from tf_examples.tasks.definition import ClassCounts, Context, Metadata, TaskData
from tf_examples.tasks.shared.tables.config import TableRecipe

_SYNTHETIC_TRAIN_SEED = 1
_SYNTHETIC_EVAL_SEED = 4
_ROWS_COUNTED_AT_ONCE = 65_536


@dataclass(frozen=True)
class TableMetadata(Metadata):
    """What was learned from the training rows."""

    schema: Schema

    def to_json(self) -> dict[str, Any]:
        """Return the schema as JSON values."""
        return {"schema": self.schema.model_dump(mode="json")}


def load_tables(recipe: TableRecipe, context: Context, classify: bool) -> TaskData[TableMetadata]:
    """Read and encode both splits. A stored run keeps its own schema, and a new one learns it.

    Args:
        recipe: The task's recipe.
        context: The cache folder, a caller's arrays and the stored run, if any.
        classify: Whether the label is a class, and not a number.

    Returns:
        Sources with the arrays of `data.tables.encode.Encoder.examples`.
    """
    settings = recipe.data
    schema = _stored_schema(context)
    train_table, eval_table, eval_is_test = _find_tables(settings, context, schema, classify)
    if schema is None:
        first_table = train_table or eval_table
        if first_table is None:
            raise UsageError("there is no table to read; give --data_dir")
        if train_table and eval_table and settings.tidy and not settings.label:
            settings = settings.model_copy(update={"label": withheld_column(train_table, eval_table)})
        schema = cached_schema(first_table, settings, classify, context.cache_dir)
    numeric = ", ".join(schema.numeric) or "none"
    categorical = ", ".join(schema.categorical) or "none"
    say(f"label: {schema.label}; numeric: {numeric}; categorical: {categorical}")
    if schema.numbering:
        say(f"left out, because they only number the rows: {', '.join(schema.numbering)}")

    skipped: Counter[str] = Counter()
    if train_table and eval_table and eval_is_test and not _has_labels(eval_table, schema.label):
        # A competition keeps the labels of its test split to itself.
        skipped[f"test {UNLABELLED_ROWS}"] = sum(map(len, eval_table.chunks()))
        eval_table = None
        eval_is_test = False

    train = None
    evaluation = None
    if train_table and (context.training or eval_table is None):
        train = cached_source(train_table, schema, settings, context.cache_dir)
        skipped.update(train.skipped)
    if eval_table:
        evaluation = cached_source(eval_table, schema, settings, context.cache_dir)
        skipped.update(evaluation.skipped)
    return TaskData(train, evaluation, TableMetadata(schema), skipped=dict(+skipped), eval_is_test=eval_is_test)


def _has_labels(table: Table, label: str) -> bool:
    return any(label in chunk.columns and any(distinct(chunk.columns[label])[0]) for chunk in table.chunks())


def count_classes(data: TaskData[TableMetadata], split: Source | Stream) -> ClassCounts:
    """Return how many rows of a split each class has. Regression has no classes."""
    names = data.metadata.schema.classes
    if names is None or not isinstance(split, Source):
        return ClassCounts()
    counts = np.zeros(len(names), np.int64)
    for start in range(0, len(split), _ROWS_COUNTED_AT_ONCE):
        indices = np.arange(start, min(start + _ROWS_COUNTED_AT_ONCE, len(split)))
        counts += np.bincount(split.fetch(indices)["y"], minlength=len(names))
    return ClassCounts(names, counts.tolist())


def load_metadata(recipe: TableRecipe, context: Context) -> TableMetadata:
    """Return the stored run's schema, without which no row can be encoded."""
    schema = _stored_schema(context)
    if schema is None:
        raise UsageError("a model for a table needs its run's columns; give --model_dir")
    return TableMetadata(schema)


def open_files(paths: Sequence[Path], settings: TableData, schema: Schema | None) -> Table:
    """Return the table in `paths`. Files without a header have the columns of the recipe, else those of `schema`."""
    names = settings.columns
    if not names and schema is not None:
        names = schema.columns
    label_names = [settings.label] if settings.label else LABEL_NAMES
    return table_of_files(paths, ColumnHints(names, label_names, schema.tidy if schema else settings.tidy))


def _stored_schema(context: Context) -> Schema | None:
    if "schema" not in context.stored_metadata:
        return None
    return Schema.model_validate(context.stored_metadata["schema"])


def _find_tables(
    settings: TableData, context: Context, schema: Schema | None, classify: bool
) -> tuple[Table | None, Table | None, bool]:
    """Return the training table, the evaluation table, and whether that was found under the name test."""
    if context.data is not None:
        train = table_of_arrays(context.data)
        evaluation = None if context.eval_data is None else table_of_arrays(context.eval_data)
        return train, evaluation, False
    if settings.dataset == "synthetic":
        train = synthetic_table(settings.synthetic_examples, _SYNTHETIC_TRAIN_SEED, classify)
        evaluation = synthetic_table(settings.synthetic_examples // 4, _SYNTHETIC_EVAL_SEED, classify)
        return train, evaluation, False
    if settings.dataset:
        raise UsageError(f"--dataset={settings.dataset} is not a table; give --data_dir")
    train_paths, eval_paths, eval_is_test = find_table_files(settings)
    return (
        open_files(train_paths, settings, schema) if train_paths else None,
        open_files(eval_paths, settings, schema) if eval_paths else None,
        eval_is_test,
    )
