"""What every reader of boxes returns."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tf_examples.data.annotations.locate import pictures_in
from tf_examples.tasks.detection.box_formats import BoxFormat

# The kind under which these readers are registered. Each has
#   recognizes(path): whether this file holds annotations in its format, judged quickly. It is asked of every file
#       in the data's folder, images included.
#   read(files) -> Annotations: reads all annotation files of one split. The result is cached until they change.
ANNOTATED_IMAGES = "annotated_images"

# The `offset` of an image that is a file of its own.
WHOLE_FILE = -1
# The `offset` of an image that is held in a LabelMe file.
IN_LABELME_FILE = -2

CategoryId = int | str


class ObjectAnnotation(NamedTuple):
    """One annotated object.

    Attributes:
        box: Its four numbers, in `Annotations.box_format`. By default they are left, top, right and bottom, in pixels.
        category: A key of `Annotations.categories`.
        is_crowd: Whether it stands for many objects. A crowd is not trained on, and boxes on it are not scored.
        area: Its area in pixels. None means that of the box.
        segmentation: COCO's `segmentation` as JSON, or empty if it has no mask.
        is_painted: Whether it is marked as a crowd only because its tool marks every painted mask so.
    """

    box: tuple[float, ...]
    category: CategoryId
    is_crowd: bool = False
    area: float | None = None
    segmentation: bytes = b""
    is_painted: bool = False


class ImageAnnotation(NamedTuple):
    """One image and its objects.

    Attributes:
        name: Its id in the data set.
        path: The image file, or the TFRecord or LabelMe file that holds it.
        size: The (width, height) that it was annotated at, where the format says.
        objects: What is in it.
        offset: In a TFRecord file, the byte at which its record starts.
        subset: Its split, in a file that holds several.
        skipped: How many of its shapes are not among `objects`, by the reason.
    """

    name: int | str
    path: Path
    size: tuple[int, int] | None
    objects: list[ObjectAnnotation]
    offset: int = WHOLE_FILE
    subset: str = ""
    skipped: Mapping[str, int] = {}


@dataclass(frozen=True)
class Annotations:
    """The annotations of one split.

    Attributes:
        categories: The name of each category. A reader may go on adding to it while `images` is iterated.
        images: The images, which are iterated once.
        declares_categories: Whether the format lists its categories. If not, only those that occur are known, and the
            evaluation split may add classes to those of the training split.
        box_format: What the format says that a box's numbers are. Boxes in pixels are tested against that, since
            converters often get it wrong. None means corners that are beyond doubt.
        skipped: How many files were left out, by the reason.
    """

    categories: dict[CategoryId, str]
    images: Iterable[ImageAnnotation]
    declares_categories: bool = False
    box_format: BoxFormat | None = "xyxy"
    skipped: Mapping[str, int] = field(default_factory=dict)


def count_unannotated(files: Sequence[Path], images: Sequence[ImageAnnotation]) -> dict[str, int]:
    """For a format with a file for each image, count the images beside those files that have none."""
    used = {image.path for image in images}
    count = 0
    for folder in {file.parent for file in files}:
        count += sum(
            path not in used and not path.with_suffix(files[0].suffix).exists() for path in pictures_in(folder)
        )
    return {"images without an annotation file": count}


def composed(name: str) -> str:
    """Return a class's name with each accent joined to its letter, since macOS may store the two apart."""
    return unicodedata.normalize("NFC", name)


def id_order(identifier: int | str) -> tuple[bool, int | str]:
    """Return a key that sorts ids of both types, with numbers before texts."""
    return isinstance(identifier, str), identifier
