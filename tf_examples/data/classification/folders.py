"""A folder of images for each class."""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from tf_examples.console import progress_bar, say
from tf_examples.data import images
from tf_examples.data.cache import cached_arrays, stamp
from tf_examples.data.classification.labelled import LabelledImages, ReadOptions, names_by_index
from tf_examples.data.image_files import image_files, is_image_name
from tf_examples.data.source import Arrays, Columns, digest
from tf_examples.data.splits import entries
from tf_examples.errors import UsageError, suggest


def by_class(paths: Sequence[Path]) -> dict[str, list[Path]]:
    """Class name -> files. `paths` is one folder of class folders, or several class folders, or image files."""
    if len(paths) == 1 and paths[0].is_dir():
        inside = [path for path in entries(paths[0]) if path.is_dir()]
        # An archive often unpacks to one more level.
        if (
            len(inside) == 1
            and not any(is_image_name(path.name) for path in entries(inside[0]))
            and image_files(inside[0])
        ):
            return by_class(inside)
        if not inside and image_files(paths[0]):
            raise UsageError(f"{paths[0]} holds images but no class folders; put each class in a folder of its own")
    else:
        inside = list(paths)
    classes: dict[str, list[Path]] = {}
    for path in inside:
        files = image_files(path) if path.is_dir() else [path] if is_image_name(path.name) else []
        if files:
            name = path.name if path.is_dir() else path.parent.name
            # macOS stores accents apart from their letters.
            classes.setdefault(unicodedata.normalize("NFC", name), []).extend(files)
    if not classes:
        raise UsageError(f"no images, TFRecords or CIFAR-10 batches were found in {paths[0]}")
    return classes


def read_folders(train: Sequence[Path], evaluation: Sequence[Path], wanted: ReadOptions) -> LabelledImages:
    listed = [by_class(paths) if paths else None for paths in (train, evaluation)]
    classes = wanted.classes or {name: index for index, name in enumerate(sorted(listed[0] or listed[1] or ()))}
    sources: list[Columns | None] = []
    problems: list[str] = []
    for files in listed:
        source, bad = _checked(files, classes, wanted.cache_dir) if files else (None, [])
        sources.append(source)
        problems += bad
    images.report_bad(problems, wanted.skip_bad)
    return LabelledImages(sources[0], sources[1], names_by_index(classes), _decode, skipped=len(problems))


def read_unlabelled(folder: Path, wanted: ReadOptions) -> LabelledImages:
    """Every image below `folder`, as the training split of one class."""
    if not (files := image_files(folder)):
        raise UsageError(f"no images were found in {folder}")
    source, problems = _checked({"": files}, {"": 0}, wanted.cache_dir)
    images.report_bad(problems, wanted.skip_bad)
    return LabelledImages(source, None, [""], _decode, skipped=len(problems))


def _class_index(name: str, classes: Mapping[str, int], example: Path) -> int:
    if name in classes:
        return classes[name]
    same_but_case = {index for known, index in classes.items() if known.casefold() == name.casefold()}
    if len(same_but_case) != 1:
        raise UsageError(f"{example} is in the unknown class {name}; {suggest(name, classes)}")
    return same_but_case.pop()


def _checked(files: dict[str, list[Path]], classes: Mapping[str, int], cache_dir: Path) -> tuple[Columns, list[str]]:
    paths = [path for name in sorted(files) for path in files[name]]
    labels = np.concatenate(
        [np.full(len(files[name]), _class_index(name, classes, files[name][0])) for name in sorted(files)]
    )
    index = cached_arrays(cache_dir, f"image-files-1-{stamp(paths)}", lambda: _check_files(paths))
    good = index["good"]
    columns = {"path": np.array([os.fsencode(path) for path in paths], object), "native": index["native"], "y": labels}
    columns = {key: column[good] for key, column in columns.items()}
    return Columns(columns, digest(index["checksum"][good], columns["y"])), index["problems"].tolist()


def _check_files(paths: list[Path]) -> Arrays:
    def check(path: Path) -> tuple[bool, int, str]:
        try:
            with path.open("rb") as file:
                return (*images.check(file), "")
        except images.BadImage as problem:
            return False, 0, f"{path} {problem}"
        except OSError as error:
            return False, 0, f"{path} cannot be read: {error.strerror}"

    say(f"checking {len(paths):,} images")
    results = []
    with progress_bar(len(paths), "checking", "image") as bar:
        for result in images.in_parallel(check, paths):
            results.append(result)
            bar.update()
    native, checksums, problems = zip(*results, strict=True)
    return {
        "native": np.array(native),
        "checksum": np.array(checksums, np.uint32),
        "good": np.array([not problem for problem in problems]),
        "problems": np.array([problem for problem in problems if problem], str),
    }


def _decode(example: Mapping[str, tf.Tensor], window: images.Window | None = None) -> tf.Tensor:
    return images.decode(tf.io.read_file(example["path"]), example["native"], window)
