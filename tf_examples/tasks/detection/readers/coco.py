"""COCO's JSON: one annotation file for each split."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tf_examples.data.annotations.labelme import is_labelme_json
from tf_examples.data.annotations.locate import as_posix, mentions, relocated
from tf_examples.data.readers import Reader
from tf_examples.data.splits import split_word
from tf_examples.errors import UsageError
from tf_examples.files import read_text
from tf_examples.tasks.detection.readers.annotations import Annotations, ImageAnnotation, ObjectAnnotation, id_order

MAX_BYTES = 1 << 31

# COCO keeps these files beside its boxes.
_OTHER_ANNOTATIONS = ("captions", "person_keypoints", "image_info", "stuff", "panoptic")
_ID_KEYS = ("id", "image_id", "category_id")
_USUAL_NAME = re.compile(r"instances|annotation|coco", re.IGNORECASE)
_KEYS = re.compile(rb'"(images|annotations|file_name|image_id|bbox)"\s*:')
_WHOLE_NUMBER = re.compile(r"(0|[1-9][0-9]*)(\.0)?")


class _Placed(NamedTuple):
    """An entry of `annotations`."""

    id: Any
    image_id: Any
    object: ObjectAnnotation


def is_coco_json(path: Path) -> bool:
    """Return whether `path` is a JSON file of boxes, by its name or else by its keys."""
    if path.suffix.lower() != ".json" or path.name.startswith(_OTHER_ANNOTATIONS):
        return False
    has_usual_name = bool(_USUAL_NAME.search(path.name)) or split_word(path.name) == path.stem
    return mentions(path, _KEYS) or (has_usual_name and not is_labelme_json(path))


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

        entries = content.get("annotations", [])
        for number, entry in enumerate(entries):
            if not isinstance(entry, _Placed):
                # `_compact` took it for an image, or else it is malformed, and trying again tells how.
                current = f"annotation {entry.get('id', number)}"
                entry = entries[number] = _placed(entry)
            ids = (("category_id", entry.object.category, categories), ("image_id", entry.image_id, images))
            current = f"annotation {number if entry.id is None else entry.id}"
            for key, value, known in ids:
                if value not in known:
                    raise UsageError(f"{path}: {current} has the unknown {key} {value!r}")
            images[entry.image_id].objects.append(entry.object)
        categories = _without_project_category(categories, content)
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
    return Annotations(categories, in_order, declares_categories=True, box_format="xywh")


def _without_project_category(categories: dict[Any, str], content: Mapping[str, Any]) -> dict[Any, str]:
    """Roboflow lists the project itself as category 0, above all the others. No object is of it."""
    entries = {entry["id"]: entry for entry in content["categories"]}
    project = entries.pop(0, None)
    if project is None or project.get("supercategory") != "none":
        return categories
    is_above_all = {entry.get("supercategory") for entry in entries.values()} == {project.get("name")}
    is_used = any(entry.object.category == 0 for entry in content.get("annotations", []))
    return {key: categories[key] for key in entries} if is_above_all and not is_used else categories


def _compact(entry: dict[str, Any]) -> dict[str, Any] | _Placed:
    """Ids become numbers where they spell one. An annotation is converted at once, as it would take far more room."""
    for key in _ID_KEYS:
        if key not in entry:
            continue
        number = _WHOLE_NUMBER.fullmatch(str(entry[key]))
        if number:
            entry[key] = int(number[1])
    if "category_id" in entry and "file_name" not in entry:
        with contextlib.suppress(KeyError, TypeError, ValueError, OverflowError):
            return _placed(entry)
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
    relative = as_posix(file_name)
    for folder in folders:
        path = folder / relative
        if path.is_file():
            return path
    # Label Studio and others write the path that the image had on their server.
    for folder in folders:
        moved = relocated(file_name, folder)
        if moved:
            return moved
    return folders[0] / relative


def _placed(entry: Mapping[str, Any]) -> _Placed:
    category = entry["category_id"]
    image_id = entry["image_id"]
    left, top, width, height = map(float, entry["bbox"])
    # Polygons stay text, since as numbers they take ten times the room.
    shapes = entry.get("segmentation")
    segmentation = json.dumps(shapes, separators=(",", ":")).encode() if shapes else b""
    # CVAT gives every object this attribute, and marks each mask that it writes as runs as a crowd.
    attributes = entry.get("attributes")
    is_from_cvat = isinstance(attributes, dict) and "occluded" in attributes
    annotation = ObjectAnnotation(
        box=(left, top, width, height),
        category=category,
        is_crowd=bool(int(entry.get("iscrowd") or 0)),
        area=float(entry.get("area") or 0) or None,
        segmentation=segmentation,
        is_painted=is_from_cvat and segmentation.startswith(b"{"),
    )
    return _Placed(entry.get("id"), image_id, annotation)


READER = Reader(recognizes=is_coco_json, read=read_coco_json)
