"""A folder of images for each class."""

from __future__ import annotations

import collections
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tf_examples.data.classification import layout
from tf_examples.data.classification.image_index import IndexedSplit, decode_file, index_files, labelled_images
from tf_examples.data.classification.labelled import LabelledImages, ReadOptions, names_by_index
from tf_examples.data.image_files import FORMAT_1_SUFFIXES, FolderListing, count_passed_over, is_image_name, list_folder
from tf_examples.data.image_groups import image_groups
from tf_examples.data.readers import Reader
from tf_examples.data.splits import entries
from tf_examples.errors import UsageError, suggest

UNLABELLED = "images without a label"
UNUSED_TEST = "images of the test split, which is not used"

FilesByClass = dict[str, list[Path]]

# As in cat.12.jpg and Maine_Coon_7.jpg.
_CLASS_AND_NUMBER = re.compile(r"([^\W\d_]\D*?)[._ -]+\(?\d+\)?")
_NO_CLASS = re.compile(r"img|image|dsc.?|pxl|pic(ture)?|photo|scan|frame|screenshot|file|tile|sample|.", re.IGNORECASE)


class ClassFolders(NamedTuple):
    """The files of one split.

    Attributes:
        images: The images of each class.
        passed_over: The other files, images that are in no class among them.
    """

    images: FilesByClass
    passed_over: list[Path]


def is_folder_or_image(path: Path) -> bool:
    """Return whether `path` may be a folder of classes, a class folder, or an image in one."""
    return is_image_name(path.name) or path.is_dir()


def read_folders(train: Sequence[Path], evaluation: Sequence[Path], options: ReadOptions) -> LabelledImages:
    """List and check the images of each split. Unless `options` fixes them, classes are numbered in sorted order."""
    if options.label_kind not in ("auto", "single"):
        raise UsageError(
            f"{(train or evaluation)[0]} has no table of labels, which data.label_kind={options.label_kind} needs"
        )
    train_files = list_classes(train, options)
    evaluation_files = list_classes(evaluation, options)
    found_names = sorted(train_files.images or evaluation_files.images)
    classes = options.classes or {name: index for index, name in enumerate(found_names)}
    return labelled_images(
        _index_split(train_files.images, classes, options),
        _index_split(evaluation_files.images, classes, options),
        names_by_index(classes),
        decode_file,
        options,
        count_left_out(train_files.passed_over + evaluation_files.passed_over),
    )


def read_unlabelled(folder: Path, options: ReadOptions) -> LabelledImages:
    """Return every image below `folder`, as the training split of one class."""
    files, others = _list_folder(folder, options)
    if not files:
        raise UsageError(f"no images were found in {folder}")
    split = _index_split({"": files}, {"": 0}, options)
    return labelled_images(split, IndexedSplit(), [""], decode_file, options, count_passed_over(others))


def count_left_out(files: Sequence[Path], reason: str = UNLABELLED) -> dict[str, int]:
    """Count images under `reason`, and other files by their suffix, as entries for `skipped`."""
    others = [file for file in files if not is_image_name(file.name)]
    images = {reason: len(files) - len(others)} if len(others) < len(files) else {}
    return images | count_passed_over(others)


def list_classes(paths: Sequence[Path], options: ReadOptions) -> ClassFolders:
    """List one split. `paths` is one folder of class folders, or several class folders, or image files."""
    found = ClassFolders({}, [])
    members = list(paths)
    if len(paths) == 1 and paths[0].is_dir():
        folder = _innermost(paths[0], options)
        inside = entries(folder)
        members = [path for path in inside if path.is_dir()]
        found.passed_over.extend(path for path in inside if not path.is_dir())
        if not layout.image_folders(folder) and layout.has_images(folder):
            return _from_file_names(folder)
        if options.layout == "auto":
            _refuse_folders_that_are_no_classes(members)

    for path in members:
        if path.is_dir():
            files, others = _list_folder(path, options)
            _add_files(found.images, path.name, files)
            found.passed_over.extend(others)
        elif is_image_name(path.name):
            _add_files(found.images, path.parent.name, [path])
        else:
            found.passed_over.append(path)
    if paths and not found.images:
        raise UsageError(f"no images, TFRecords or CIFAR-10 batches were found in {paths[0]}")
    return found


