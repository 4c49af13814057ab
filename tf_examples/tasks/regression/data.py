"""The caller's own examples, which reach the model unchanged."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from tf_examples.config.recipe import Recipe
from tf_examples.data.in_memory import as_splits, first_rows, input_keys
from tf_examples.data.source import Columns, Source, Stream
from tf_examples.errors import UsageError
from tf_examples.tasks.definition import Context, Metadata, TaskData


@dataclass(frozen=True)
class ArrayMetadata(Metadata):
    """What the examples look like. A run of format 1 did not store this, and has empty values.

    Attributes:
        input_shapes: The shape of one example's inputs, under their batch keys such as `x`.
        input_dtypes: Their types, under the same keys.
        num_classes: The number of classes, if the targets are an array of class indices.
    """

    input_shapes: dict[str, list[int]] = dataclasses.field(default_factory=dict)
    input_dtypes: dict[str, str] = dataclasses.field(default_factory=dict)
    num_classes: int | None = None

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


@dataclass(frozen=True)
class ArrayData(TaskData[ArrayMetadata]):
    """The caller's examples, and the Keras `loss` that was passed with them, if any."""

    loss: Any = None


def load_data(recipe: Recipe, context: Context) -> ArrayData:
    """Wrap the data that the caller passed, or that a plug-in's reader returned."""
    if context.data is None:
        raise UsageError(
            f"the {recipe.task} task takes its data from Python, as in tf_examples.train(..., data=(x, y)), "
            "or from a reader of your own"
        )
    splits = as_splits(context.data, context.eval_data, allow_non_finite=recipe.allow_non_finite_data)
    metadata = load_metadata(recipe, context) if has_stored_shapes(context) else _describe(splits.train)
    return ArrayData(splits.train, splits.eval, metadata, context.loss)


def load_metadata(recipe: Recipe, context: Context) -> ArrayMetadata:
    """Return what a stored run knows of its examples."""
    return ArrayMetadata(**context.stored_metadata) if has_stored_shapes(context) else ArrayMetadata()


def has_stored_shapes(context: Context) -> bool:
    """Return whether the stored run was trained on data that this module loaded."""
    return "input_shapes" in context.stored_metadata


def _describe(source: Source | Stream | None) -> ArrayMetadata:
    rows = first_rows(source)
    keys = input_keys(rows)
    return ArrayMetadata(
        input_shapes={key: list(rows[key].shape[1:]) for key in keys},
        input_dtypes={key: rows[key].dtype.name for key in keys},
        num_classes=_count_classes(source),
    )


def _count_classes(source: Source | Stream | None) -> int | None:
    targets = source.columns.get("y") if isinstance(source, Columns) else None
    if targets is None or not np.issubdtype(targets.dtype, np.integer) or targets.min() < 0:
        return None
    return int(targets.max()) + 1
