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

# The size of COCO's train2017.
IMAGES = 118_287
OBJECTS = 860_001
POLYGON_POINTS = 28

LIMIT_MB = 2200


def write_annotations(folder: Path) -> Path:
    """Write the file. Every entry names the same small image, so that only the annotations are measured."""
    Image.new("L", (64, 48)).save(folder / "a.jpg")
    images = [{"id": number, "file_name": "a.jpg", "width": 64, "height": 48} for number in range(IMAGES)]
    polygon = np.random.default_rng(0).uniform(10, 40, 2 * POLYGON_POINTS).round(3).tolist()
    shape = {"segmentation": [polygon], "area": 300.5, "iscrowd": 0, "category_id": 1, "bbox": [10.5, 10.5, 29.5, 29.5]}

    path = folder / "train.json"
    # The objects are written one at a time, because all of them would take more memory than what is measured.
    with path.open("w") as file:
        file.write('{"categories": [{"id": 1, "name": "a"}], "images": ' + json.dumps(images) + ', "annotations": [')
        for number in range(OBJECTS):
            if number > 0:
                file.write(",")
            file.write(json.dumps({**shape, "id": number, "image_id": number % IMAGES}))
        file.write("]}")
    return path


def prepare(annotations: Path, cache_home: str) -> tuple[bool, int]:
    """Run `tf-examples prepare`. Returns whether it succeeded, and its peak memory in MB."""
    command = [sys.executable, "-m", "tf_examples", "prepare", "--model=mask_rcnn", f"--data_dir={annotations}"]
    pid = os.posix_spawn(command[0], command, {**os.environ, "XDG_CACHE_HOME": cache_home})
    # This child's usage alone: a total over children would include those of a shell that this process replaced.
    _, status, usage = os.wait4(pid, 0)
    return status == 0, usage.ru_maxrss // 1024


def main() -> None:
    """Print the measurement, and exit with 1 if it is over the limit."""
    with tempfile.TemporaryDirectory() as scratch:
        annotations = write_annotations(Path(scratch))
        started = time.monotonic()
        succeeded, peak_mb = prepare(annotations, scratch)
        seconds = time.monotonic() - started
        print(f"{annotations.stat().st_size / 1e6:.0f} MB file: {peak_mb:,} MB at the peak, {seconds:.0f} s")
    sys.exit(0 if succeeded and peak_mb <= LIMIT_MB else 1)


if __name__ == "__main__":
    main()
