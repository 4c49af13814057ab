"""Reads the TensorFlow Datasets folders that particleflow publishes, which lie at `name[/config]/version`."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from tf_examples.data.readers import Reader
from tf_examples.data.splits import entries
from tf_examples.data.tfds import INFO_FILE, root_folder
from tf_examples.errors import UsageError, suggest
from tf_examples.files import read_text
from tf_examples.tasks.particle_flow.events.records import Shard
from tf_examples.tasks.particle_flow.readers.find import DataSet, add_splits

FEATURES_FILE = "features.json"
_MAJOR_VERSIONS = ("1", "2", "3")
_SEARCH_DEPTH = 6
# Numbers in names are padded to this many digits, so that version 10 sorts after version 9.
_SORT_DIGITS = 9


def shard_name(name: str, split: str, number: int, count: int) -> str:
    """Return the file name of one of a split's `count` shards."""
    return f"{name}-{split}.array_record-{number:05d}-of-{count:05d}"


def folders_named(name: str, data_dir: str | None) -> list[Path]:
    """Return the folders of the data set `name[/config][:version]`, in `data_dir` or else `TFDS_DATA_DIR`.

    The config may be a range, as in `clic_edm_qq_pf/1-5:3.2.0`.
    """
    root = root_folder(data_dir)
    relative_path, _, version = name.partition(":")
    config_range = re.fullmatch(r"(.+)/(\d{1,9})-(\d{1,9})", relative_path)
    if config_range is None:
        return _folders_at(root, relative_path, version)

    data_set, first, last = config_range.groups()
    if int(first) > int(last):
        raise UsageError(f"the data set {name} names no config; write the lower number first")
    folders = []
    for config in range(int(first), int(last) + 1):
        folders += _folders_at(root, f"{data_set}/{config}", version)
    return folders


def _folders_at(root: Path, relative_path: str, version: str) -> list[Path]:
    folder = root / relative_path
    if not folder.is_dir():
        if "/" in relative_path and folder.parent.is_dir():
            configs = [found.parent.name for found in _version_folders(folder.parent) if found.parent != folder.parent]
            listed = ", ".join(dict.fromkeys(configs)) or "none"
            raise UsageError(f"{folder.parent} has no config {folder.name}; it has {listed}")
        present = [entry.name for entry in entries(root)] if root.is_dir() else []
        hint = suggest(relative_path, [*present, "simulated", "synthetic"])
        raise UsageError(f"the data set {relative_path} is not in {root} (see --data_dir and TFDS_DATA_DIR); {hint}")
    if not version:
        return [folder]

    candidates = _version_folders(folder)
    chosen = [candidate for candidate in candidates if candidate.name == version]
    if not chosen:
        versions = sorted({candidate.name for candidate in candidates})
        raise UsageError(f"{folder} has version {', '.join(versions) or 'none'}; expected {version}")
    return chosen


def _version_folders(path: Path) -> list[Path]:
    """Return the finished folders at or below `path`, with older versions before newer ones."""
    folders: list[Path] = []
    for depth in range(_SEARCH_DEPTH):
        folders += [info_file.parent for info_file in path.glob("*/" * depth + INFO_FILE)]
    finished = [folder for folder in folders if "incomplete" not in folder.name and not folder.name.startswith(".")]
    return sorted(finished, key=_natural_order)


def _natural_order(folder: Path) -> list[str]:
    parts = [*folder.parent.parts, *folder.name.split(".")]
    return [part.zfill(_SORT_DIGITS) for part in parts]


def _recognizes(path: Path) -> bool:
    return bool(_version_folders(path))


def _read(path: Path, cache_dir: Path) -> dict[str, DataSet]:
    """Return each data set at or below `path`, with all its configs at their newest version."""
    newest = {folder.parent: folder for folder in _version_folders(path)}
    data_sets: dict[str, DataSet] = {}
    # Configs came with version 2.5, so a version that lies beside them is an older copy of the same data set.
    superseded = {config.parent for config in newest if config.name.isdigit()}
    for folder in newest.values():
        if folder.parent in superseded:
            continue
        try:
            name, splits = _read_version_folder(folder)
        except UsageError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UsageError(f"{folder} is not a whole TensorFlow Datasets folder: {error!r}") from error
        add_splits(data_sets, name, splits)
    return data_sets


def _read_version_folder(folder: Path) -> tuple[str, DataSet]:
    info = json.loads(read_text(folder / INFO_FILE))
    features = json.loads(read_text(folder / FEATURES_FILE))["featuresDict"]["features"]
    name = info["name"]
    version = info["version"]
    file_format = info.get("fileFormat", "tfrecord")
    major_version, *_ = version.split(".")
    if file_format != "array_record" or major_version not in _MAJOR_VERSIONS:
        raise UsageError(f"{folder} is version {version}, as {file_format}; expected 1.5.0 to 3.x, as array_record")
    truth_key = "ytarget" if "ytarget" in features else "ygen"
    if not {"X", truth_key, "ycand"} <= features.keys():
        raise UsageError(f"{folder} has the keys {', '.join(features)}; expected X, ygen or ytarget, and ycand")

    element_width = _width(features["X"])
    particle_width = _width(features[truth_key])
    splits: DataSet = {}
    for split in info["splits"]:
        count = len(split["shardLengths"])
        paths = [folder / shard_name(name, split["name"], number, count) for number in range(count)]
        splits[split["name"]] = [Shard(path, path, element_width, particle_width, name) for path in paths]
    return name, splits


def _width(feature: dict[str, Any]) -> int:
    return int(feature["tensor"]["shape"]["dimensions"][-1])


READER = Reader(_recognizes, _read)
