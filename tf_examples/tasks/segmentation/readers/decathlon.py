"""A dataset.json that names the classes, as the Medical Segmentation Decathlon, AMOS and nnU-Net have it."""

from __future__ import annotations

import dataclasses
import json
from pathlib import Path
from typing import Any

from tf_examples.data.readers import Reader
from tf_examples.errors import UsageError
from tf_examples.files import read_text
from tf_examples.tasks.segmentation.file_names import stem_of
from tf_examples.tasks.segmentation.readers.class_tables import ClassTable
from tf_examples.tasks.segmentation.readers.folders import read_folders
from tf_examples.tasks.segmentation.readers.layouts import Layout, Pair, files_at

MAX_DESCRIPTION_BYTES = 64 << 20


def is_decathlon(path: Path) -> bool:
    """Return whether `path` is a dataset.json, or a folder with one."""
    return bool(_descriptions(path))


def read_decathlon(path: Path) -> Layout:
    """List the volumes that have masks. nnU-Net's file lists none, and leaves that to the folders."""
    file = _descriptions(path)[0]
    if file.stat().st_size > MAX_DESCRIPTION_BYTES:
        raise UsageError(f"{file} is larger than the limit of {MAX_DESCRIPTION_BYTES:,} bytes")
    try:
        description = json.loads(read_text(file))
        classes = ClassTable(_class_names(description["labels"]))
        train = [_pair(case, file.parent) for case in description.get("training", ())]
        validation = [case for case in description.get("validation") or () if "label" in case]
        evaluation = [_pair(case, file.parent) for case in validation if isinstance(case, dict)]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise UsageError(f"{file} should list `labels`, and `training` images with labels: {error!r}") from error
    if not train:
        return dataclasses.replace(read_folders(file.parent), classes=classes)
    if evaluation:
        return Layout({"train": train, "val": evaluation}, classes, undeclared_splits={"train": train})
    return Layout({"train": train}, classes)


def _pair(case: dict[str, Any], folder: Path) -> Pair:
    names = case["image"] if isinstance(case["image"], list) else [case["image"]]
    images = [_stored(folder / name) for name in names]
    if not images[0].exists():
        # The first nnU-Net lists a case under its name without the numbers of its channels.
        stem = stem_of(images[0])
        suffix = images[0].name.removeprefix(stem)
        channels: list[Path] = []
        while images[0].with_name(f"{stem}_{len(channels):04}{suffix}").exists():
            channels.append(images[0].with_name(f"{stem}_{len(channels):04}{suffix}"))
        images = channels or images
    return Pair(tuple(images), _stored(folder / case["label"]))


def _stored(path: Path) -> Path:
    """Kaggle unpacks .nii.gz files, and leaves the list as it was."""
    unpacked = path.with_name(path.name.removesuffix(".gz"))
    return unpacked if unpacked.exists() and not path.exists() else path


def _class_names(labels: dict[str, Any]) -> dict[int, str]:
    """nnU-Net goes from names to values, and a name may be a region of several. A value takes its smallest region's."""
    if all(key.isdecimal() for key in labels):
        return {int(value): str(name) for value, name in labels.items()}
    regions = {name: values if isinstance(values, list) else [values] for name, values in labels.items()}
    names: dict[int, str] = {}
    for name in sorted(regions, key=lambda name: len(regions[name])):
        unnamed = [int(value) for value in regions[name] if int(value) not in names]
        names.update({value: name if len(unnamed) == 1 else f"{name} {value}" for value in unnamed})
    return names


def _descriptions(path: Path) -> list[Path]:
    return [file for file in files_at(path) if file.name.lower() == "dataset.json"]


READER = Reader(recognizes=is_decathlon, read=read_decathlon)
