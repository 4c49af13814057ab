"""Finds the annotated images, and learns their classes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tf_examples.data.source import Source, Subset
from tf_examples.errors import UsageError
from tf_examples.tasks.definition import Context, Metadata, TaskData
from tf_examples.tasks.detection.config import DetectionRecipe
from tf_examples.tasks.detection.index import AnnotationIndex
from tf_examples.tasks.detection.masks import mask_tools
from tf_examples.tasks.detection.readers.annotations import CategoryId, id_order
from tf_examples.tasks.detection.readers.splits import find_splits
from tf_examples.tasks.detection.readers.synthetic import synthetic_folder
from tf_examples.tasks.detection.source import AnnotatedImages


@dataclass(frozen=True)
class DetectionMetadata(Metadata):
    """The classes of a detector.

    Attributes:
        class_names: The name of each class, without the background.
        category_ids: The id that each class has in the data, under which predictions are written.
    """

    class_names: list[str]
    category_ids: list[int]

    def to_json(self) -> dict[str, Any]:
        return {"class_names": self.class_names, "category_ids": self.category_ids}


@dataclass(frozen=True)
class DetectionData(TaskData[DetectionMetadata]):
    """The splits, and as `indexes` the annotations that they were made from."""

    indexes: Sequence[AnnotationIndex]


def load_data(recipe: DetectionRecipe, context: Context) -> DetectionData:
    """Find and check the annotated images. A stored run keeps its classes, and a new run learns them here."""
    settings = recipe.data
    if context.data is not None or settings.dataset not in (None, "synthetic"):
        raise UsageError("detection reads COCO JSON, COCO TFRecords or Pascal VOC; give --data_dir")
    # Scoring needs pycocotools, and its absence should show before training and not after.
    mask_tools()

    data_dir = settings.dir
    if settings.dataset:
        data_dir = str(synthetic_folder(settings.synthetic_examples, context.cache_dir))
    train_files, eval_files = find_splits(data_dir, settings.train, settings.eval)
    if eval_files and context.stored_metadata and not context.training:
        train_files = None

    train_index = AnnotationIndex(train_files, context.cache_dir, settings.skip_bad) if train_files else None
    eval_index = AnnotationIndex(eval_files, context.cache_dir, settings.skip_bad) if eval_files else None
    indexes = [index for index in (train_index, eval_index) if index and index.images]
    metadata = load_metadata(recipe, context) if context.stored_metadata else _learn_classes(indexes)
    return DetectionData(
        train=_source_of(train_index, metadata, settings.first),
        eval=_source_of(eval_index, metadata, settings.first),
        metadata=metadata,
        indexes=indexes,
    )


def load_metadata(recipe: DetectionRecipe, context: Context) -> DetectionMetadata:
    """Return the classes of a stored run."""
    stored = context.stored_metadata
    if "class_names" not in stored:
        raise UsageError("a detector needs its run's classes; give --model_dir")
    return DetectionMetadata(stored["class_names"], stored["category_ids"])


def _learn_classes(indexes: Sequence[AnnotationIndex]) -> DetectionMetadata:
    """The categories of the first split. A format that does not declare them may show further ones in the second."""
    names: dict[CategoryId, str] = {}
    for index in indexes:
        if not (names and index.declares_categories):
            names = index.categories | names
    if not names:
        raise UsageError("the data has no categories")

    ids = sorted(names, key=id_order)
    numeric_ids = [category for category in ids if isinstance(category, int)]
    if len(numeric_ids) < len(ids):
        numeric_ids = list(range(1, len(ids) + 1))
    return DetectionMetadata([names[category] for category in ids], numeric_ids)


def _source_of(index: AnnotationIndex | None, metadata: DetectionMetadata, first: int | None) -> Source | None:
    if index is None:
        return None
    source = AnnotatedImages(index, metadata.class_names)
    if first is None:
        return source
    return Subset(source, np.arange(min(first, len(source))))
