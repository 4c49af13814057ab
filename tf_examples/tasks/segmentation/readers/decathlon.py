"""The Medical Segmentation Decathlon, whose dataset.json lists the volumes and names the classes."""

from __future__ import annotations

import json
from pathlib import Path

from tf_examples.data.readers import Reader
from tf_examples.errors import UsageError
from tf_examples.files import read_text
from tf_examples.tasks.segmentation.readers.layouts import Layout, Pair, files_at


def is_decathlon(path: Path) -> bool:
    """Return whether `path` is a dataset.json, or a folder with one."""
    return bool(_descriptions(path))


def read_decathlon(path: Path) -> Layout:
    """List the training volumes. The Decathlon's test volumes have no masks."""
    file = _descriptions(path)[0]
    try:
        description = json.loads(read_text(file))
        pairs = [Pair((file.parent / case["image"],), file.parent / case["label"]) for case in description["training"]]
        class_names = {int(value): str(name) for value, name in description["labels"].items()}
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise UsageError(f"{file} should list `labels`, and `training` images with labels: {error!r}") from error
    return Layout({"train": pairs}, class_names)


def _descriptions(path: Path) -> list[Path]:
    return [file for file in files_at(path) if file.name.lower() == "dataset.json"]


READER = Reader(recognizes=is_decathlon, read=read_decathlon)
