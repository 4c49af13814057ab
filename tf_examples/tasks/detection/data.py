"""Finds the annotated images, and learns their classes."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tf_examples.data.image_groups import image_groups
from tf_examples.data.pixel_range import PixelRule, decide_rule
from tf_examples.data.source import Source, Subset
from tf_examples.errors import UsageError
from tf_examples.tasks.definition import Context, Metadata, TaskData
from tf_examples.tasks.detection.box_formats import BoxFormat
from tf_examples.tasks.detection.config import DetectionRecipe
from tf_examples.tasks.detection.index import AnnotationIndex
from tf_examples.tasks.detection.index_writer import IndexRules
from tf_examples.tasks.detection.masks import mask_tools
from tf_examples.tasks.detection.readers.annotations import CategoryId, composed, id_order
from tf_examples.tasks.detection.readers.splits import FORMATS, find_splits
from tf_examples.tasks.detection.readers.synthetic import synthetic_folder
from tf_examples.tasks.detection.source import AnnotatedImages


@dataclass(frozen=True)
class DetectionMetadata(Metadata):
    """What a detector learned from its data.

    Attributes:
        class_names: The name of each class, without the background.
        category_ids: The id that each class has in the data, under which predictions are written.
        most_objects: How many objects the fullest image had.
        pixel_rule: How images of more than 8 bits become 0..255.
        box_format: The format of the training boxes, if it was not the usual one for their files.
    """

    class_names: list[str]
    category_ids: list[int]
    most_objects: int
    pixel_rule: PixelRule
    box_format: BoxFormat | None

    def to_json(self) -> dict[str, Any]:
        return {
            "class_names": self.class_names,
            "category_ids": self.category_ids,
            "most_objects": self.most_objects,
            "box_format": self.box_format,
            **self.pixel_rule.to_json(),
        }


@dataclass(frozen=True)
class DetectionData(TaskData[DetectionMetadata]):
    """The splits, and what they were made from.

    Attributes:
        indexes: The annotations.
        most_objects: How many objects the fullest image has, here or in the data that the run was trained on.
    """

    indexes: Sequence[AnnotationIndex]
    most_objects: int


def load_data(recipe: DetectionRecipe, context: Context) -> DetectionData:
    """Find and check the annotated images. A stored run keeps its classes, and a new run learns them here."""
    settings = recipe.data
    if context.data is not None or settings.dataset not in (None, "synthetic"):
        raise UsageError(f"detection reads {FORMATS}; give --data_dir")
    # Scoring needs pycocotools, and its absence should show before training and not after.
    mask_tools()

    data_dir = settings.dir
    if settings.dataset:
        data_dir = str(synthetic_folder(settings.synthetic_examples, context.cache_dir))
    train_files, eval_files = find_splits(data_dir, settings.train, settings.eval, settings.separate_duplicates)
    if eval_files and context.stored_metadata and not context.training:
        train_files = None

    stored = load_metadata(recipe, context) if context.stored_metadata else None
    rules = IndexRules(settings.skip_bad, settings.box_format, settings.crowds)
    train_index = AnnotationIndex(train_files, context.cache_dir, rules) if train_files else None
    if train_index:
        rules = dataclasses.replace(rules, training_format=train_index.unusual_format)
    elif stored:
        rules = dataclasses.replace(rules, training_format=stored.box_format)
    eval_index = AnnotationIndex(eval_files, context.cache_dir, rules) if eval_files else None

    indexes = [index for index in (train_index, eval_index) if index and index.images]
    most_objects = max((int(index.object_counts()[: settings.first].max()) for index in indexes), default=0)
    metadata = stored or _learn_metadata(recipe, indexes, most_objects)
    return DetectionData(
        train=_source_of(train_index, metadata, recipe),
        eval=_source_of(eval_index, metadata, recipe),
        metadata=metadata,
        indexes=indexes,
        most_objects=max(most_objects, metadata.most_objects),
        skipped=_count_skipped(recipe, train_index, eval_index),
        eval_is_test=eval_files is not None and eval_files.is_test,
    )


def load_metadata(recipe: DetectionRecipe, context: Context) -> DetectionMetadata:
    """Return what a stored run learned from its data."""
    stored = context.stored_metadata
    if "class_names" not in stored:
        raise UsageError("a detector needs its run's classes; give --model_dir")
    return DetectionMetadata(
        class_names=stored["class_names"],
        category_ids=stored["category_ids"],
        most_objects=stored.get("most_objects", 0),
        pixel_rule=decide_rule(recipe.data.pixel_range, stored),
        box_format=stored.get("box_format"),
    )


def _learn_metadata(
    recipe: DetectionRecipe, indexes: Sequence[AnnotationIndex], most_objects: int
) -> DetectionMetadata:
    class_names, category_ids = _learn_classes(indexes)
    pixel_rule = decide_rule(recipe.data.pixel_range, {}, indexes[0].levels)
    return DetectionMetadata(class_names, category_ids, most_objects, pixel_rule, indexes[0].unusual_format)


def _learn_classes(indexes: Sequence[AnnotationIndex]) -> tuple[list[str], list[int]]:
    """The categories of the first split. A format that does not declare them may show further ones in the second."""
    names: dict[CategoryId, str] = {}
    for index in indexes:
        if not (names and index.declares_categories):
            found = {composed(key) if isinstance(key, str) else key: name for key, name in index.categories.items()}
            names = found | names
    if not names:
        raise UsageError("the data has no categories")

    ids = sorted(names, key=id_order)
    numeric_ids = [category for category in ids if isinstance(category, int)]
    if len(numeric_ids) < len(ids):
        numeric_ids = list(range(1, len(ids) + 1))
    return [names[category] for category in ids], numeric_ids


def _count_skipped(
    recipe: DetectionRecipe, train_index: AnnotationIndex | None, eval_index: AnnotationIndex | None
) -> dict[str, int]:
    settings = recipe.data
    skipped: collections.Counter[str] = collections.Counter()
    for index in filter(None, (train_index, eval_index)):
        skipped.update(index.skipped)
        skipped[f"images after data.first={settings.first}"] += len(index.images) - len(index.images[: settings.first])

    limits = {
        "data.max_objects": (train_index, settings.max_objects),
        "selection.most": (eval_index or train_index, recipe.selection.most),
    }
    for key, (limited_index, limit) in limits.items():
        if limited_index and limit:
            excess = limited_index.object_counts()[: settings.first] - limit
            skipped[f"objects beyond {key}={limit}"] = int(excess.clip(0).sum())
    return dict(+skipped)


def _source_of(index: AnnotationIndex | None, metadata: DetectionMetadata, recipe: DetectionRecipe) -> Source | None:
    if index is None:
        return None
    source = AnnotatedImages(index, metadata.class_names, metadata.pixel_rule)
    if recipe.data.separate_duplicates:
        source.groups = image_groups([image.path for image in index.images])
    first = recipe.data.first
    if first is None:
        return source
    return Subset(source, np.arange(min(first, len(source))))
