"""Tells the folders of splits, and those that only wrap others, from the folders of classes."""

from __future__ import annotations

import os
import re
from pathlib import Path

from tf_examples.data.image_files import is_image_name
from tf_examples.data.splits import TEST_NAMES, TRAIN_NAMES, VALIDATION_NAMES, entries, is_clutter
from tf_examples.errors import UsageError

TRAIN = "train"
VALIDATION = "validation"
TEST = "test"

_SPLIT_OF_WORD = (
    dict.fromkeys(TRAIN_NAMES, TRAIN)
    | dict.fromkeys((*VALIDATION_NAMES, "evaluation"), VALIDATION)
    | dict.fromkeys(TEST_NAMES, TEST)
)
# Words that add nothing to a split's name, as in `training_set`.
_FILLER = re.compile(r"(?:data|set|split|images?|imgs?|files|folder|dir)+$")
# No class is called so. `photos` may be one, beside `paintings`.
_PICTURE_FOLDERS = frozenset({"images", "image", "imgs", "img", "jpegimages", "dataset"})
# Nor is it called so if it is the only one.
_LONE_FOLDERS = _PICTURE_FOLDERS | {"data", "photos", "pictures", "pics", "jpg", "png", "all", "unknown", "unlabeled"}
_MAX_WRAPPERS = 8


def split_named(name: str) -> str | None:
    """Return the split that a name mentions last, such as `train` for `seg_train`, `TrainSet` or `train2017`."""
    for word in reversed(_words(name)):
        if word in _SPLIT_OF_WORD:
            return _SPLIT_OF_WORD[word]
    return None


def _words(name: str) -> list[str]:
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return [word for word in (_FILLER.sub("", word) for word in words) if word]


def is_plain_split(name: str) -> bool:
    """Return whether a name says nothing but a split, as `training_set` does and `bullet_train` does not."""
    return len(_words(name)) == 1 and split_named(name) is not None


def is_picture_folder(folder: Path, is_alone: bool) -> bool:
    """Return whether a folder's name says only that it holds pictures, or a split of them."""
    name = folder.name.lower()
    if is_alone:
        return name in _LONE_FOLDERS or is_plain_split(name) or name == folder.parent.name.lower()
    # A bare `train` may be the vehicle.
    return name in _PICTURE_FOLDERS or (is_plain_split(name) and name not in _SPLIT_OF_WORD)


def has_images(folder: Path) -> bool:
    """Return whether an image lies at any depth in `folder`. This stops at the first."""
    visited = set()
    for parent, subfolders, names in os.walk(folder, followlinks=True):
        if any(is_image_name(name) for name in names):
            return True
        is_new = os.path.realpath(parent) not in visited
        visited.add(os.path.realpath(parent))
        subfolders[:] = [name for name in subfolders if is_new and not is_clutter(name)]
    return False


def image_folders(folder: Path) -> list[Path]:
    """Return the folders in `folder` that have images at any depth."""
    return [path for path in entries(folder) if not is_image_name(path.name) and path.is_dir() and has_images(path)]


def wrappers(folder: Path) -> list[Path]:
    """Return `folder`, and each folder below it that is the only one there with images and is no class."""
    chain = [folder]
    for _ in range(_MAX_WRAPPERS):
        inside = image_folders(chain[-1])
        if len(inside) != 1 or not (is_picture_folder(inside[0], is_alone=True) or image_folders(inside[0])):
            break
        has_own_images = any(is_image_name(path.name) for path in entries(inside[0]))
        if has_own_images and len(image_folders(inside[0])) == 1 and not is_picture_folder(inside[0], is_alone=True):
            # One class, with a part of its images in a subfolder.
            break
        chain.append(inside[0])
    return chain


def has_class_folders(folder: Path) -> bool:
    """Return whether `folder` holds folders of classes, perhaps below wrappers."""
    return bool(image_folders(wrappers(folder)[-1]))


def split_folders(folder: Path) -> dict[str, Path]:
    """Return the folder of each split in `folder`. It is empty if the folders there are classes."""
    inside = image_folders(folder)
    candidates: dict[str, list[Path]] = {}
    for path in inside:
        split = split_named(path.name)
        if split:
            candidates.setdefault(split, []).append(path)
    named = [path for paths in candidates.values() for path in paths]
    are_all_named = len(named) == len(inside)
    if len(candidates) > 1:
        are_splits = are_all_named or any(has_class_folders(path) for path in named)
    else:
        are_splits = any(is_plain_split(path.name) and (are_all_named or has_class_folders(path)) for path in named)
    if not are_splits:
        return {}
    if VALIDATION in candidates and len(candidates.get(TEST, ())) > 1:
        del candidates[TEST]
    return {split: _best_candidate(paths, folder) for split, paths in candidates.items()}


def _best_candidate(paths: list[Path], folder: Path) -> Path:
    paths = [path for path in paths if has_class_folders(path)] or paths
    paths = [path for path in paths if is_plain_split(path.name)] or paths
    if len(paths) > 1:
        raise two_candidates(folder, paths)
    return paths[0]


def two_candidates(folder: Path, paths: list[Path]) -> UsageError:
    """Return the error for several files or folders that could be one split."""
    return UsageError(
        f"{folder} has two candidates for one split, {paths[0].name} and {paths[1].name}; "
        "choose with --train_data and --eval_data"
    )
