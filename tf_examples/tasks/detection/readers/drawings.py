"""The exports of CVAT and LabelMe, and how the shapes of any annotation tool become objects."""

from __future__ import annotations

import collections
import json
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from tf_examples.data.annotations import cvat, labelme
from tf_examples.data.annotations.locate import PictureFinder
from tf_examples.data.annotations.shapes import Drawing, Shape, span_of
from tf_examples.data.deep_images import MAX_PIXELS
from tf_examples.data.readers import Reader
from tf_examples.errors import UsageError
from tf_examples.tasks.detection.masks import encode_mask
from tf_examples.tasks.detection.readers.annotations import (
    IN_LABELME_FILE,
    WHOLE_FILE,
    Annotations,
    CategoryId,
    ImageAnnotation,
    ObjectAnnotation,
    count_unannotated,
)

_WITHOUT_AREA = "points and lines, which have no box"


def read_cvat(files: Sequence[Path]) -> Annotations:
    """Read the XML files of a split. The categories are numbered from 1, as in CVAT's own COCO export."""
    exports = [cvat.read_cvat(file) for file in files]
    numbers: dict[str, int] = {}
    drawings = []
    for export in exports:
        drawings += export.drawings
        for label in export.labels:
            numbers.setdefault(label, len(numbers) + 1)

    images = []
    for drawing in drawings:
        objects = _objects(drawing.shapes, drawing, boxes_are_masks=False)
        objects = [entry._replace(category=numbers[str(entry.category)]) for entry in objects]
        images.append(_image(drawing, objects))
    categories: dict[CategoryId, str] = {number: label for label, number in numbers.items()}
    return Annotations(categories, images, declares_categories=True, box_format=None)


def read_labelme(files: Sequence[Path]) -> Annotations:
    """Read the JSON files of a split. As in LabelMe's own converters, a rectangle is its own mask."""
    finder = PictureFinder()
    categories: dict[CategoryId, str] = {}
    skipped: collections.Counter[str] = collections.Counter()
    images = []
    for file in files:
        drawing = labelme.read_labelme(file, finder)
        shapes = [
            shape for shape in drawing.shapes if shape.label not in (labelme.IGNORE_LABEL, labelme.BACKGROUND_LABEL)
        ]
        skipped["shapes labelled as background or to be ignored"] += len(drawing.shapes) - len(shapes)
        categories |= {shape.label: shape.label for shape in shapes}
        images.append(_image(drawing, _objects(shapes, drawing, boxes_are_masks=True)))
    return Annotations(categories, images, box_format=None, skipped=count_unannotated(files, images) | skipped)


def polygons_as_json(polygons: Iterable[np.ndarray]) -> bytes:
    """Turn [corners, 2] polygons into COCO's `segmentation`."""
    return json.dumps([polygon.ravel().tolist() for polygon in polygons], separators=(",", ":")).encode()


def _image(drawing: Drawing, objects: list[ObjectAnnotation]) -> ImageAnnotation:
    return ImageAnnotation(
        drawing.name,
        drawing.path,
        drawing.size,
        objects,
        offset=IN_LABELME_FILE if drawing.is_embedded else WHOLE_FILE,
        subset=drawing.subset,
        skipped={_WITHOUT_AREA: drawing.without_area},
    )


def _objects(shapes: Sequence[Shape], drawing: Drawing, boxes_are_masks: bool) -> list[ObjectAnnotation]:
    """The shapes of one label and one group are one object, such as a car on both sides of a lamp post."""
    groups: dict[object, list[Shape]] = {}
    for number, shape in enumerate(shapes):
        groups.setdefault(number if shape.group is None else (shape.label, shape.group), []).append(shape)

    objects = []
    for parts in groups.values():
        outlined = [shape for shape in parts if not shape.is_box]
        if outlined:
            box = span_of(np.reshape([shape.box for shape in parts], (-1, 2)))
            objects.append(ObjectAnnotation(box, parts[0].label, segmentation=_segmentation(outlined, drawing)))
            continue
        for shape in parts:
            segmentation = polygons_as_json([shape.outline()]) if boxes_are_masks else b""
            objects.append(ObjectAnnotation(shape.box, shape.label, segmentation=segmentation))
    return objects


def _segmentation(parts: Sequence[Shape], drawing: Drawing) -> bytes:
    if all(shape.patch is None for shape in parts):
        return polygons_as_json(shape.outline() for shape in parts)
    width, height = drawing.size or (0, 0)
    if min(width, height) < 1 or width * height > MAX_PIXELS:
        raise UsageError(f"{drawing.path} has a mask, and its annotation gives its size as {width} x {height}")
    mask = np.any([shape.mask(width, height) for shape in parts], axis=0)
    return json.dumps(encode_mask(mask)).encode()


CVAT_READER = Reader(recognizes=cvat.is_cvat_xml, read=read_cvat)
LABELME_READER = Reader(recognizes=labelme.is_labelme_json, read=read_labelme)
