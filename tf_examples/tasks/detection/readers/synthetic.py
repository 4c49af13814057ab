"""Generated images of bright discs, boxes and triangles on dark noise, in COCO's format."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from tf_examples.data.cache import cached_folder
from tf_examples.tasks.detection.masks import encode_mask

# Each shape is a regular polygon with this many corners.
_CORNERS = {"disc": 40, "box": 4, "triangle": 3}
_WIDTH = 160
_HEIGHT = 128
_MOST_SHAPES = 4
_RADII = (14, 34)


def synthetic_folder(count: int, cache_dir: Path) -> Path:
    """Return a folder in the cache with `count` training images, and a tenth as many for validation."""

    def write(folder: Path) -> None:
        _write_split(folder, "train", count, np.random.RandomState(0))
        _write_split(folder, "val", max(5, count // 10), np.random.RandomState(1))

    return cached_folder(cache_dir, f"synthetic-shapes-1-{count}", write)


def _write_split(folder: Path, split: str, count: int, random: np.random.RandomState) -> None:
    (folder / split).mkdir()
    annotations = []
    for image_id in range(count):
        pixels, objects = _draw_image(random)
        Image.fromarray(pixels).save(folder / split / f"{image_id}.jpg", quality=90)
        annotations += [{"image_id": image_id, **entry} for entry in objects]
    content = {
        "images": [{"id": image_id, "file_name": f"{image_id}.jpg"} for image_id in range(count)],
        "categories": [{"id": number, "name": name} for number, name in enumerate(_CORNERS, 1)],
        "annotations": annotations,
    }
    (folder / f"{split}.json").write_text(json.dumps(content))


def _draw_image(random: np.random.RandomState) -> tuple[np.ndarray, list[dict[str, Any]]]:
    pixels = random.randint(0, 40, (_HEIGHT, _WIDTH, 3)) + random.randint(0, 50, 3)
    shape_count = random.randint(1, _MOST_SHAPES + 1)
    kinds = random.randint(0, len(_CORNERS), shape_count).tolist()

    # Each pixel holds the number of the topmost shape on it.
    instances = Image.new("L", (_WIDTH, _HEIGHT))
    for instance, kind in enumerate(kinds, 1):
        points = _random_polygon(list(_CORNERS.values())[kind], random)
        ImageDraw.Draw(instances).polygon(points.ravel().tolist(), instance)

    objects = []
    for instance, kind in enumerate(kinds, 1):
        mask = np.asarray(instances) == instance
        if not mask.any():
            continue
        pixels[mask] = random.randint(90, 256, 3)
        rows, columns = np.nonzero(mask)
        box = [int(value) for value in (columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1)]
        objects.append({"category_id": kind + 1, "bbox": box, "segmentation": encode_mask(mask)})
    return pixels.astype(np.uint8), objects


def _random_polygon(corners: int, random: np.random.RandomState) -> np.ndarray:
    radius = random.uniform(*_RADII)
    angles = 2 * np.pi * (np.arange(corners) / corners + random.rand())
    centre = random.uniform(radius, [_WIDTH - radius, _HEIGHT - radius])
    return centre + radius * np.stack([np.cos(angles), np.sin(angles)], 1)
