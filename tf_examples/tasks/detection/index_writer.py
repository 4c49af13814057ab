"""Checks a split's images and annotations, and writes the files that `AnnotationIndex` reads."""

from __future__ import annotations

import collections
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from tf_examples.console import progress_bar
from tf_examples.data import images, tfrecords
from tf_examples.data.source import digest
from tf_examples.errors import UsageError
from tf_examples.tasks.detection.box_formats import BoxEvidence, BoxFormat, as_corners, decide_format, is_relative
from tf_examples.tasks.detection.checking import CheckedImage, check_image, polygon_points
from tf_examples.tasks.detection.readers.annotations import Annotations, CategoryId, ImageAnnotation, ObjectAnnotation

SUMMARY_FILE = "index.json"
OBJECTS_FILE = "objects.npy"
IDENTITIES_FILE = "identities.npy"
LEVELS_FILE = "levels.npy"
# Every object's `segmentation`, one after the other.
MASKS_FILE = "masks"

CLIPPED = "boxes clipped to their images"
DROPPED = "empty boxes"

_OBJECT_DTYPE = np.dtype(
    [
        ("box", "f8", 4),
        ("category", "i4"),  # a position in `AnnotationIndex.used_categories`
        ("is_crowd", "?"),
        ("area", "f8"),
        ("mask_offset", "i8"),
        ("mask_length", "i8"),
    ]
)
# COCO's own boxes overshoot their images by this much, from rounding, which is not worth a warning.
_ROUNDING_PIXELS = 0.02
# The polygons of about this many objects are enough to tell the format of their boxes.
_COMPARED_POLYGONS = 1000


@dataclass(frozen=True)
class IndexRules:
    """How annotations are understood.

    Attributes:
        skip_bad: The recipe's `data.skip_bad`.
        box_format: The recipe's `data.box_format`.
        crowds: The recipe's `data.crowds`.
        training_format: The format that the training split's boxes turned out to have, if not the usual one.
    """

    skip_bad: bool = False
    box_format: BoxFormat | Literal["auto", "as_written"] = "auto"
    crowds: Literal["auto", "as_written"] = "auto"
    training_format: BoxFormat | None = None


def write_index(annotations: Annotations, rules: IndexRules, origin: Path, cache_dir: Path, folder: Path) -> None:
    """Fill `folder`. Boxes are clipped to their images, and those that are then empty are dropped."""
    checked, problems = _check_images(list(annotations.images), cache_dir)
    if not rules.skip_bad:
        images.report_bad(problems, False)

    objects: list[ObjectAnnotation] = []
    for image in checked:
        objects += image.annotation.objects
    counts = [len(image.annotation.objects) for image in checked]
    sizes = np.repeat(np.reshape([(image.width, image.height) for image in checked], (-1, 2)), counts, axis=0)
    values = np.array([entry.box for entry in objects], float).reshape(-1, 4)
    box_format = _box_format(annotations, rules, objects, values, sizes, origin)

    written = as_corners(values, sizes, box_format)
    # Adding 0 turns -0 into 0, whose bytes the fingerprint would tell apart.
    boxes = np.clip(written, 0, np.tile(sizes, 2)) + 0.0
    is_kept = (boxes[:, 2:] > boxes[:, :2]).all(1)
    is_clipped = is_kept & (abs(boxes - written) > _ROUNDING_PIXELS).any(1)
    kept = [objects[number] for number in np.flatnonzero(is_kept)]
    is_as_stated = box_format == annotations.box_format
    rows, used_categories = _object_rows(kept, boxes[is_kept], rules, trusts_areas=is_as_stated)

    skipped = collections.Counter(annotations.skipped)
    for image in checked:
        skipped.update(image.annotation.skipped)
    skipped.update({"bad images": len(problems), CLIPPED: int(is_clipped.sum()), DROPPED: int(np.sum(~is_kept))})
    kept_before = np.concatenate([[0], np.cumsum(is_kept)])[np.cumsum([0, *counts])].tolist()
    summary = {
        "images": [_image_fields(image) + kept_before[number : number + 2] for number, image in enumerate(checked)],
        # As pairs, because the keys of a JSON object cannot be numbers.
        "categories": list(annotations.categories.items()),
        "used_categories": used_categories,
        "declares_categories": annotations.declares_categories,
        "unusual_format": None if is_as_stated or annotations.box_format is None else box_format,
        "problems": problems,
        "skipped": +skipped,
        "fingerprint": digest([image.checksum for image in checked], rows["box"], rows["category"]),
    }
    (folder / SUMMARY_FILE).write_text(json.dumps(summary))
    with (folder / MASKS_FILE).open("wb") as file:
        file.writelines(entry.segmentation for entry in kept)
    np.save(folder / OBJECTS_FILE, rows)
    np.save(folder / IDENTITIES_FILE, np.array([image.identity for image in checked], np.uint64))
    np.save(folder / LEVELS_FILE, np.array([image.levels for image in checked], float))


