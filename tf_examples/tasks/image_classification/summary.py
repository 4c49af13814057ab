"""What `prepare` shows of a classifier's data."""

from __future__ import annotations

import numpy as np
from PIL import Image

from tf_examples.data.source import Arrays, Source, Stream
from tf_examples.tasks.definition import ClassCounts
from tf_examples.tasks.image_classification.config import ImageClassificationRecipe
from tf_examples.tasks.image_classification.data import ClassificationData, ImageMetadata, examples_per_class
from tf_examples.tasks.shared.pictures import captioned_grid


def count_classes(data: ClassificationData, split: Source | Stream) -> ClassCounts:
    """Count the examples of each class. Numbers have no classes, and a stream without an end has no counts."""
    names = data.metadata.class_names
    if data.label_kind == "number" or not len(split):
        return ClassCounts()
    return ClassCounts(names, examples_per_class(split, len(names), data.label_kind).tolist())


def draw_batch(recipe: ImageClassificationRecipe, data: ClassificationData, batch: Arrays) -> Image.Image | None:
    """Draw each image above its labels. A caller's own arrays need not be pictures, and are not drawn."""
    if not isinstance(data.metadata, ImageMetadata):
        return None
    captions = [_caption(label, data.metadata) for label in batch["label"]]
    for row, share in enumerate(batch.get("partner_share", [])):
        captions[row] += f" + {share:.0%} {_caption(batch['partner_label'][row], data.metadata)}"
    return captioned_grid(list(batch["x"]), captions)


def _caption(label: np.ndarray, metadata: ImageMetadata) -> str:
    names = metadata.class_names
    if metadata.label_kind == "number":
        return ", ".join(f"{name} = {value:.4g}" for name, value in zip(names, label, strict=True))
    if metadata.label_kind == "multiple":
        return ", ".join(names[index] for index in np.flatnonzero(label)) or "(none)"
    return names[int(label)]
