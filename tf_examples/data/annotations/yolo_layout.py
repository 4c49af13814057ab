"""Finds the pictures, labels and class names of a YOLO data set, in the layouts of Ultralytics and Darknet."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tf_examples.data.annotations.locate import IMAGE_FOLDERS, as_posix, mentions, pictures_in, relocated
from tf_examples.data.annotations.yolo import YAML_SUFFIXES, read_settings
from tf_examples.data.image_files import image_files, is_image_name
from tf_examples.data.lines import read_lines
from tf_examples.data.splits import TEST_NAMES, entries, split_word
from tf_examples.errors import UsageError

_YAML_KEYS = re.compile(rb"""(?m)(^\W*|[{,]\s*["']?)(names|nc)["']?\s*:""")
_DARKNET_KEYS = re.compile(rb"(?m)^\W*(names|train)\s*=")
_CLASS_LISTS = ("classes.txt", "_classes.txt", "_darknet.labels", "darknet.labels", "labels.txt")
_LABEL_FOLDERS = ("labels", "Labels", "label", "annotations", "Annotations")
# A folder of pictures, such as `images/train`, may lie this deep below the file that names the classes.
_SEARCHED_PARENTS = 3
# Up to this share of the label files may be left over from pictures that were deleted.
_MAX_SHARE_OF_ORPHANS = 0.05


class YoloSplit(NamedTuple):
    """One split's pictures, and the file for `yolo.read_classes` if there is one."""

    pictures: list[Path]
    classes_file: Path | None


def is_yolo_settings(path: Path) -> bool:
    """Return whether `path` describes a data set, as `data.yaml` and `obj.data` do."""
    suffix = path.suffix.lower()
    if suffix in YAML_SUFFIXES:
        return mentions(path, _YAML_KEYS)
    return suffix == ".data" and mentions(path, _DARKNET_KEYS)


def find_yolo_splits(path: Path) -> dict[str, YoloSplit]:
    """Return the splits by name, or none if this is not a YOLO data set. Data that has no splits is all `train`.

    Args:
        path: The data set's folder, or its `data.yaml` or `obj.data`.
    """
    settings_file = _settings_file(path) if path.is_dir() else path
    pictures = _pictures_in_settings(settings_file) if settings_file else {}
    if not pictures:
        pictures = _pictures_by_layout(path if path.is_dir() else path.parent)

    splits = {}
    for name, paths in pictures.items():
        if _has_labels(paths):
            splits[name] = YoloSplit(paths, _classes_file(paths, settings_file))
        elif name not in TEST_NAMES and (settings_file or any(map(_has_labels, pictures.values()))):
            raise UsageError(f"none of the {len(paths):,} pictures of the split {name} in {path} has a label file")
    return splits


def named_yolo_split(paths: Sequence[Path]) -> YoloSplit | None:
    """Return the split that these folders, pictures or lists of pictures make up, or None if it has no labels."""
    pictures = []
    for path in paths:
        pictures += _pictures_at(path, path.parent)
    return YoloSplit(pictures, _classes_file(pictures, None)) if _has_labels(pictures) else None


def label_file(picture: Path) -> Path | None:
    """Return a picture's labels: in a `labels` folder that mirrors its `images` folder, else beside it. Or None."""
    folder = picture.absolute().parent
    places = []
    for above in (folder, *folder.parents):
        if above.name.lower() in IMAGE_FOLDERS:
            places = [above.parent / name / folder.relative_to(above) for name in _LABEL_FOLDERS]
            places.append(above.parent / "labels")
            break
    for place in (*places, folder, folder / "labels"):
        for name in (f"{picture.stem}.txt", f"{picture.stem}.TXT", f"{picture.name}.txt"):
            if (place / name).is_file():
                return place / name
    return None


def count_orphans(labels: Mapping[Path, Path | None]) -> int:
    """Count the label files that match no picture, given the `label_file` of each picture.

    Raises:
        UsageError: If there are many, and many pictures lack a file. Those would be taken for background.
    """
    picture_folders: dict[Path, set[Path]] = {}
    for picture, file in labels.items():
        if file:
            picture_folders.setdefault(file.parent, set()).add(picture.parent)
    orphans = []
    for label_folder, folders in picture_folders.items():
        names = _picture_names(folders, label_folder)
        for file in entries(label_folder):
            is_list = is_class_list(file) or split_word(file.stem) == file.stem
            if file.suffix == ".txt" and not is_list and file.stem not in names:
                orphans.append(file)

    unlabelled = [picture for picture, file in labels.items() if file is None]
    file_count = len(labels) - len(unlabelled) + len(orphans)
    if min(len(orphans), len(unlabelled)) > max(1, _MAX_SHARE_OF_ORPHANS * file_count):
        raise UsageError(
            f"{len(orphans):,} of {file_count:,} label files match no picture, such as {orphans[0]}, and "
            f"{len(unlabelled):,} pictures have no label file, such as {unlabelled[0]}; name each label file as its "
            f"picture is named ({unlabelled[0].stem}.txt), or remove those whose pictures are gone"
        )
    return len(orphans)


def _picture_names(folders: set[Path], label_folder: Path) -> set[str]:
    """The names, with and without a suffix, of the pictures whose labels may be in `label_folder`."""
    searched = set(filter(Path.is_dir, folders))
    for parent in {folder.absolute().parent for folder in searched}:
        # One `labels` folder may serve both `images/train` and `images/val`.
        if parent.name.lower() in IMAGE_FOLDERS and label_folder.parent == parent.parent:
            searched.update(filter(Path.is_dir, entries(parent)))
    names = set()
    for folder in searched:
        for picture in pictures_in(folder):
            names |= {picture.stem, picture.name}
    return names


def is_class_list(path: Path) -> bool:
    """Return whether `path` is named like a file with a class on each line."""
    return path.suffix.lower() == ".names" or path.name.lower() in _CLASS_LISTS


def _has_labels(pictures: Sequence[Path]) -> bool:
    return any(label_file(picture) for picture in pictures)


def _settings_file(folder: Path) -> Path | None:
    found = [path for path in entries(folder) if is_yolo_settings(path)]
    found = [path for path in found if path.suffix.lower() in YAML_SUFFIXES] or found
    found = [path for path in found if path.stem.lower() == "data"] or found
    if len(found) > 1:
        raise UsageError(f"{found[0]} and {found[1]} both describe a data set; give one of them as --data_dir")
    return found[0] if found else None


def _pictures_in_settings(file: Path) -> dict[str, list[Path]]:
    settings = read_settings(file)
    pictures: dict[str, list[Path]] = {}
    for key, value in settings.items():
        if split_word(key) != key.lower():
            continue
        written = [str(entry) for entry in value] if isinstance(value, list) else [str(value)]
        places = [_find_place(entry, settings, file.parent) for entry in written]
        # Roboflow names all three splits, also those that it has no pictures for.
        if None in places and (key in TEST_NAMES or ("roboflow" in settings and key != "train")):
            continue
        found = []
        for entry, place in zip(written, places, strict=True):
            if place is None:
                raise UsageError(f"{file} has `{key}: {entry}`, which does not exist")
            found += _pictures_at(place, file.parent)
        # Ultralytics insists on a `val`, so a data set without one names its training pictures twice.
        if found and found not in pictures.values():
            pictures[key.lower()] = found
        elif found and key == "train":
            pictures = {name: paths for name, paths in pictures.items() if paths != found} | {key: found}
    return pictures


def _find_place(entry: str, settings: Mapping[str, Any], folder: Path) -> Path | None:
    """What lies in the file's own folder comes first: `path` is often left from another machine or another copy."""
    written = as_posix(entry)
    with_root = as_posix(str(settings.get("path", "."))) / written
    # Roboflow writes `../train/images` for a folder beside the file.
    inside = folder.joinpath(*(part for part in written.parts if part != ".."))
    for place in (inside, folder / with_root, folder / written, Path(with_root)):
        if place.exists():
            return place
    return relocated(str(with_root), folder)


def _pictures_at(place: Path, root: Path) -> list[Path]:
    """The pictures in a folder, or those that a list names. A missing one is reported when it is read."""
    if place.is_dir():
        if place.name.lower() == "labels" and place.with_name("images").is_dir():
            return image_files(place.with_name("images"))
        return image_files(place)
    if is_image_name(place.name):
        return [place]
    if place.suffix.lower() != ".txt":
        return []
    names = [line.strip() for _, line in read_lines(place) if is_image_name(as_posix(line).name)]
    return [relocated(name, place.parent) or relocated(name, root) or place.parent / as_posix(name) for name in names]


def _pictures_by_layout(folder: Path) -> dict[str, list[Path]]:
    """Splits are named by lists such as `train.txt`, else by folders such as `images/val` and `obj_train_data`."""
    pictures: dict[str, list[Path]] = {}
    for path in entries(folder):
        name = split_word(path.name)
        if name and path.name.lower() == f"{name}.txt":
            pictures[name] = _pictures_at(path, folder)
    if any(pictures.values()):
        return {name: paths for name, paths in pictures.items() if paths}
    pictures = {}
    for picture in image_files(folder):
        pictures.setdefault(split_word(str(picture.parent.relative_to(folder))) or "train", []).append(picture)
    return pictures


def _classes_file(pictures: Sequence[Path], settings_file: Path | None) -> Path | None:
    if settings_file:
        names = read_settings(settings_file).get("names")
        listed_in = relocated(names, settings_file.parent) if isinstance(names, str) else None
        if listed_in:
            return listed_in
        if settings_file.suffix.lower() in YAML_SUFFIXES:
            return settings_file
    labels = next(filter(None, map(label_file, pictures)))
    for folder in (labels.parent, *pictures[0].absolute().parents[:_SEARCHED_PARENTS]):
        paths = entries(folder)
        found = [path for path in paths if path.suffix.lower() in YAML_SUFFIXES and is_yolo_settings(path)]
        found += filter(is_class_list, paths)
        if found:
            return found[0]
    return None
