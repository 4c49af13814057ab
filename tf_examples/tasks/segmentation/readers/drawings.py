"""Shapes that were drawn in LabelMe or CVAT, or exported for YOLO, painted as masks."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tf_examples.data.annotations import cvat, labelme, yolo, yolo_layout
from tf_examples.data.annotations.locate import PictureFinder
from tf_examples.data.annotations.shapes import Drawing
from tf_examples.data.image_files import list_folder
from tf_examples.data.splits import split_word
from tf_examples.errors import UsageError
from tf_examples.tasks.segmentation.colours import WHITE
from tf_examples.tasks.segmentation.mask_pixels import MaskCoding
from tf_examples.tasks.segmentation.readers.class_tables import ClassTable
from tf_examples.tasks.segmentation.readers.layouts import Layout, Pair
from tf_examples.tasks.segmentation.readers.pairing import usual_split_name

WITHOUT_AREA = "points and lines, which have no area"

_SPECIAL_LABELS = {"background": 0, "_background_": 0, "__ignore__": WHITE}


@dataclass(frozen=True, kw_only=True)
class DrawnPair(Pair):
    """An image with shapes.

    Attributes:
        source: The file that holds the shapes, if there is one.
        drawing: The shapes. Without a size, those of a text file are in shares of the image's sides.
        values: The mask value of each label.
    """

    source: Path | None
    drawing: Drawing = field(repr=False)
    values: dict[str, int]

    @property
    def has_mask(self) -> bool:
        return bool(self.drawing.shapes)

    @property
    def files(self) -> tuple[Path, ...]:
        return (*self.images, self.source) if self.source else self.images

    def with_classes(self, names: Mapping[int, str]) -> Pair:
        values = {name: value for value, name in names.items()} | _SPECIAL_LABELS
        unknown = sorted({shape.label for shape in self.drawing.shapes} - set(values))
        if unknown:
            raise UsageError(f"{self.source} holds the unknown class {unknown[0]}; see --labels")
        return dataclasses.replace(self, values=values)

    def _picture_mask(self, coding: MaskCoding, sides: tuple[int, ...]) -> np.ndarray:
        height, width = sides
        if self.drawing.size not in (None, (width, height)):
            raise UsageError(f"{self.name} is {width} x {height}, and was annotated at {self.drawing.size}")
        is_yolo = self.source is not None and self.source.suffix.lower() == ".txt"
        mask = np.zeros(sides, np.uint8)
        for shape in self.drawing.shapes:
            in_pixels = shape.scaled(width, height) if is_yolo else shape
            mask[in_pixels.mask(width, height)] = self.values[shape.label]
        return mask


def read_drawings(root: Path) -> Layout | None:
    """List the annotated images at any depth in `root`. None if no shapes are found."""
    found = list(_from_tools(root)) or list(_from_yolo(root))
    labels: set[str] = set()
    for _, _, drawing in found:
        labels.update(shape.label for shape in drawing.shapes)
    if not labels:
        return None
    names = dict(enumerate(["background", *sorted(labels - set(_SPECIAL_LABELS))]))
    if len(names) > WHITE:
        raise UsageError(f"{root} has {len(names)} classes, more than the limit of {WHITE}")
    values = {name: value for value, name in names.items()} | _SPECIAL_LABELS

    splits: dict[str, list[Pair]] = {}
    for split, source, drawing in found:
        if drawing.is_embedded:
            raise UsageError(f"{source}: its picture {drawing.name} is missing; put it beside this file")
        pair = DrawnPair((drawing.path,), None, source=source, drawing=drawing, values=values)
        splits.setdefault(usual_split_name(split_word(split)) or "train", []).append(pair)
    without_area = sum(drawing.without_area for _, _, drawing in found)
    skipped = {WITHOUT_AREA: without_area} if without_area else {}
    return Layout(splits, ClassTable(names), skipped=skipped)


def _from_tools(root: Path) -> Iterator[tuple[str, Path | None, Drawing]]:
    """Each drawing, after a text that may name its split, and its file."""
    finder = PictureFinder()
    for path in list_folder(root).others:
        folder = str(path.parent.relative_to(root))
        if labelme.is_labelme_json(path):
            yield folder, path, labelme.read_labelme(path, finder)
        elif cvat.is_cvat_xml(path):
            for drawing in cvat.read_cvat(path).drawings:
                yield f"{folder} {drawing.subset}", path, drawing


def _from_yolo(root: Path) -> Iterator[tuple[str, Path | None, Drawing]]:
    for name, split in yolo_layout.find_yolo_splits(root).items():
        classes = yolo.read_classes(split.classes_file)
        sources = [yolo_layout.label_file(picture) for picture in split.pictures]
        if not any(sources):
            continue
        labels = dict(zip(split.pictures, sources, strict=True))
        # This refuses label files that are named unlike their pictures.
        yolo_layout.count_orphans(labels)
        for picture, source in labels.items():
            shapes = yolo.read_labels(source, classes) if source else []
            yield name, source, Drawing(picture.name, picture, None, shapes)
