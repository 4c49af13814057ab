"""Detections in each image's own coordinates: as tensors, as entries in COCO's format, and as pictures."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from PIL import Image, ImageDraw

from tf_examples.models.detection.detector import Detector, Outputs, Selection
from tf_examples.tasks.detection.config import DetectionRecipe, SelectionSection
from tf_examples.tasks.detection.masks import decode_mask, encode_mask, paste_mask
from tf_examples.tasks.detection.source import AnnotatedImage
from tf_examples.tasks.shared.pictures import class_colours

# One object of COCO's annotations or results. Its `category_id` is the model's class, counted from 1.
Entry = dict[str, Any]

# A box's line is one pixel thick for each this many pixels of the image's longer side.
_PIXELS_PER_LINE_WIDTH = 300
# What each object of an image needs: several anchors fire on it, and more than one proposal should cover it.
_CANDIDATES_PER_OBJECT = 5
_PROPOSALS_PER_OBJECT = 2
# Suppression compares all pairs of boxes, so above this number they grow only as fast as the detections do.
_AFFORDABLE_BOXES = 5000


def create_detector(recipe: DetectionRecipe, model: keras.Model, most_objects: int) -> Detector:
    """Return a `Detector` that selects boxes as the recipe says, in images with up to `most_objects` objects."""
    return Detector(model, fitted_selection(recipe.selection, most_objects))


def fitted_selection(settings: SelectionSection, most_objects: int) -> Selection:
    """Return the recipe's selection. Unless it sets `most`, a count that is too low becomes twice what is needed."""
    fields = settings.model_dump(exclude={"usual_most"})
    if settings.most is not None:
        return Selection(**fields)
    fields["most"] = settings.usual_most
    per_object = {
        "most": 1,
        "candidates": _CANDIDATES_PER_OBJECT,
        "proposal_candidates": _PROPOSALS_PER_OBJECT,
        "proposals": _PROPOSALS_PER_OBJECT,
    }
    for name, count in per_object.items():
        if fields[name] < count * most_objects:
            wanted = min(2 * count * most_objects, max(_AFFORDABLE_BOXES, 2 * most_objects))
            fields[name] = max(fields[name], wanted)
    return Selection(**fields)


def detections_in_images(detector: Detector, outputs: Outputs, extents: tf.Tensor, sizes: tf.Tensor) -> Outputs:
    """Return what `Detector.detect` does, with the boxes moved from the canvas back to each image.

    Args:
        detector: The detector.
        outputs: Those of its first stage.
        extents: The (width, height) that each image fills on the canvas, [batch, 2].
        sizes: Each image's own (width, height), [batch, 2].
    """
    detections = detector.postprocess(outputs, extents)
    scales = tf.tile(sizes / extents, [1, 2])
    return {**detections, "boxes": detections["boxes"] * scales[:, None]}


def with_byte_masks(detections: Outputs) -> Outputs:
    """Turn the masks, if there are any, into uint8 values in 0..255, which take a quarter of the room."""
    if "masks" not in detections:
        return detections
    return {**detections, "masks": tf.cast(detections["masks"] * 255.0, tf.uint8)}


def predicted_entries(detections: Mapping[str, np.ndarray], width: int, height: int) -> list[Entry]:
    """Turn one image's rows of `with_byte_masks` into COCO's results, best first."""
    entries = []
    for row in np.flatnonzero(detections["scores"] > 0):
        box = detections["boxes"][row]
        entry: Entry = {
            "category_id": int(detections["classes"][row]) + 1,
            "bbox": coco_box(box),
            "score": float(detections["scores"][row]),
        }
        if "masks" in detections:
            entry["segmentation"] = encode_mask(paste_mask(detections["masks"][row], box, width, height))
        entries.append(entry)
    return entries


def true_entries(image: AnnotatedImage, with_masks: bool) -> list[Entry]:
    """Return an image's objects as COCO's annotations."""
    entries = []
    for number, box in enumerate(image.boxes):
        entry: Entry = {
            "category_id": int(image.classes[number]),
            "bbox": coco_box(box),
            "iscrowd": int(image.is_crowd[number]),
            "area": float(image.areas[number]),
        }
        if with_masks:
            entry["segmentation"] = image.read_mask(number)
        entries.append(entry)
    return entries


def coco_box(box: np.ndarray) -> list[float]:
    """Turn a box's corners into its left, top, width and height."""
    return box[:2].tolist() + (box[2:] - box[:2]).tolist()


def draw_entries(
    pixels: np.ndarray, entries: Sequence[Entry], class_names: Sequence[str], least_score: float
) -> np.ndarray:
    """Return a copy of an image with the boxes, labels and masks of the entries that score `least_score` or more."""
    shown = [entry for entry in entries if entry.get("score", 1) >= least_score]
    colours = class_colours(len(class_names) + 1)

    tinted = pixels.copy()
    for entry in shown:
        if "segmentation" in entry:
            inside = decode_mask(entry["segmentation"]) > 0
            tinted[inside] = tinted[inside] // 2 + colours[entry["category_id"]] // 2

    picture = Image.fromarray(tinted)
    pen = ImageDraw.Draw(picture)
    line_width = max(1, max(pixels.shape) // _PIXELS_PER_LINE_WIDTH)
    # The best are drawn last, so that they lie on top.
    for entry in reversed(shown):
        left, top, width, height = entry["bbox"]
        colour = tuple(colours[entry["category_id"]].tolist())
        pen.rectangle([left, top, left + width, top + height], outline=colour, width=line_width)
        label = class_names[entry["category_id"] - 1]
        if "score" in entry:
            label += f" {entry['score']:.2f}"
        corner = (left + 2 * line_width, top + line_width)
        pen.text(corner, label, "white", font_size=7 * line_width + 2, stroke_width=1, stroke_fill="black")
    return np.asarray(picture)
