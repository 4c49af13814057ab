"""Pascal VOC: an XML file for each picture."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tf_examples.data.image_files import SUFFIXES
from tf_examples.data.splits import entries
from tf_examples.errors import UsageError, import_extra
from tf_examples.files import read_text
from tf_examples.tasks.detection.readers.annotations import Annotations, Picture, Thing


def _number(element: Any, name: str) -> float:
    if not (text := element.findtext(name, "").strip()):
        raise ValueError(f"{name} is missing")
    return float(text.replace(",", "."))


def read_voc(files: Sequence[Path]) -> Annotations:
    """Pictures lie beside the files, or in JPEGImages. A `difficult` object is treated as COCO treats a crowd."""
    parser, pictures, found = import_extra("defusedxml.ElementTree", "detection"), [], {}
    for parent in {file.parent for file in files}:
        beside = [
            folder for folder in entries(parent.absolute().parent) if folder.name.lower() in ("jpegimages", "images")
        ]
        for path in (path for folder in (*beside, parent) for path in entries(folder)):
            if path.suffix.lower() in SUFFIXES:
                found[parent, path.stem.casefold()] = path
    for file in files:
        try:
            root, things = parser.fromstring(read_text(file).strip()), []
            for element in root.findall("object"):
                if not (name := element.findtext("name", "").strip()):
                    raise ValueError("an object has no name")
                box = tuple(_number(element, f"bndbox/{side}") for side in ("xmin", "ymin", "xmax", "ymax"))
                things.append(Thing(box, name, element.findtext("difficult", "").strip() == "1"))
            width, height = (int(float(root.findtext(f"size/{side}") or 0)) for side in ("width", "height"))
        except UsageError:
            raise
        except (SyntaxError, ValueError, OverflowError) as error:
            raise UsageError(f"{file} is not a Pascal VOC annotation: {error}") from error
        named = Path(root.findtext("filename", "").strip()).stem.casefold()
        if not (image := found.get((file.parent, file.stem.casefold())) or found.get((file.parent, named))):
            raise UsageError(f"{file}: its image {file.stem}.jpg is missing")
        pictures.append(Picture(file.stem, image, (width, height) if width and height else None, things))
    return {thing.category: str(thing.category) for picture in pictures for thing in picture.things}, pictures
