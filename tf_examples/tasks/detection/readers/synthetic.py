"""Generated pictures of discs, boxes and triangles, in COCO's format."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from tf_examples.data.cache import cached_folder
from tf_examples.tasks.detection.readers.annotations import encoded

_CORNERS = {"disc": 40, "box": 4, "triangle": 3}
_WIDTH, _HEIGHT = 160, 128


def _write_split(folder: Path, split: str, count: int, random: np.random.RandomState) -> None:
    (folder / split).mkdir()
    things: list[dict[str, Any]] = []
    for number in range(count):
        pixels = random.randint(0, 40, (_HEIGHT, _WIDTH, 3)) + random.randint(0, 50, 3)
        owners, kinds = Image.new("L", (_WIDTH, _HEIGHT)), random.randint(0, 3, random.randint(1, 5))
        for owner, kind in enumerate(kinds, 1):
            corners, radius = list(_CORNERS.values())[kind], random.uniform(14, 34)
            angles = 2 * np.pi * (np.arange(corners) / corners + random.rand())
            centre = random.uniform(radius, [_WIDTH - radius, _HEIGHT - radius])
            points = centre + radius * np.stack([np.cos(angles), np.sin(angles)], 1)
            ImageDraw.Draw(owners).polygon(points.ravel().tolist(), owner)
        for owner, kind in enumerate(kinds.tolist(), 1):
            if (mask := np.asarray(owners) == owner).any():
                pixels[mask] = random.randint(90, 256, 3)
                rows, columns = np.nonzero(mask)
                box = np.array([columns.min(), rows.min(), np.ptp(columns) + 1, np.ptp(rows) + 1]).tolist()
                things.append({"image_id": number, "category_id": kind + 1, "bbox": box, "segmentation": encoded(mask)})
        Image.fromarray(pixels.astype(np.uint8)).save(folder / split / f"{number}.jpg", quality=90)
    content = {
        "images": [{"id": number, "file_name": f"{number}.jpg"} for number in range(count)],
        "categories": [{"id": number, "name": name} for number, name in enumerate(_CORNERS, 1)],
        "annotations": things,
    }
    (folder / f"{split}.json").write_text(json.dumps(content))


def synthetic_folder(count: int, cache_dir: Path) -> Path:
    def write(folder: Path) -> None:
        _write_split(folder, "train", count, np.random.RandomState(0))
        _write_split(folder, "val", max(5, count // 10), np.random.RandomState(1))

    return cached_folder(cache_dir, f"synthetic-shapes-1-{count}", write)
