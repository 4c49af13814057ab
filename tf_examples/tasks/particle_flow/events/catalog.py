"""Finds the published layouts on disk: TensorFlow Datasets folders, and the parquet files they are made from."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tf_examples.data.cache import cached_folder, stamp
from tf_examples.data.source import Arrays
from tf_examples.data.splits import entries, is_clutter
from tf_examples.data.tfds import INFO_FILE, root_folder
from tf_examples.errors import UsageError, import_extra, suggest
from tf_examples.files import read_text
from tf_examples.tasks.particle_flow.events.columns import CLASS_CODES, C
from tf_examples.tasks.particle_flow.events.records import write_events

_MAJOR_VERSIONS = ("1", "2", "3")


class Shard(NamedTuple):
    path: Path
    # For messages: the file that the user has.
    origin: Path
    # Of the elements and of the targets.
    widths: tuple[int, int]


# Split -> its shards. Parquet files have no split, and are all `train`.
DataSet = dict[str, list[Shard]]


def named_folder(name: str, data_dir: str | None) -> list[Path]:
    """The folders of `name[/config][:version]`."""
    base, (path, _, version) = root_folder(data_dir), name.partition(":")
    if not (base / path).is_dir():
        there = [folder.name for folder in entries(base)] if base.is_dir() else []
        hint = suggest(path, [*there, "simulated", "synthetic"])
        raise UsageError(f"the data set {path} is not in {base} (see --data_dir and TFDS_DATA_DIR); {hint}")
    found = _prepared(base / path)
    if version and not (chosen := [folder for folder in found if folder.name == version]):
        raise UsageError(
            f"{base / path} has version {', '.join(sorted({f.name for f in found})) or 'none'}; expected {version}"
        )
    return chosen if version else [base / path]


def find_data_sets(paths: Sequence[Path], cache_dir: Path) -> list[DataSet]:
    """Each data set at or below `paths`, at its newest version, with all its configs."""
    found: dict[object, DataSet] = {}
    for path in paths:
        newest = {folder.parent: folder for folder in _prepared(path)}
        for folder in newest.values():
            name, splits = _read_info(folder)
            for split, shards in splits.items():
                found.setdefault(name, {}).setdefault(split, []).extend(shards)
        if not newest:
            files = [path] if path.is_file() else sorted(f for f in path.rglob("*.parquet") if not is_clutter(f.name))
            if not files:
                raise UsageError(f"{path} holds no {INFO_FILE} and no parquet file")
            for file in files:
                found.setdefault(file.parent, {"train": []})["train"].append(_from_parquet(file, cache_dir))
    return list(found.values())


def _prepared(path: Path) -> list[Path]:
    folders = [file.parent for depth in range(6) for file in path.glob("*/" * depth + INFO_FILE)]
    whole = [folder for folder in folders if "incomplete" not in folder.name and not folder.name.startswith(".")]
    return sorted(whole, key=lambda folder: [part.zfill(9) for part in (*folder.parent.parts, *folder.name.split("."))])


def _read_info(folder: Path) -> tuple[str, DataSet]:
    try:
        info, described = (json.loads(read_text(folder / file)) for file in (INFO_FILE, "features.json"))
        name, version, stored_as = info["name"], info["version"], info.get("fileFormat", "tfrecord")
        features = described["featuresDict"]["features"]
        if stored_as != "array_record" or version.split(".")[0] not in _MAJOR_VERSIONS:
            raise UsageError(f"{folder} is version {version}, as {stored_as}; expected 1.5.0 to 3.x, as array_record")
        target = "ytarget" if "ytarget" in features else "ygen"
        if not {"X", target, "ycand"} <= features.keys():
            raise UsageError(f"{folder} has the keys {', '.join(features)}; expected X, ygen or ytarget, and ycand")
        x, y = (int(features[key]["tensor"]["shape"]["dimensions"][-1]) for key in ("X", target))
        counts = {split["name"]: len(split["shardLengths"]) for split in info["splits"]}
    except UsageError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UsageError(f"{folder} is not a whole TensorFlow Datasets folder: {error!r}") from error
    paths = {
        split: [folder / f"{name}-{split}.array_record-{number:05d}-of-{count:05d}" for number in range(count)]
        for split, count in counts.items()
    }
    return name, {split: [Shard(path, path, (x, y)) for path in files] for split, files in paths.items()}


def _from_parquet(path: Path, cache_dir: Path) -> Shard:
    """A parquet file is one row, without random access, so it is copied into the cache as records."""

    def convert(folder: Path) -> None:
        events = list(_parquet_events(path))
        write_events(folder / "events", events)
        (folder / "width").write_text(str(events[0]["ycand"].shape[1] if events else 7))

    folder = cached_folder(cache_dir, f"events-1-{stamp([path])}", convert)
    return Shard(folder / "events", path, (len(C), int((folder / "width").read_text())))


def _parquet_events(path: Path) -> Iterator[Arrays]:
    arrow, parquet = import_extra("pyarrow", "mlpf"), import_extra("pyarrow.parquet", "mlpf")
    try:
        names = parquet.read_schema(path).names
        keys = ("X", "ytarget" if "ytarget_track" in names else "ygen", "ycand")
        wanted = [f"{key}_{kind}" for key in keys for kind in ("track", "cluster")]
        if not set(wanted) <= set(names):
            raise UsageError(f"{path} has the columns {', '.join(names)}; expected {', '.join(wanted)}")
        table = parquet.read_table(path, columns=wanted).to_pydict()
        columns = {name: [event for row in rows for event in row] for name, rows in table.items()}
        for number in range(len(columns["X_track"])):
            parts = {name: np.array(events[number], np.float32) for name, events in columns.items() if events[number]}
            for name, width in (("X_track", len(C) - 1), ("X_cluster", len(C))):
                if name in parts and parts[name].shape[1] not in (width, len(C)):
                    raise UsageError(f"{path}: {name} is {parts[name].shape[1]} wide; expected {width}")
                if name in parts:
                    parts[name] = np.pad(parts[name], [(0, 0), (0, len(C) - parts[name].shape[1])])
            if parts:
                event = {
                    key: np.concatenate([rows for name, rows in parts.items() if name.startswith(key)]) for key in keys
                }
                for rows in (event[key] for key in keys[1:]):
                    if unknown := set(np.abs(rows[:, 0]).tolist()) - set(CLASS_CODES):
                        raise UsageError(
                            f"{path}: event {number} has the class {min(unknown):g}; expected {CLASS_CODES}"
                        )
                    rows[:, 0] = (np.abs(rows[:, :1]) == CLASS_CODES).argmax(1)
                yield event
    except UsageError:
        raise
    except (arrow.ArrowException, OSError, ValueError, TypeError, IndexError) as error:
        raise UsageError(f"{path} is not a parquet file of events, elements and features: {error}") from error
