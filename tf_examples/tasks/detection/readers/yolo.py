"""YOLO: a text file for each image, as Ultralytics, Darknet, Roboflow and CVAT write them."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from tf_examples.data.annotations import yolo
from tf_examples.data.annotations.shapes import Shape
from tf_examples.data.annotations.yolo_layout import YoloSplit, count_orphans, is_yolo_settings, label_file
from tf_examples.data.image_files import is_image_name
from tf_examples.data.readers import Reader
from tf_examples.tasks.detection.readers.annotations import Annotations, CategoryId, ImageAnnotation, ObjectAnnotation
from tf_examples.tasks.detection.readers.drawings import polygons_as_json


def files_of(split: YoloSplit) -> list[Path]:
    """Return the files that `read_yolo` takes: the one that names the classes, if any, the images and their labels."""
    classes_file = [split.classes_file] if split.classes_file else []
    labels = [file for file in map(label_file, split.pictures) if file]
    return classes_file + split.pictures + labels


def read_yolo(files: Sequence[Path]) -> Annotations:
    """Read the files of `files_of`. An image whose label file is empty or missing shows only background."""
    classes = yolo.read_classes(None if is_image_name(files[0].name) else files[0])
    numbers = {name: number for number, name in classes.names.items()}
    labels = {file: label_file(file) for file in files if is_image_name(file.name)}

    images = []
    for picture, file in labels.items():
        shapes = yolo.read_labels(file, classes) if file else []
        for shape in shapes:
            if shape.label not in numbers:
                numbers[shape.label] = int(shape.label)
        objects = [_object(shape, numbers[shape.label]) for shape in shapes]
        images.append(ImageAnnotation(picture.stem, picture, None, objects))

    categories: dict[CategoryId, str] = {number: name for name, number in numbers.items()}
    skipped = {"label files without an image": count_orphans(labels)}
    return Annotations(categories, images, bool(classes.names), box_format="relative_xyxy", skipped=skipped)


def _object(shape: Shape, category: int) -> ObjectAnnotation:
    segmentation = b"" if shape.is_box else polygons_as_json([shape.outline()])
    return ObjectAnnotation(shape.box, category, segmentation=segmentation)


READER = Reader(recognizes=is_yolo_settings, read=read_yolo)
