"""The caller's own examples, which reach the model unchanged."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from tf_examples.config.recipe import Recipe
from tf_examples.data.classification.from_memory import target_batches
from tf_examples.data.classification.labels_file import MAX_CLASSES
from tf_examples.data.in_memory import as_splits, example_shapes, first_rows, input_keys
from tf_examples.data.nested import keyed
from tf_examples.data.source import Columns, Source, Splits, Stream
from tf_examples.errors import UsageError
from tf_examples.tasks.definition import Context, Metadata, TaskData
from tf_examples.tasks.regression.program import Program
from tf_examples.tasks.regression.targets import are_whole
from tf_examples.tasks.shared.keras_losses import loss_config, loss_name

# The task's name where its targets may be classes.
SUPERVISED = "supervised"
# So many examples show what kind of targets the data has.
JUDGED_EXAMPLES = 256
# What `ArrayMetadata` calls the type of texts.
TEXT = "string"


@dataclass(frozen=True)
class ArrayMetadata(Metadata):
    """What the examples look like. A run of format 1 did not store this, and has empty values.

    Attributes:
        input_shapes: The shape of one example's inputs, under their batch keys such as `x`. An axis whose length
            varies is None.
        input_dtypes: Their types, under the same keys.
        num_classes: The number of classes, if the targets are classes.
    """

    input_shapes: dict[str, list[int | None]] = dataclasses.field(default_factory=dict)
    input_dtypes: dict[str, str] = dataclasses.field(default_factory=dict)
    num_classes: int | None = None

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


@dataclass(frozen=True)
class ArrayData(TaskData[ArrayMetadata]):
    """The caller's examples, and the Keras losses and metrics that came with them or with the model."""

    program: Program = dataclasses.field(default_factory=Program)


def load_data(recipe: Recipe, context: Context) -> ArrayData:
    """Wrap the data that the caller passed, or that a plug-in's reader returned."""
    if context.data is None:
        raise UsageError(
            f"the {recipe.task} task takes its data from Python, as in tf_examples.train(..., data=(x, y)), "
            "or from a reader of your own"
        )
    splits = as_splits(context.data, context.eval_data, allow_non_finite=recipe.allow_non_finite_data)
    if has_stored_shapes(context):
        metadata = load_metadata(recipe, context)
    elif recipe.task == SUPERVISED:
        metadata = describe_examples(splits.train, _classes_of_any_targets(splits, context.loss))
    else:
        metadata = describe_examples(splits.train, _count_classes(splits.train))
    return ArrayData(splits.train, splits.eval, metadata, Program(context.loss))


def load_metadata(recipe: Recipe, context: Context) -> ArrayMetadata:
    """Return what a stored run knows of its examples."""
    return ArrayMetadata(**context.stored_metadata) if has_stored_shapes(context) else ArrayMetadata()


def has_stored_shapes(context: Context) -> bool:
    """Return whether the stored run was trained on data that this module loaded."""
    return "input_shapes" in context.stored_metadata


def describe_examples(source: Source | Stream | None, num_classes: int | None) -> ArrayMetadata:
    """Return the metadata of some examples. Data that is one dictionary without `x` is all inputs."""
    rows = first_rows(source)
    shapes = example_shapes(source)
    keys = {key: key for key in input_keys(rows)} or keyed({key: key for key in rows}, "x")
    return ArrayMetadata(
        input_shapes={name: list(shapes[key]) for name, key in keys.items()},
        input_dtypes={name: TEXT if rows[key].dtype == object else rows[key].dtype.name for name, key in keys.items()},
        num_classes=num_classes,
    )


def _count_classes(source: Source | Stream | None) -> int | None:
    targets = source.columns.get("y") if isinstance(source, Columns) else None
    if targets is None or not np.issubdtype(targets.dtype, np.integer) or targets.min() < 0:
        return None
    return int(targets.max()) + 1


def _classes_of_any_targets(splits: Splits, loss: Any) -> int | None:
    """The width of one-hot or multi-hot targets, or else the highest index plus one. None if they are not classes."""
    targets = first_rows(splits.train, JUDGED_EXAMPLES).get("y")
    if targets is None or targets.dtype == object or isinstance(loss, dict | list | tuple):
        return None
    name = "" if loss is None else loss_name(loss)
    is_wide = targets.ndim > 1 and targets.shape[-1] > 1
    if is_wide and "sparse" not in name:
        # Without a loss, whole numbers on further axes are taken for the classes of pixels.
        could_be_hot = targets.ndim == 2 or targets.dtype.kind == "f" or loss is not None
        if "categorical" in name or (could_be_hot and np.isin(targets, (0, 1)).all()):
            return targets.shape[-1]
    if not are_whole(targets):
        return None
    ignored = None if loss is None else loss_config(loss).get("ignore_class")
    highest = 0
    for source in filter(None, (splits.train, splits.eval)):
        for labels in target_batches(source):
            highest = max(highest, int(labels[labels != ignored].max(initial=0)))
    return highest + 1 if highest < MAX_CLASSES else None
