"""Pascal VOC: an XML file for each image."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tf_examples.data.image_files import SUFFIXES
from tf_examples.data.readers import Reader
from tf_examples.data.splits import entries
from tf_examples.errors import UsageError, import_extra
from tf_examples.files import read_text
from tf_examples.tasks.detection.readers.annotations import Annotations, CategoryId, ImageAnnotation, ObjectAnnotation

_IMAGE_FOLDERS = ("jpegimages", "images")


def is_voc_xml(path: Path) -> bool:
    """Return whether `path` is named like one image's annotation."""
    return path.suffix.lower() == ".xml"


def read_voc(files: Sequence[Path]) -> Annotations:
    """Read the files of a split. Their images lie beside them, or in a folder such as JPEGImages beside theirs."""
    images_by_folder = {folder: _images_near(folder) for folder in {file.parent for file in files}}
    images = [_read_file(file, images_by_folder[file.parent]) for file in files]
    categories: dict[CategoryId, str] = {}
    for image in images:
        for annotation in image.objects:
            categories[annotation.category] = str(annotation.category)
    return Annotations(categories, images)


def _images_near(folder: Path) -> dict[str, Path]:
    """The images that annotations in `folder` may belong to, by their stems in lower case."""
    siblings = [path for path in entries(folder.absolute().parent) if path.name.lower() in _IMAGE_FOLDERS]
    images = {}
    for image_folder in (*siblings, folder):
        for path in entries(image_folder):
            if path.suffix.lower() in SUFFIXES:
                images[path.stem.casefold()] = path
    return images


def _read_file(file: Path, images: Mapping[str, Path]) -> ImageAnnotation:
    parser = import_extra("defusedxml.ElementTree", "detection")
    text = read_text(file)
    try:
        root = parser.fromstring(text.strip())
        objects = [_object(element) for element in root.findall("object")]
        width = int(float(root.findtext("size/width") or 0))
        height = int(float(root.findtext("size/height") or 0))
    except (SyntaxError, ValueError, OverflowError) as error:
        raise UsageError(f"{file} is not a Pascal VOC annotation: {error}") from error

    stated_stem = Path(_text(root, "filename")).stem
    path = images.get(file.stem.casefold()) or images.get(stated_stem.casefold())
    if path is None:
        raise UsageError(f"{file}: its image {file.stem}.jpg is missing")
    size = (width, height) if width and height else None
    return ImageAnnotation(file.stem, path, size, objects)


def _object(element: Any) -> ObjectAnnotation:
    name = _text(element, "name")
    if not name:
        raise ValueError("an object has no name")
    box = tuple(_number(element, f"bndbox/{edge}") for edge in ("xmin", "ymin", "xmax", "ymax"))
    # VOC leaves a difficult object out of the score, as COCO does a crowd.
    return ObjectAnnotation(box, name, is_crowd=_text(element, "difficult") == "1")


def _text(element: Any, name: str) -> str:
    return element.findtext(name, "").strip()


def _number(element: Any, name: str) -> float:
    text = _text(element, name)
    if not text:
        raise ValueError(f"{name} is missing")
    return float(text.replace(",", "."))


READER = Reader(recognizes=is_voc_xml, read=read_voc)
