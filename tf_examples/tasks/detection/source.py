"""A split's annotated images, as a source of examples."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tf_examples.data.pixel_range import EACH_PICTURE_ALONE, PixelRule
from tf_examples.data.source import Arrays, Source
from tf_examples.errors import UsageError, suggest
from tf_examples.tasks.detection.index import AnnotationIndex, ImageRecord
from tf_examples.tasks.detection.masks import Rle
from tf_examples.tasks.detection.readers.annotations import composed


class AnnotatedImage:
    """One image with its n objects. Its pixels and masks are read when they are asked for.

    Attributes:
        name: Its id in the data set.
        width: Its width in pixels.
        height: Its height in pixels.
        boxes: Each object's left, top, right and bottom, [n, 4].
        classes: Each object's class, counted from 1, [n].
        is_crowd: Whether each object stands for many, [n].
        areas: Each object's area in pixels, [n].
    """

    def __init__(
        self, index: AnnotationIndex, record: ImageRecord, category_classes: np.ndarray, rule: PixelRule
    ) -> None:
        self._rule = rule
        self._index = index
        self._record = record
        self._objects = index.objects_of(record)
        self.name = record.name
        self.width = record.width
        self.height = record.height
        self.boxes = self._objects["box"]
        self.classes = category_classes[self._objects["category"]]
        self.is_crowd = self._objects["is_crowd"]
        self.areas = self._objects["area"]

    def read_pixels(self) -> np.ndarray:
        """Return the image, [height, width, 3] uint8."""
        return self._record.read_pixels(self._rule)

    def read_mask(self, number: int) -> Rle:
        """Return the mask of one object, over the whole image."""
        return self._index.read_mask(self._record, self._objects[number])


class AnnotatedImages(Source):
    """The images of an index. `fetch` gives an `AnnotatedImage` for each, and the input pipeline reads from those.

    Args:
        index: The checked annotations.
        class_names: The model's classes. Every category that occurs must be one of them.
        rule: How images of more than 8 bits become 0..255.
    """

    def __init__(
        self, index: AnnotationIndex, class_names: Sequence[str], rule: PixelRule = EACH_PICTURE_ALONE
    ) -> None:
        self._rule = rule
        self.index = index
        self.fingerprint = index.fingerprint
        classes = {composed(name): number for number, name in enumerate(class_names, 1)}
        names = [index.categories[category] for category in index.used_categories]
        unknown = [name for name in names if name not in classes]
        if unknown:
            raise UsageError(f"{index.origin} has the unknown category {unknown[0]!r}; {suggest(unknown[0], classes)}")
        self._category_classes = np.array([classes[name] for name in names], np.int32)

    def __len__(self) -> int:
        return len(self.index.images)

    def fetch(self, indices: np.ndarray) -> Arrays:
        records = [self.index.images[number] for number in indices]
        images = [AnnotatedImage(self.index, record, self._category_classes, self._rule) for record in records]
        return {"image": np.array(images, object)}

    def identities(self) -> np.ndarray:
        return self.index.identities


def images_at(source: Source, indices: np.ndarray) -> list[AnnotatedImage]:
    """Return some images of an `AnnotatedImages`, or of a subset of one."""
    return source.fetch(indices)["image"].tolist()
