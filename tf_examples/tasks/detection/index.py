"""Checks a split's images and annotations once, and keeps the result in the cache in a form that loads quickly."""

from __future__ import annotations

import functools
import io
import json
import math
import zlib
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from tf_examples.console import progress_bar, warn
from tf_examples.data import images
from tf_examples.data.cache import cached_folder, stamp
from tf_examples.data.source import digest
from tf_examples.errors import UsageError, listing
from tf_examples.tasks.detection.masks import Rle, parse_segmentation
from tf_examples.tasks.detection.readers.annotations import WHOLE_FILE, CategoryId, ImageAnnotation, ObjectAnnotation
from tf_examples.tasks.detection.readers.coco_records import encoded_image_at
from tf_examples.tasks.detection.readers.splits import SplitFiles

_SUMMARY_FILE = "index.json"
_OBJECTS_FILE = "objects.npy"
# Every object's `segmentation`, one after the other.
_MASKS_FILE = "masks"

_OBJECT_DTYPE = np.dtype(
    [
        ("box", "f8", 4),
        ("category", "i4"),  # a position in `AnnotationIndex.used_categories`
        ("is_crowd", "?"),
        ("area", "f8"),
        ("mask_offset", "i8"),
        ("mask_length", "i8"),
    ]
)
# COCO's own boxes overshoot their images by this much, from rounding, which is not worth a warning.
_ROUNDING_PIXELS = 0.02


class ImageRecord(NamedTuple):
    """What the index knows of one image.

    Attributes:
        name: Its id in the data set.
        path: The image file, or the TFRecord file that holds it.
        offset: In a TFRecord file, the byte at which its record starts.
        follows_exif: False where the annotation ignores the image's EXIF orientation.
        width: The width that it was annotated at.
        height: The height that it was annotated at.
        objects_start: Its first row in `AnnotationIndex.objects`.
        objects_end: The row after its last.
    """

    name: int | str
    path: str
    offset: int
    follows_exif: bool
    width: int
    height: int
    objects_start: int
    objects_end: int

    def read_pixels(self) -> np.ndarray:
        """Return the image as it was annotated, [height, width, 3] uint8."""
        encoded = _read_encoded(Path(self.path), self.offset)
        if self.follows_exif:
            return images.decode_with_pillow(encoded)
        return images.rgb_pixels(images.open_image(io.BytesIO(encoded)))


class AnnotationIndex:
    """The checked annotations of one split. They are read and checked only if the cache does not have them yet.

    Args:
        split: The annotation files.
        cache_dir: The cache.
        skip_bad: Whether bad images are left out with a warning, instead of being an error.

    Attributes:
        origin: The first annotation file, for messages.
        images: Every image.
        objects: The objects of all images, as a structured array with a `box`, a `category`, `is_crowd` and an `area`.
        categories: The name of each category, by its id.
        used_categories: The id that each value of an object's `category` stands for.
        declares_categories: See `Annotations`.
        fingerprint: Identifies the images, the boxes and their categories.
    """

    def __init__(self, split: SplitFiles, cache_dir: Path, skip_bad: bool = False) -> None:
        name = f"annotations-1-{digest(stamp(split.files), skip_bad)}"
        self._folder = cached_folder(cache_dir, name, functools.partial(_write_index, split, skip_bad))
        summary = json.loads((self._folder / _SUMMARY_FILE).read_text())
        self.origin = split.files[0]
        self.images = [ImageRecord(*fields) for fields in summary["images"]]
        self.objects = np.load(self._folder / _OBJECTS_FILE, mmap_mode="r")
        self.categories: dict[CategoryId, str] = dict(summary["categories"])
        self.used_categories: list[CategoryId] = summary["used_categories"]
        self.declares_categories: bool = summary["declares_categories"]
        self.fingerprint: str = summary["fingerprint"]

        paths = {image.path for image in self.images}
        missing = sorted(path for path in paths if not Path(path).exists())
        if missing:
            raise UsageError(f"{len(missing)} image(s) are missing:{listing(missing)}")
        images.report_bad(summary["skipped"], True)
        if summary["clipped"] or summary["dropped"]:
            place = self.origin.parent if len(split.files) > 1 else self.origin
            warn(
                f"{place}: clipped {summary['clipped']:,} box(es) to their images, "
                f"and dropped {summary['dropped']:,} empty one(s)"
            )

    def objects_of(self, image: ImageRecord) -> np.ndarray:
        """Return one image's rows of `objects`."""
        return self.objects[image.objects_start : image.objects_end]

    def read_mask(self, image: ImageRecord, row: np.void) -> Rle:
        """Return the mask of one of the image's objects. It is empty if the object was annotated without one."""
        with (self._folder / _MASKS_FILE).open("rb") as file:
            file.seek(row["mask_offset"])
            segmentation = file.read(row["mask_length"])
        return parse_segmentation(segmentation or b"[]", image.width, image.height)

    def count_objects_without_masks(self) -> int:
        """Return how many objects, other than crowds, have no mask."""
        return int(np.sum((self.objects["mask_length"] == 0) & ~self.objects["is_crowd"]))


