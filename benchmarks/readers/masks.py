"""Images with masks, from their files to decoded cases."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np
from PIL import Image

from readers import Case
from tf_examples.config.options import Options
from tf_examples.config.resolve import resolve
from tf_examples.tasks.definition import Context
from tf_examples.tasks.segmentation.definition import DEFINITION

_SIDE = 48


def write_jpeg_masks(folder: Path, count: int) -> None:
    """Write images and compressed colour masks under a challenge's names, with a table of the colours."""
    mask = np.zeros((_SIDE, _SIDE, 3), np.uint8)
    mask[9:30, 11:35, 0] = 255
    (folder / "class_dict.csv").write_text("name,r,g,b\nskin,0,0,0\nlesion,255,0,0\n")
    (folder / "Task1_GroundTruth").mkdir()
    for name in _write_images(folder / "Task1-2_Input", count):
        Image.fromarray(mask).save(folder / "Task1_GroundTruth" / f"{name}_segmentation.jpg")


def write_polygons(folder: Path, count: int) -> None:
    """Write images with LabelMe's files."""
    shapes = [{"label": "cat", "points": [[3, 3], [40, 5], [20, 40]], "shape_type": "polygon"}]
    for name in _write_images(folder, count):
        (folder / f"{name}.json").write_text(json.dumps({"shapes": shapes, "imagePath": f"{name}.png"}))


def _write_images(folder: Path, count: int) -> list[str]:
    folder.mkdir(exist_ok=True)
    random = np.random.default_rng(0)
    names = [f"case_{number}" for number in range(count)]
    for name in names:
        Image.fromarray(random.integers(0, 256, (_SIDE, _SIDE), np.uint8)).save(folder / f"{name}.png")
    return names


def read(folder: Path, cache_dir: Path) -> None:
    """Pair, survey and decode the files."""
    recipe = resolve(Options(model="unet2d", recipe="tiny", data_dir=str(folder)))
    DEFINITION.load_data(recipe, Context(cache_dir))


CASES = [
    Case("masks: JPEG masks (images)", write_jpeg_masks, read, 20),
    Case("masks: LabelMe polygons (images)", write_polygons, read, 20),
]
