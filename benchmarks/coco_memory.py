"""Loads a generated annotation file of the size of COCO's training set, and checks the peak memory.

python benchmarks/coco_memory.py
"""

from __future__ import annotations

import json
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

IMAGES, OBJECTS, LIMIT_MB = 118_287, 860_001, 4096


def generate(folder: Path) -> Path:
    """Every entry names the same small picture, so that this measures the annotations."""
    Image.new("L", (64, 48)).save(folder / "a.jpg")
    polygon = json.dumps([np.random.default_rng(0).uniform(10, 40, 56).round(3).tolist()])
    images = [{"id": number, "file_name": "a.jpg", "width": 64, "height": 48} for number in range(IMAGES)]
    with (path := folder / "train.json").open("w") as file:
        file.write(f'{{"categories": [{{"id": 1, "name": "a"}}], "images": {json.dumps(images)}, "annotations": [')
        for number in range(OBJECTS):
            rest = f'"id": {number}, "image_id": {number % IMAGES}, "category_id": 1, "bbox": [10.5, 10.5, 29.5, 29.5]'
            file.write(f'{"," * bool(number)}{{"segmentation": {polygon}, "area": 300.5, "iscrowd": 0, {rest}}}')
        file.write("]}")
    return path


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        path, started = generate(Path(scratch)), time.monotonic()
        command = [sys.executable, "-m", "tf_examples", "prepare", "--model=mask_rcnn", f"--data_dir={path}"]
        # Of this child alone: a total over children would include those of a shell that this process replaced.
        _, status, usage = os.wait4(os.posix_spawn(command[0], command, {**os.environ, "XDG_CACHE_HOME": scratch}), 0)
        peak = usage.ru_maxrss >> 10
        print(f"{path.stat().st_size / 1e6:.0f} MB file: {peak:,} MB at the peak, {time.monotonic() - started:.0f} s")
    sys.exit(bool(status) or peak > LIMIT_MB)


if __name__ == "__main__":
    main()
