"""The readers of boxes. A size is a number of images, each with the same few objects."""

from __future__ import annotations

import io
import json
from pathlib import Path

from PIL import Image

from readers import Case
from tf_examples.tasks.detection.index import AnnotationIndex
from tf_examples.tasks.detection.readers.splits import find_splits

OBJECTS = 8
SIDE = 32
USUAL_IMAGES = 60


def write_images(folder: Path, count: int) -> list[Path]:
    """Write the images, and return their paths."""
    png = io.BytesIO()
    Image.new("RGB", (SIDE, SIDE)).save(png, "PNG")
    paths = [folder / f"{number}.png" for number in range(count)]
    for path in paths:
        path.write_bytes(png.getvalue())
    return paths


def write_yolo(folder: Path, count: int) -> None:
    """Write polygons in a text file for each image."""
    for path in write_images(folder, count):
        path.with_suffix(".txt").write_text("0 0.1 0.1 0.6 0.1 0.6 0.6\n" * OBJECTS)
    (folder / "data.yaml").write_text("train: .\nnames: [gull]\n")


def write_labelme(folder: Path, count: int) -> None:
    """Write polygons in a JSON file for each image."""
    shapes = [{"label": "gull", "points": [[2, 2], [20, 2], [20, 20]], "shape_type": "polygon"}] * OBJECTS
    for path in write_images(folder, count):
        path.with_suffix(".json").write_text(json.dumps({"shapes": shapes, "imagePath": path.name}))


def write_cvat(folder: Path, count: int) -> None:
    """Write polygons in one XML file."""
    shapes = '<polygon label="gull" points="2,2;20,2;20,20"/>' * OBJECTS
    paths = write_images(folder, count)
    images = [f'<image name="{path.name}" width="{SIDE}" height="{SIDE}">{shapes}</image>' for path in paths]
    (folder / "annotations.xml").write_text(f"<annotations>{''.join(images)}</annotations>")


def write_table(folder: Path, count: int) -> None:
    """Write boxes in one CSV file."""
    rows = [f"{path.name},gull,2,2,20,20\n" * OBJECTS for path in write_images(folder, count)]
    (folder / "_annotations.csv").write_text("filename,class,xmin,ymin,xmax,ymax\n" + "".join(rows))


def read(folder: Path, cache_dir: Path) -> AnnotationIndex:
    """Find, parse and check the data."""
    split, _ = find_splits(str(folder))
    assert split is not None
    return AnnotationIndex(split, cache_dir)


CASES = [
    Case("detection: YOLO", write_yolo, read, USUAL_IMAGES),
    Case("detection: LabelMe", write_labelme, read, USUAL_IMAGES),
    Case("detection: CVAT", write_cvat, read, USUAL_IMAGES),
    Case("detection: CSV", write_table, read, USUAL_IMAGES),
]
