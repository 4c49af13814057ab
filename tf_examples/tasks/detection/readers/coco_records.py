"""COCO as TFRecords, with the keys of TensorFlow's Model Garden."""

from __future__ import annotations

import io
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from tf_examples.data import tfrecords
from tf_examples.data.readers import Reader
from tf_examples.errors import UsageError
from tf_examples.tasks.detection.masks import encode_mask
from tf_examples.tasks.detection.readers.annotations import Annotations, CategoryId, ImageAnnotation, ObjectAnnotation


def read_coco_records(files: Sequence[Path]) -> Annotations:
    """Read the shards of a split, one record at a time. The categories are complete once all images have been seen."""
    if not tfrecords.is_tfrecord(files[0]):
        raise UsageError(f"{files[0]} is not a TFRecord file")
    categories: dict[CategoryId, str] = {}
    return Annotations(categories, _images(files, categories), box_format=None)


def encoded_image_at(path: Path, offset: int) -> bytes:
    """Return the image file that is stored in the record at `offset`."""
    example = tf.train.Example.FromString(tfrecords.record_at(path, offset))
    return bytes(_values(example.features.feature, "image/encoded")[0])


def _images(files: Sequence[Path], categories: dict[CategoryId, str]) -> Iterator[ImageAnnotation]:
    for path in files:
        for record_name, offset, features in tfrecords.examples(path):
            try:
                (width,) = _values(features, "image/width")
                (height,) = _values(features, "image/height")
                objects = _objects(features, width, height, categories)
                name = _source_id(features) or f"{path.name}:{offset}"
            except (ValueError, AttributeError, OSError) as error:
                raise UsageError(f"{record_name} does not hold COCO's features: {error}") from error
            yield ImageAnnotation(name, path, (width, height), objects, offset)


def _objects(features: Any, width: int, height: int, categories: dict[CategoryId, str]) -> list[ObjectAnnotation]:
    """One record's objects. Their categories are added to `categories`."""
    labels = _values(features, "image/object/class/label")
    edges = [_values(features, f"image/object/bbox/{edge}") for edge in ("xmin", "ymin", "xmax", "ymax")]
    boxes = np.transpose(edges) * [width, height, width, height]
    absent = [None] * len(labels)
    names = _values(features, "image/object/class/text") or absent
    crowds = _values(features, "image/object/is_crowd") or absent
    areas = _values(features, "image/object/area") or absent
    masks = _values(features, "image/object/mask") or absent

    objects = []
    for box, label, name, is_crowd, area, mask in zip(boxes, labels, names, crowds, areas, masks, strict=True):
        categories.setdefault(label, name.decode(errors="replace") if name else str(label))
        segmentation = _segmentation_of(mask) if mask else b""
        objects.append(ObjectAnnotation(tuple(box.tolist()), label, bool(is_crowd), area, segmentation))
    return objects


def _source_id(features: Any) -> str:
    values = _values(features, "image/source_id")
    return values[0].decode(errors="replace") if values else ""


def _segmentation_of(png: bytes) -> bytes:
    grey = Image.open(io.BytesIO(png), formats=["PNG"]).convert("L")
    return json.dumps(encode_mask(np.asarray(grey) > 0)).encode()


def _values(features: Any, key: str) -> list[Any]:
    feature = features[key]
    return list(feature.bytes_list.value or feature.float_list.value or feature.int64_list.value)


READER = Reader(recognizes=tfrecords.is_shard_name, read=read_coco_records)
