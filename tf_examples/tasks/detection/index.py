"""A split's checked images and annotations, kept in the cache in a form that loads quickly."""

from __future__ import annotations

import functools
import itertools
import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tf_examples.console import say, warn
from tf_examples.data import images, tfrecords
from tf_examples.data.annotations.locate import pictures_in
from tf_examples.data.cache import cached_folder, stamp
from tf_examples.data.pixel_range import EACH_PICTURE_ALONE, PixelRule
from tf_examples.data.source import digest
from tf_examples.tasks.detection import index_writer
from tf_examples.tasks.detection.box_formats import BoxFormat
from tf_examples.tasks.detection.checking import read_encoded
from tf_examples.tasks.detection.index_writer import IndexRules
from tf_examples.tasks.detection.masks import Rle, parse_segmentation
from tf_examples.tasks.detection.readers.annotations import Annotations, CategoryId, composed
from tf_examples.tasks.detection.readers.splits import SplitFiles

_PATHS_FILE = "paths.json"


class ImageRecord(NamedTuple):
    """What the index knows of one image.

    Attributes:
        name: Its id in the data set.
        path: The image file, or the TFRecord or LabelMe file that holds it.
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

    def read_pixels(self, rule: PixelRule = EACH_PICTURE_ALONE) -> np.ndarray:
        """Return the image as it was annotated, [height, width, 3] uint8."""
        encoded = read_encoded(Path(self.path), self.offset)
        return rule.apply(images.decode_values(encoded, upright=self.follows_exif))


class AnnotationIndex:
    """The checked annotations of one split. They are read and checked only if the cache does not have them yet.

    Args:
        split: The annotation files.
        cache_dir: The cache.
        rules: How the annotations are understood. None means the defaults.

    Attributes:
        origin: The first annotation file, for messages.
        images: Every image.
        objects: The objects of all images, as a structured array with a `box`, a `category`, `is_crowd` and an `area`.
        categories: The name of each category, by its id.
        used_categories: The id that each value of an object's `category` stands for.
        declares_categories: See `Annotations`.
        fingerprint: Identifies the images, the boxes and their categories.
        identities: A hash of each image's bytes, [images] uint64.
        levels: The values that each image uses, for `pixel_range.decide_rule`.
        unusual_format: The format of the boxes, if it is not the one that files of this kind should have.
        skipped: How many images and objects were left out or clipped, by the reason.
    """

    def __init__(self, split: SplitFiles, cache_dir: Path, rules: IndexRules | None = None) -> None:
        self.origin = split.files[0]
        self._folder = _cached_index(split, cache_dir, rules or IndexRules())
        summary = json.loads((self._folder / index_writer.SUMMARY_FILE).read_text())
        self.images = _readable([ImageRecord(*fields) for fields in summary["images"]], cache_dir)
        self.objects = np.load(self._folder / index_writer.OBJECTS_FILE, mmap_mode="r")
        self.identities = np.load(self._folder / index_writer.IDENTITIES_FILE)
        self.levels = np.load(self._folder / index_writer.LEVELS_FILE)
        self.categories: dict[CategoryId, str] = {key: composed(name) for key, name in summary["categories"]}
        self.used_categories: list[CategoryId] = summary["used_categories"]
        self.declares_categories: bool = summary["declares_categories"]
        self.fingerprint: str = summary["fingerprint"]
        self.unusual_format: BoxFormat | None = summary["unusual_format"]
        self.skipped: dict[str, int] = summary["skipped"]

        images.report_bad(summary["problems"], True)
        place = self.origin.parent if len(split.files) > 1 else self.origin
        if self.unusual_format:
            say(f"{place}: reading the boxes as data.box_format={self.unusual_format}")
        clipped = self.skipped.get(index_writer.CLIPPED, 0)
        dropped = self.skipped.get(index_writer.DROPPED, 0)
        if clipped or dropped:
            warn(f"{place}: clipped {clipped:,} box(es) to their images, and dropped {dropped:,} empty one(s)")

    def object_counts(self) -> np.ndarray:
        """Return how many objects, other than crowds, each image has, [images]."""
        before = np.concatenate([[0], np.cumsum(~self.objects["is_crowd"])])
        return np.array([before[image.objects_end] - before[image.objects_start] for image in self.images], int)

    def objects_of(self, image: ImageRecord) -> np.ndarray:
        """Return one image's rows of `objects`."""
        return self.objects[image.objects_start : image.objects_end]

    def read_mask(self, image: ImageRecord, row: np.void) -> Rle:
        """Return the mask of one of the image's objects. It is empty if the object was annotated without one."""
        with (self._folder / index_writer.MASKS_FILE).open("rb") as file:
            file.seek(row["mask_offset"])
            segmentation = file.read(row["mask_length"])
        return parse_segmentation(segmentation or b"[]", image.width, image.height)

    def count_objects_without_masks(self) -> int:
        """Return how many objects, other than crowds, have no mask."""
        return int(np.sum((self.objects["mask_length"] == 0) & ~self.objects["is_crowd"]))


def _cached_index(split: SplitFiles, cache_dir: Path, rules: IndexRules) -> Path:
    read = functools.cache(split.read)
    # Which images a format takes or counts may depend on those that lie beside its files.
    neighbours = [path.name for path in pictures_in(split.files[0].parent)]
    annotations_key = digest(_stamp_of(split.files), split.subsets, neighbours)
    images_key = _stamp_of(_image_paths(read, annotations_key, cache_dir))

    def write(folder: Path) -> None:
        index_writer.write_index(read(), rules, split.files[0], cache_dir, folder)

    return cached_folder(cache_dir, f"annotations-3-{digest(annotations_key, images_key, repr(rules))}", write)


def _image_paths(read: Callable[[], Annotations], annotations_key: str, cache_dir: Path) -> list[Path]:
    """The files that hold the images. They are cached too, so that a large annotation file is parsed only once."""

    def find() -> list[Path]:
        return sorted({image.path.absolute() for image in read().images})

    def write(folder: Path) -> None:
        (folder / _PATHS_FILE).write_text(json.dumps([str(path) for path in find()]))

    folder = cached_folder(cache_dir, f"annotated-files-1-{annotations_key}", write)
    paths = [Path(path) for path in json.loads((folder / _PATHS_FILE).read_text())]
    # A missing image may have turned up in another of the places where it is looked for.
    return paths if all(path.exists() for path in paths) else find()


def _stamp_of(paths: list[Path]) -> str:
    is_there = [path.exists() for path in paths]
    return digest(stamp(itertools.compress(paths, is_there)), is_there)


def _readable(records: list[ImageRecord], cache_dir: Path) -> list[ImageRecord]:
    """Images in a compressed TFRecord file are read from its unpacked copy."""
    record_files = {record.path for record in records if record.offset >= 0}
    unpacked = {path: str(tfrecords.unpacked(Path(path), cache_dir)) for path in record_files}
    return [record._replace(path=unpacked.get(record.path, record.path)) for record in records]
