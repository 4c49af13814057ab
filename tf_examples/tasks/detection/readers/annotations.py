"""What every reader of boxes returns."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

# The kind under which these readers are registered. Each has
#   recognizes(path): whether this file holds annotations in its format, judged by the name. It is asked of every file
#       in the data's folder, images included.
#   read(files) -> Annotations: reads all annotation files of one split. The result is cached until they change.
ANNOTATED_IMAGES = "annotated_images"

# The `offset` of an image that is a file of its own.
WHOLE_FILE = -1

CategoryId = int | str


class ObjectAnnotation(NamedTuple):
    """One annotated object.

    Attributes:
        box: Its left, top, right and bottom, in pixels.
        category: A key of `Annotations.categories`.
        is_crowd: Whether it stands for many objects. A crowd is not trained on, and boxes on it are not scored.
        area: Its area in pixels. None means that of the box.
        segmentation: COCO's `segmentation` as JSON, or empty if it has no mask.
    """

    box: tuple[float, ...]
    category: CategoryId
    is_crowd: bool = False
    area: float | None = None
    segmentation: bytes = b""


class ImageAnnotation(NamedTuple):
    """One image and its objects.

    Attributes:
        name: Its id in the data set.
        path: The image file, or the TFRecord file that holds it.
        size: The (width, height) that it was annotated at, where the format says.
        objects: What is in it.
        offset: In a TFRecord file, the byte at which its record starts.
    """

    name: int | str
    path: Path
    size: tuple[int, int] | None
    objects: list[ObjectAnnotation]
    offset: int = WHOLE_FILE


@dataclass(frozen=True)
class Annotations:
    """The annotations of one split.

    Attributes:
        categories: The name of each category. A reader may go on adding to it while `images` is iterated.
        images: The images, which are iterated once.
        declares_categories: Whether the format lists its categories. If not, only those that occur are known, and the
            evaluation split may add classes to those of the training split.
    """

    categories: dict[CategoryId, str]
    images: Iterable[ImageAnnotation]
    declares_categories: bool = False


def id_order(identifier: int | str) -> tuple[bool, int | str]:
    """Return a key that sorts ids of both types, with numbers before texts."""
    return isinstance(identifier, str), identifier