def _read_encoded(path: Path, offset: int) -> bytes:
    return path.read_bytes() if offset == WHOLE_FILE else encoded_image_at(path, offset)


class _CheckedImage(NamedTuple):
    annotation: ImageAnnotation
    width: int
    height: int
    follows_exif: bool
    checksum: int


def _check_image(annotation: ImageAnnotation) -> _CheckedImage | str:
    """Decode the image and every mask. Returns a message in place of the result if something is wrong."""
    name = str(annotation.path) if annotation.offset == WHOLE_FILE else f"{annotation.path}, image {annotation.name},"
    try:
        encoded = _read_encoded(annotation.path, annotation.offset)
        stored_size = images.open_image(io.BytesIO(encoded)).size
        upright_height, upright_width, _ = images.decode_with_pillow(encoded).shape
    except FileNotFoundError:
        return f"{name} is missing"
    except images.BadImage as problem:
        return f"{name} {problem}"
    except (OSError, ValueError, SyntaxError, EOFError, IndexError) as error:
        return f"{name} is damaged: {error}"

    upright_size = (upright_width, upright_height)
    width, height = annotation.size or upright_size
    if (width, height) not in (upright_size, stored_size):
        return f"{name} is {upright_width} x {upright_height}, and its annotation says {width} x {height}"
    try:
        for annotated_object in annotation.objects:
            _check_object(annotated_object, width, height)
    except (ValueError, TypeError, KeyError, OverflowError) as error:
        return f"{name} has a malformed object: {error}"
    follows_exif = (width, height) == upright_size
    return _CheckedImage(annotation, width, height, follows_exif, zlib.crc32(encoded))


def _check_object(annotation: ObjectAnnotation, width: int, height: int) -> None:
    if not all(map(math.isfinite, annotation.box)):
        raise ValueError(f"its box is {annotation.box}")
    if annotation.segmentation:
        parse_segmentation(annotation.segmentation, width, height)


class _IndexBuilder:
    """Collects checked images. It clips their boxes to them, and drops the boxes that are then empty."""

    def __init__(self, masks_file: BinaryIO) -> None:
        self._masks_file = masks_file
        self.images: list[ImageRecord] = []
        self.checksums: list[int] = []
        self.object_rows: list[tuple[Any, ...]] = []
        self.category_positions: dict[CategoryId, int] = {}
        self.clipped = 0
        self.dropped = 0

    def add_image(self, image: _CheckedImage) -> None:
        objects_start = len(self.object_rows)
        for annotation in image.annotation.objects:
            self._add_object(annotation, image.width, image.height)
        record = ImageRecord(
            name=image.annotation.name,
            path=str(image.annotation.path.absolute()),
            offset=image.annotation.offset,
            follows_exif=image.follows_exif,
            width=image.width,
            height=image.height,
            objects_start=objects_start,
            objects_end=len(self.object_rows),
        )
        self.images.append(record)
        self.checksums.append(image.checksum)

    def _add_object(self, annotation: ObjectAnnotation, width: int, height: int) -> None:
        limits = (width, height, width, height)
        box = [min(max(0, edge), limit) for edge, limit in zip(annotation.box, limits, strict=True)]
        left, top, right, bottom = box
        if right <= left or bottom <= top:
            self.dropped += 1
            return
        if any(abs(after - before) > _ROUNDING_PIXELS for after, before in zip(box, annotation.box, strict=True)):
            self.clipped += 1
        area = annotation.area or (right - left) * (bottom - top)
        category = self.category_positions.setdefault(annotation.category, len(self.category_positions))
        mask_offset = self._masks_file.tell()
        mask_length = self._masks_file.write(annotation.segmentation)
        self.object_rows.append((box, category, annotation.is_crowd, area, mask_offset, mask_length))


def _write_index(split: SplitFiles, skip_bad: bool, folder: Path) -> None:
    annotations = split.read()
    problems = []
    with (folder / _MASKS_FILE).open("wb") as masks_file, progress_bar(None, "checking images", "image") as bar:
        builder = _IndexBuilder(masks_file)
        for result in images.in_parallel(_check_image, annotations.images):
            bar.update()
            if isinstance(result, str):
                problems.append(result)
            else:
                builder.add_image(result)
    if not skip_bad:
        images.report_bad(problems, False)

    objects = np.array(builder.object_rows, _OBJECT_DTYPE)
    np.save(folder / _OBJECTS_FILE, objects)
    summary = {
        "images": builder.images,
        # As pairs, because the keys of a JSON object cannot be numbers.
        "categories": list(annotations.categories.items()),
        "used_categories": list(builder.category_positions),
        "declares_categories": annotations.declares_categories,
        "skipped": problems,
        "clipped": builder.clipped,
        "dropped": builder.dropped,
        "fingerprint": digest(builder.checksums, objects["box"], objects["category"]),
    }
    (folder / _SUMMARY_FILE).write_text(json.dumps(summary))
