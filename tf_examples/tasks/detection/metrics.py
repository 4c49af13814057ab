"""Average precision and recall, computed by pycocotools."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tf_examples.errors import import_extra
from tf_examples.tasks.detection.masks import mask_tools
from tf_examples.tasks.detection.results import Entry
from tf_examples.tasks.detection.source import AnnotatedImage

# The first nine figures of COCO's summary, in its order.
METRIC_NAMES = ("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large", "ar1", "ar10", "ar100")

# What is compared, in pycocotools' words: boxes or masks.
IouType = Literal["bbox", "segm"]


@dataclass(frozen=True)
class ScoredImage:
    """One image of an evaluation, with what is in it and what the model found."""

    image: AnnotatedImage
    targets: list[Entry]
    predictions: list[Entry]


def coco_metrics(images: Sequence[ScoredImage], iou_type: IouType) -> dict[str, float]:
    """Return the figures of `METRIC_NAMES`. One for a size that no object has is left out."""
    cocoeval = import_extra("pycocotools.cocoeval", "detection")
    # pycocotools prints its progress and its summary.
    with contextlib.redirect_stdout(io.StringIO()):
        targets = _as_coco(images, [scored.targets for scored in images], iou_type)
        predictions = _as_coco(images, [scored.predictions for scored in images], iou_type)
        evaluation = cocoeval.COCOeval(targets, predictions, iou_type)
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()

    metrics = {"ap": 0.0, "ap50": 0.0}
    for name, value in zip(METRIC_NAMES, evaluation.stats.tolist(), strict=False):
        if value >= 0:
            metrics[name] = value
    return metrics


def _as_coco(images: Sequence[ScoredImage], entries_by_image: Sequence[list[Entry]], iou_type: IouType) -> Any:
    """A `COCO` object, in which an image's id is its position."""
    annotations: list[Entry] = []
    for image_id, entries in enumerate(entries_by_image):
        for entry in entries:
            area = _area(entry, iou_type)
            annotations.append({**entry, "id": len(annotations) + 1, "image_id": image_id, "area": area})
    # pycocotools needs a category even where there is no object.
    category_ids = {entry["category_id"] for entry in annotations} or {1}

    coco = import_extra("pycocotools.coco", "detection").COCO()
    coco.dataset = {
        "images": [
            {"id": image_id, "width": scored.image.width, "height": scored.image.height}
            for image_id, scored in enumerate(images)
        ],
        "categories": [{"id": category_id} for category_id in category_ids],
        "annotations": annotations,
    }
    coco.createIndex()
    return coco


def _area(entry: Entry, iou_type: IouType) -> float:
    if "area" in entry:
        return entry["area"]
    if iou_type == "segm":
        return mask_tools().area(entry["segmentation"])
    _, _, width, height = entry["bbox"]
    return width * height
