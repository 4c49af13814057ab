"""A folder of images for each class."""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_examples.console import progress_bar, say
from tf_examples.data import images
from tf_examples.data.cache import cached_arrays, stamp
from tf_examples.data.classification.labelled import LabelledImages, ReadOptions, names_by_index
from tf_examples.data.image_files import image_files, is_image_name
from tf_examples.data.readers import Reader
from tf_examples.data.source import Arrays, Columns, digest
from tf_examples.data.splits import entries
from tf_examples.errors import UsageError, suggest

FilesByClass = dict[str, list[Path]]


class _FileCheck(NamedTuple):
    native: bool = False
    checksum: int = 0
    # Empty for a good image.
    problem: str = ""


def is_folder_or_image(path: Path) -> bool:
    """Return whether `path` may be a folder of classes, a class folder, or an image in one."""
    return is_image_name(path.name) or path.is_dir()


def read_folders(train: Sequence[Path], evaluation: Sequence[Path], options: ReadOptions) -> LabelledImages:
    """List and check the images of each split. Unless `options` fixes them, classes are numbered in sorted order."""
    train_files = _files_by_class(train) if train else {}
    evaluation_files = _files_by_class(evaluation) if evaluation else {}
    found_names = sorted(train_files or evaluation_files)
    classes = options.classes or {name: index for index, name in enumerate(found_names)}

    train_source, train_problems = _index_split(train_files, classes, options.cache_dir)
    evaluation_source, evaluation_problems = _index_split(evaluation_files, classes, options.cache_dir)
    problems = train_problems + evaluation_problems
    images.report_bad(problems, options.skip_bad)
    return LabelledImages(train_source, evaluation_source, names_by_index(classes), _decode, skipped=len(problems))


def read_unlabelled(folder: Path, options: ReadOptions) -> LabelledImages:
    """Return every image below `folder`, as the training split of one class."""
    files = image_files(folder)
    if not files:
        raise UsageError(f"no images were found in {folder}")
    source, problems = _index_split({"": files}, {"": 0}, options.cache_dir)
    images.report_bad(problems, options.skip_bad)
    return LabelledImages(source, None, [""], _decode, skipped=len(problems))


def _files_by_class(paths: Sequence[Path]) -> FilesByClass:
    """`paths` is one folder of class folders, or several class folders, or image files."""
    is_one_folder = len(paths) == 1 and paths[0].is_dir()
    members = paths
    if is_one_folder:
        members = [path for path in entries(paths[0]) if path.is_dir()]
        if len(members) == 1 and _holds_only_folders_of_images(members[0]):
            # An archive often unpacks to one more level.
            return _files_by_class(members)
        if not members and image_files(paths[0]):
            raise UsageError(f"{paths[0]} holds images but no class folders; put each class in a folder of its own")

    classes: FilesByClass = {}
    for path in members:
        if path.is_dir():
            _add_files(classes, path.name, image_files(path))
        elif is_image_name(path.name):
            _add_files(classes, path.parent.name, [path])
    if not classes:
        raise UsageError(f"no images, TFRecords or CIFAR-10 batches were found in {paths[0]}")
    return classes


def _holds_only_folders_of_images(folder: Path) -> bool:
    has_images_of_its_own = any(is_image_name(path.name) for path in entries(folder))
    return not has_images_of_its_own and bool(image_files(folder))


def _add_files(classes: FilesByClass, folder_name: str, files: list[Path]) -> None:
    if files:
        # macOS stores accents apart from their letters.
        class_name = unicodedata.normalize("NFC", folder_name)
        classes.setdefault(class_name, []).extend(files)


def _index_split(files: FilesByClass, classes: Mapping[str, int], cache_dir: Path) -> tuple[Columns | None, list[str]]:
    """Return a source of the split's good images, and what is wrong with each of the others."""
    if not files:
        return None, []
    paths: list[Path] = []
    labels: list[int] = []
    for name in sorted(files):
        label = _class_index(name, classes, example=files[name][0])
        paths += files[name]
        labels += [label] * len(files[name])

    checks = cached_arrays(cache_dir, f"image-files-1-{stamp(paths)}", lambda: _check_files(paths))
    good = checks["good"]
    columns = {
        "path": np.array([os.fsencode(path) for path in paths], object)[good],
        "native": checks["native"][good],
        "y": np.array(labels, np.int64)[good],
    }
    fingerprint = digest(checks["checksum"][good], columns["y"])
    return Columns(columns, fingerprint), checks["problems"].tolist()


def _class_index(name: str, classes: Mapping[str, int], example: Path) -> int:
    if name in classes:
        return classes[name]
    same_but_for_case = {index for known, index in classes.items() if known.casefold() == name.casefold()}
    if len(same_but_for_case) != 1:
        raise UsageError(f"{example} is in the unknown class {name}; {suggest(name, classes)}")
    return same_but_for_case.pop()


def _check_files(paths: list[Path]) -> Arrays:
    say(f"checking {len(paths):,} images")
    checks = []
    with progress_bar(len(paths), "checking", "image") as bar:
        for check in images.in_parallel(_check_file, paths):
            checks.append(check)
            bar.update()
    return {
        "native": np.array([check.native for check in checks]),
        "checksum": np.array([check.checksum for check in checks], np.uint32),
        "good": np.array([not check.problem for check in checks]),
        "problems": np.array([check.problem for check in checks if check.problem], str),
    }


def _check_file(path: Path) -> _FileCheck:
    try:
        with path.open("rb") as file:
            check = images.check(file)
    except images.BadImage as problem:
        return _FileCheck(problem=f"{path} {problem}")
    except OSError as error:
        return _FileCheck(problem=f"{path} cannot be read: {error.strerror}")
    return _FileCheck(check.native, check.checksum)


def _decode(example: Mapping[str, tf.Tensor], window: images.Window | None = None) -> tf.Tensor:
    return images.decode(tf.io.read_file(example["path"]), example["native"], window)


READER = Reader(recognizes=is_folder_or_image, read=read_folders)