def has_labels(folder: Path) -> bool:
    """Return whether the images in `folder` have classes, by their folders or by their names."""
    return layout.has_class_folders(folder) or bool(_classes_in_names(list_folder(folder).images))


def _innermost(folder: Path, options: ReadOptions) -> Path:
    if options.layout == "auto":
        return layout.wrappers(folder)[-1]
    # An archive often unpacks to one more level.
    inside = [path for path in entries(folder) if path.is_dir()]
    is_wrapper = len(inside) == 1 and not any(is_image_name(path.name) for path in entries(inside[0]))
    return _innermost(inside[0], options) if is_wrapper and layout.has_images(inside[0]) else folder


def _list_folder(folder: Path, options: ReadOptions) -> FolderListing:
    listing = list_folder(folder)
    if options.layout != "format_1":
        return listing
    known = [path for path in listing.images if path.suffix.lower() in FORMAT_1_SUFFIXES]
    return FolderListing(known, [*listing.others, *set(listing.images).difference(known)])


def _refuse_folders_that_are_no_classes(folders: list[Path]) -> None:
    for folder in folders:
        if layout.is_picture_folder(folder, is_alone=False) and layout.has_images(folder):
            raise UsageError(
                f"{folder} is named as a folder of pictures, not as a class, and no table of labels was found beside "
                "it; name the class folders' own folder or the table with --train_data, "
                "or --set data.layout=class_folders if it is a class"
            )


def _from_file_names(folder: Path) -> ClassFolders:
    files, others = list_folder(folder)
    classes = _classes_in_names(files)
    if not classes:
        raise UsageError(
            f"{folder} holds images but no class folders; put each class in a folder of its own, "
            "or list the images and their labels in a CSV file beside them"
        )
    return ClassFolders(classes, others)


def _classes_in_names(files: list[Path]) -> FilesByClass:
    """The classes of files that are all named by a class and a number. Empty if they are named in any other way."""
    classes: FilesByClass = collections.defaultdict(list)
    for file in files:
        match = _CLASS_AND_NUMBER.fullmatch(file.stem)
        if not match or _NO_CLASS.fullmatch(match[1]) or layout.is_plain_split(match[1]):
            return {}
        _add_files(classes, match[1], [file])
    return dict(classes) if len(classes) > 1 else {}


def _add_files(classes: FilesByClass, folder_name: str, files: list[Path]) -> None:
    if files:
        # macOS stores accents apart from their letters.
        class_name = unicodedata.normalize("NFC", folder_name)
        classes.setdefault(class_name, []).extend(files)


def _index_split(files: FilesByClass, classes: Mapping[str, int], options: ReadOptions) -> IndexedSplit:
    paths: list[Path] = []
    labels: list[int] = []
    for name in sorted(files):
        label = _class_index(name, classes, example=files[name][0])
        paths += files[name]
        labels += [label] * len(files[name])
    groups = image_groups(paths) if options.finds_groups else None
    return index_files(paths, np.array(labels, np.int64), options.cache_dir, groups)


def _class_index(name: str, classes: Mapping[str, int], example: Path) -> int:
    if name in classes:
        return classes[name]
    same_but_for_case = {index for known, index in classes.items() if known.casefold() == name.casefold()}
    if len(same_but_for_case) != 1:
        raise UsageError(f"{example} is in the unknown class {name}; {suggest(name, classes)}")
    return same_but_for_case.pop()


READER = Reader(recognizes=is_folder_or_image, read=read_folders)