def _check_images(annotations: Sequence[ImageAnnotation], cache_dir: Path) -> tuple[list[CheckedImage], list[str]]:
    record_files = {image.path for image in annotations if image.offset >= 0}
    unpacked = {path: tfrecords.unpacked(path, cache_dir) for path in record_files}

    def check(image: ImageAnnotation) -> CheckedImage | str:
        return check_image(image, unpacked.get(image.path, image.path))

    checked = []
    problems = []
    with progress_bar(len(annotations), "checking images", "image") as bar:
        for result in images.in_parallel(check, annotations):
            bar.update()
            if isinstance(result, str):
                problems.append(result)
            else:
                checked.append(result)
    return checked, problems


def _box_format(
    annotations: Annotations,
    rules: IndexRules,
    objects: Sequence[ObjectAnnotation],
    values: np.ndarray,
    sizes: np.ndarray,
    origin: Path,
) -> BoxFormat:
    stated = annotations.box_format
    if stated is None or is_relative(stated):
        if rules.box_format not in ("auto", "as_written"):
            raise UsageError(f"data.box_format is for COCO, Pascal VOC and CSV files, and {origin} is none of them")
        return stated or "xyxy"
    if rules.box_format == "as_written":
        return stated
    if rules.box_format != "auto":
        return rules.box_format

    spans = np.full(values.shape, np.nan)
    for number in range(0, len(objects), 1 + len(objects) // _COMPARED_POLYGONS):
        points = polygon_points(objects[number].segmentation)
        if len(points):
            spans[number] = [*points.min(0), *points.max(0)]
    areas = np.array([entry.area or np.nan for entry in objects])
    return decide_format(BoxEvidence(values, sizes, areas, spans), stated, rules.training_format, origin)


def _object_rows(
    objects: Sequence[ObjectAnnotation], boxes: np.ndarray, rules: IndexRules, trusts_areas: bool
) -> tuple[np.ndarray, list[CategoryId]]:
    """The array for `OBJECTS_FILE`, and the categories in the order in which they first occur."""
    positions: dict[CategoryId, int] = {}
    for entry in objects:
        positions.setdefault(entry.category, len(positions))
    rows = np.zeros(len(objects), _OBJECT_DTYPE)
    rows["box"] = boxes
    rows["category"] = [positions[entry.category] for entry in objects]
    rows["is_crowd"] = [entry.is_crowd for entry in objects]
    if rules.crowds == "auto":
        rows["is_crowd"] &= np.array([not entry.is_painted for entry in objects], bool)

    # A converter that mistook the boxes has probably computed its areas from them.
    stated_areas = np.array([entry.area or 0 for entry in objects]) if trusts_areas else 0
    rows["area"] = np.where(stated_areas, stated_areas, np.prod(boxes[:, 2:] - boxes[:, :2], axis=1))
    rows["mask_length"] = [len(entry.segmentation) for entry in objects]
    rows["mask_offset"] = np.cumsum(rows["mask_length"]) - rows["mask_length"]
    return rows, list(positions)


def _image_fields(image: CheckedImage) -> list[Any]:
    """The fields of an `ImageRecord`, up to its objects."""
    annotation = image.annotation
    path = str(annotation.path.absolute())
    return [annotation.name, path, annotation.offset, image.follows_exif, image.width, image.height]
