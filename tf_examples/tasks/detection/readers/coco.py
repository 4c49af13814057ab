"""COCO's annotation files, and its TFRecords."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tf_examples.data import tfrecords
from tf_examples.data.splits import split_word
from tf_examples.errors import UsageError
from tf_examples.files import read_text
from tf_examples.tasks.detection.readers.annotations import Annotations, Picture, Thing, outline_of_png

MAX_BYTES = 1 << 31


def _compact(entry: dict[str, Any]) -> dict[str, Any]:
    """Ids become numbers where they spell one. Polygons stay text, since as numbers they take ten times the room."""
    for key in {"id", "image_id", "category_id"} & entry.keys():
        if re.fullmatch(r"(0|[1-9][0-9]*)(\.0)?", text := str(entry[key])):
            entry[key] = int(text.removesuffix(".0"))
    if outline := entry.get("segmentation"):
        entry["segmentation"] = json.dumps(outline, separators=(",", ":")).encode()
    return entry


def _image_folders(path: Path) -> list[Path]:
    ending, word = path.stem.rpartition("_")[2], split_word(path.name) or ""
    names = dict.fromkeys([ending, f"images/{ending}", word, f"images/{word}", "images", "data", ""])
    return [folder for root in (path.parent, path.parent.parent) for name in names if (folder := root / name).is_dir()]


def read_json(path: Path) -> Annotations:
    where, folders = "the file", _image_folders(path.absolute())
    try:
        content = json.loads(read_text(path, MAX_BYTES), object_hook=_compact)
        categories = {each["id"]: str(each.get("name") or each["id"]).strip() for each in content["categories"]}
        pictures: dict[Any, Picture] = {}
        for entry in content["images"]:
            where, name = f"image {entry['id']}", entry["file_name"].replace("\\", "/")
            if entry["id"] in pictures:
                raise UsageError(f"{path} has two images with the id {entry['id']}")
            file = next((folder / name for folder in folders if (folder / name).is_file()), folders[0] / name)
            size = int(entry.get("width") or 0), int(entry.get("height") or 0)
            pictures[entry["id"]] = Picture(entry["id"], file, size if all(size) else None, [])
        for number, entry in enumerate(content.get("annotations", [])):
            where = f"annotation {entry.get('id', number)}"
            for key, known in (("category_id", categories), ("image_id", pictures)):
                if entry[key] not in known:
                    raise UsageError(f"{path}: {where} has the unknown {key} {entry[key]!r}")
            left, top, width, height = map(float, entry["bbox"])
            area, outline = float(entry.get("area") or 0) or None, entry.get("segmentation") or b""
            box, crowd = (left, top, left + width, top + height), bool(int(entry.get("iscrowd") or 0))
            pictures[entry["image_id"]].things.append(Thing(box, entry["category_id"], crowd, area, outline))
    except UsageError:
        raise
    except json.JSONDecodeError as error:
        raise UsageError(f"{path} is broken JSON: {error}") from error
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        problem = f"lacks {error}" if isinstance(error, KeyError) else f"is malformed: {error}"
        raise UsageError(f"{path} is not in COCO's format: {where} {problem}") from error
    # COCO breaks ties between scores in the order of the ids.
    return categories, sorted(pictures.values(), key=lambda each: (isinstance(each.name, str), each.name))


def _values(features: Any, key: str) -> list[Any]:
    feature = features[f"image/{key}"]
    return list(feature.bytes_list.value or feature.float_list.value or feature.int64_list.value)


def image_of_record(record: bytes) -> bytes:
    return bytes(_values(tf.train.Example.FromString(record).features.feature, "encoded")[0])


def read_records(paths: Sequence[Path]) -> Annotations:
    categories: dict[Any, str] = {}

    def picture(path: Path, offset: int, features: Any) -> Picture:
        values = functools.partial(_values, features)
        (width,), (height,), labels = values("width"), values("height"), values("object/class/label")
        sides = [values(f"object/bbox/{side}") for side in ("xmin", "ymin", "xmax", "ymax")]
        boxes = np.transpose(sides) * [width, height, width, height]
        texts, crowds, areas, masks = (
            values(f"object/{key}") or [None] * len(labels) for key in ("class/text", "is_crowd", "area", "mask")
        )
        things = []
        for box, label, text, crowd, area, mask in zip(boxes, labels, texts, crowds, areas, masks, strict=True):
            categories.setdefault(label, text.decode(errors="replace") if text else str(label))
            things.append(Thing(tuple(box.tolist()), label, bool(crowd), area, outline_of_png(mask) if mask else b""))
        name = (values("source_id") or [b""])[0].decode(errors="replace") or f"{path.name}:{offset}"
        return Picture(name, path, (width, height), things, offset)

    def pictures() -> Iterator[Picture]:
        for path in paths:
            for where, offset, features in tfrecords.examples(path):
                try:
                    yield picture(path, offset, features)
                except (ValueError, AttributeError, OSError) as error:
                    raise UsageError(f"{where} does not hold COCO's features: {error}") from error

    return categories, pictures()
