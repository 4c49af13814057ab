"""Average precision and recall, computed by pycocotools."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from tf_examples.errors import import_extra
from tf_examples.tasks.detection.masks import mask_tools
from tf_examples.tasks.detection.results import Entry
from tf_examples.tasks.detection.source import AnnotatedImage

# COCO scores this many detections of each class in an image.
COCO_DETECTIONS = 100

# What is compared, in pycocotools' words: boxes or masks.
IouType = Literal["bbox", "segm"]


@dataclass(frozen=True)
class ScoredImage:
    """One image of an evaluation, with what is in it and what the model found."""

    image: AnnotatedImage
    targets: list[Entry]
    predictions: list[Entry]


class _Figure(NamedTuple):
    """Where one figure is in pycocotools' tables. An `iou` of None means the mean over all thresholds."""

    table: Literal["precision", "recall"]
    detections: int
    size: str = "all"
    iou: float | None = None


def metric_names(detections: int) -> list[str]:
    """Return the names of the figures that `coco_metrics` gives."""
    return list(_figures(detections))


def _figures(detections: int) -> dict[str, _Figure]:
    """The first nine figures of COCO's summary, in its order."""
    return {
        "ap": _Figure("precision", detections),
        "ap50": _Figure("precision", detections, iou=0.5),
        "ap75": _Figure("precision", detections, iou=0.75),
        "ap_small": _Figure("precision", detections, "small"),
        "ap_medium": _Figure("precision", detections, "medium"),
        "ap_large": _Figure("precision", detections, "large"),
        "ar1": _Figure("recall", 1),
        "ar10": _Figure("recall", 10),
        f"ar{detections}": _Figure("recall", detections),
    }


def coco_metrics(
    images: Sequence[ScoredImage], iou_type: IouType, detections: int = COCO_DETECTIONS
) -> dict[str, float]:
    """Score the best `detections` of each class in each image. A figure for a size that no object has is left out."""
    cocoeval = import_extra("pycocotools.cocoeval", "detection")
    # pycocotools prints its progress.
    with contextlib.redirect_stdout(io.StringIO()):
        targets = _as_coco(images, [scored.targets for scored in images], iou_type)
        predictions = _as_coco(images, [scored.predictions for scored in images], iou_type)
        evaluation = cocoeval.COCOeval(targets, predictions, iou_type)
        evaluation.params.maxDets = [1, 10, detections]
        evaluation.evaluate()
        evaluation.accumulate()

    metrics = {"ap": 0.0, "ap50": 0.0}
    for name, figure in _figures(detections).items():
        values = _values_of(figure, evaluation)
        if values.size:
            metrics[name] = float(values.mean())
    return metrics


def _values_of(figure: _Figure, evaluation: Any) -> np.ndarray:
    """pycocotools' own summary gives no `ap` unless exactly 100 detections were scored."""
    settings = evaluation.params
    size = settings.areaRngLbl.index(figure.size)
    values = evaluation.eval[figure.table][..., size, settings.maxDets.index(figure.detections)]
    if figure.iou is not None:
        values = values[np.isclose(settings.iouThrs, figure.iou)]
    # -1 stands for a class that has no objects.
    return values[values >= 0]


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
