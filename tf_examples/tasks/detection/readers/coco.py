"""COCO's JSON: one annotation file for each split."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tf_examples.data.readers import Reader
from tf_examples.data.splits import split_word
from tf_examples.errors import UsageError
from tf_examples.files import read_text
from tf_examples.tasks.detection.readers.annotations import Annotations, ImageAnnotation, ObjectAnnotation, id_order

MAX_BYTES = 1 << 31

# COCO keeps these files beside its boxes.
_OTHER_ANNOTATIONS = ("captions", "person_keypoints", "image_info", "stuff", "panoptic")
_ID_KEYS = ("id", "image_id", "category_id")
_WHOLE_NUMBER = re.compile(r"(0|[1-9][0-9]*)(\.0)?")


def is_coco_json(path: Path) -> bool:
    """Return whether `path` is named like a JSON file of boxes."""
    return path.suffix.lower() == ".json" and not path.name.startswith(_OTHER_ANNOTATIONS)


def read_coco_json(files: Sequence[Path]) -> Annotations:
    """Read the one file of a split. Its images may lie beside it, or in one of the folders that are usual for COCO."""
    if len(files) > 1:
        raise UsageError(
            f"{files[0]} and {files[1]} are two candidates for one split; see --train_data and --eval_data"
        )
    path = files[0]
    folders = _image_folders(path.absolute())
    current = "the file"
    try:
        content = json.loads(read_text(path, MAX_BYTES), object_hook=_compact)
        categories = {entry["id"]: str(entry.get("name") or entry["id"]).strip() for entry in content["categories"]}

        images: dict[Any, ImageAnnotation] = {}
        for entry in content["images"]:
            current = f"image {entry['id']}"
            if entry["id"] in images:
                raise UsageError(f"{path} has two images with the id {entry['id']}")
            images[entry["id"]] = _image(entry, folders)

        for number, entry in enumerate(content.get("annotations", [])):
            current = f"annotation {entry.get('id', number)}"
            for key, known in (("category_id", categories), ("image_id", images)):
                if entry[key] not in known:
                    raise UsageError(f"{path}: {current} has the unknown {key} {entry[key]!r}")
            images[entry["image_id"]].objects.append(_object(entry))
    except UsageError:
        raise
    except json.JSONDecodeError as error:
        raise UsageError(f"{path} is broken JSON: {error}") from error
    except KeyError as error:
        raise UsageError(f"{path} is not in COCO's format: {current} lacks {error}") from error
    except (TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        raise UsageError(f"{path} is not in COCO's format: {current} is malformed: {error}") from error

    # COCO breaks ties between scores in the order of the ids.
    in_order = [images[image_id] for image_id in sorted(images, key=id_order)]
    return Annotations(categories, in_order, declares_categories=True)


def _compact(entry: dict[str, Any]) -> dict[str, Any]:
    """Ids become numbers where they spell one. Polygons stay text, since as numbers they take ten times the room."""
    for key in _ID_KEYS:
        if key not in entry:
            continue
        number = _WHOLE_NUMBER.fullmatch(str(entry[key]))
        if number:
            entry[key] = int(number[1])
    if entry.get("segmentation"):
        entry["segmentation"] = json.dumps(entry["segmentation"], separators=(",", ":")).encode()
    return entry


def _image_folders(path: Path) -> list[Path]:
    """The folders that may hold the images, likeliest first, such as ../train2017 for instances_train2017.json."""
    ending = path.stem.rpartition("_")[2]
    split = split_word(path.name) or ""
    names = dict.fromkeys([ending, f"images/{ending}", split, f"images/{split}", "images", "data", ""])
    folders = []
    for root in (path.parent, path.parent.parent):
        folders += [root / name for name in names if (root / name).is_dir()]
    return folders


def _image(entry: Mapping[str, Any], folders: Sequence[Path]) -> ImageAnnotation:
    width = int(entry.get("width") or 0)
    height = int(entry.get("height") or 0)
    size = (width, height) if width and height else None
    return ImageAnnotation(entry["id"], _find_image(entry["file_name"], folders), size, objects=[])


def _find_image(file_name: str, folders: Sequence[Path]) -> Path:
    """A missing image gets its likeliest path, under which it is reported later."""
    relative = file_name.replace("\\", "/")
    for folder in folders:
        path = folder / relative
        if path.is_file():
            return path
    return folders[0] / relative


def _object(entry: Mapping[str, Any]) -> ObjectAnnotation:
    left, top, width, height = map(float, entry["bbox"])
    return ObjectAnnotation(
        box=(left, top, left + width, top + height),
        category=entry["category_id"],
        is_crowd=bool(int(entry.get("iscrowd") or 0)),
        area=float(entry.get("area") or 0) or None,
        segmentation=entry.get("segmentation") or b"",
    )


READER = Reader(recognizes=is_coco_json, read=read_coco_json)
