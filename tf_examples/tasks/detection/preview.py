"""What `prepare` shows of annotated images."""

from __future__ import annotations

import numpy as np
from PIL import Image

from tf_examples.data.source import Arrays, Source, Stream
from tf_examples.tasks.definition import ClassCounts
from tf_examples.tasks.detection.config import DetectionRecipe
from tf_examples.tasks.detection.data import DetectionData
from tf_examples.tasks.detection.masks import encode_mask, paste_mask
from tf_examples.tasks.detection.results import Entry, coco_box, draw_entries
from tf_examples.tasks.detection.source import images_at
from tf_examples.tasks.shared.pictures import picture_grid

_COLUMNS = 4
_MOST_IMAGES = 8
_SIDE = 400


def count_classes(data: DetectionData, split: Source | Stream) -> ClassCounts:
    """Count the objects of each class, without crowds."""
    assert isinstance(split, Source)
    names = data.metadata.class_names
    counts = np.zeros(1 + len(names), int)
    for image in images_at(split, np.arange(len(split))):
        np.add.at(counts, image.classes[~image.is_crowd], 1)
    return ClassCounts(names, counts[1:].tolist(), "objects")


def draw_batch(recipe: DetectionRecipe, data: DetectionData, batch: Arrays) -> Image.Image:
    """Draw the first canvases of a batch, with the boxes and masks that the model is trained on."""
    pictures = [_draw_example(batch, row, data) for row in range(min(_MOST_IMAGES, len(batch["x"])))]
    return picture_grid([pictures[start : start + _COLUMNS] for start in range(0, len(pictures), _COLUMNS)], _SIDE)


def _draw_example(batch: Arrays, row: int, data: DetectionData) -> np.ndarray:
    # A small canvas is enlarged first, so that the labels do not cover it.
    canvas = batch["x"][row].astype(np.uint8)
    scale = max(1, _SIDE // max(canvas.shape))
    canvas = canvas.repeat(scale, 0).repeat(scale, 1)
    height, width, _ = canvas.shape

    entries = []
    for number in np.flatnonzero(batch["classes"][row]):
        box = batch["boxes"][row, number] * scale
        entry: Entry = {"category_id": int(batch["classes"][row, number]), "bbox": coco_box(box)}
        if "masks" in batch:
            entry["segmentation"] = encode_mask(paste_mask(batch["masks"][row, number], box, width, height))
        entries.append(entry)
    return draw_entries(canvas, entries, data.metadata.class_names, least_score=0)
