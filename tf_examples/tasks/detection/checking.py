"""Decodes each annotated image and its masks once, so that what is wrong is found before training."""

from __future__ import annotations

import json
import math
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tf_examples.data import images
from tf_examples.data.annotations.labelme import embedded_picture
from tf_examples.data.pixel_range import Levels, levels_of
from tf_examples.data.source import identity_of
from tf_examples.tasks.detection.masks import parse_segmentation
from tf_examples.tasks.detection.readers.annotations import (
    IN_LABELME_FILE,
    WHOLE_FILE,
    ImageAnnotation,
    ObjectAnnotation,
)
from tf_examples.tasks.detection.readers.coco_records import encoded_image_at

# Coordinates below this are shares of the image's sides.
_FARTHEST_SHARE = 2


class CheckedImage(NamedTuple):
    """A good image. Its polygons are in pixels, and its boxes are still as they were written."""

    annotation: ImageAnnotation
    width: int
    height: int
    follows_exif: bool
    checksum: int
    identity: int
    levels: Levels


def read_encoded(path: Path, offset: int) -> bytes:
    """Return the bytes of an image file, wherever they are kept. See `ImageAnnotation`."""
    if offset == WHOLE_FILE:
        return path.read_bytes()
    if offset == IN_LABELME_FILE:
        return embedded_picture(path)
    return encoded_image_at(path, offset)


def check_image(annotation: ImageAnnotation, readable_path: Path) -> CheckedImage | str:
    """Decode the image from `readable_path`, and every mask. Returns a message instead if something is wrong."""
    name = str(annotation.path) if annotation.offset == WHOLE_FILE else f"{annotation.path}, image {annotation.name},"
    try:
        encoded = read_encoded(readable_path, annotation.offset)
        values = images.decode_values(encoded)
        upright_size = _size_of(values)
        size = annotation.size or upright_size
        follows_exif = size == upright_size
        has_its_size = follows_exif or size == _size_of(images.decode_values(encoded, upright=False))
    except FileNotFoundError:
        return f"{name} is missing"
    except images.BadImage as problem:
        return f"{name} {problem}"
    except (OSError, ValueError, SyntaxError, EOFError, IndexError) as error:
        return f"{name} is damaged: {error}"

    width, height = size
    if not has_its_size:
        return f"{name} is {upright_size[0]} x {upright_size[1]}, and its annotation says {width} x {height}"
    try:
        objects = [_checked_object(entry, width, height) for entry in annotation.objects]
    except (ValueError, TypeError, KeyError, OverflowError) as error:
        return f"{name} has a malformed object: {error}"
    annotation = annotation._replace(objects=objects)
    return CheckedImage(
        annotation, width, height, follows_exif, zlib.crc32(encoded), identity_of(encoded), levels_of(values)
    )


def polygon_points(segmentation: bytes) -> np.ndarray:
    """Return the corners of all polygons in COCO's `segmentation`, [n, 2]. There are none if it is of another kind."""
    if not segmentation.startswith(b"[["):
        return np.zeros((0, 2))
    polygons = [polygon for polygon in json.loads(segmentation) if len(polygon) % 2 == 0]
    return np.concatenate([[], *polygons]).astype(float).reshape(-1, 2)


def _size_of(values: np.ndarray) -> tuple[int, int]:
    height, width, _ = values.shape
    return width, height


def _checked_object(annotation: ObjectAnnotation, width: int, height: int) -> ObjectAnnotation:
    if not all(map(math.isfinite, annotation.box)):
        raise ValueError(f"its box is {annotation.box}")
    if not annotation.segmentation:
        return annotation
    if _has_relative_polygons(annotation):
        polygons = [np.reshape(polygon, (-1, 2)) * (width, height) for polygon in json.loads(annotation.segmentation)]
        segmentation = json.dumps([polygon.ravel().tolist() for polygon in polygons]).encode()
        annotation = annotation._replace(segmentation=segmentation)
    parse_segmentation(annotation.segmentation, width, height)
    return annotation


def _has_relative_polygons(annotation: ObjectAnnotation) -> bool:
    """Taken for pixels, such an object would lie in the image's first pixel or two."""
    if max(annotation.box) >= _FARTHEST_SHARE:
        return False
    points = polygon_points(annotation.segmentation)
    return len(points) > 0 and points.max() < _FARTHEST_SHARE
