"""Finds the data sets at some paths, through the registered readers of the kind `events`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from tf_examples.data.readers import find_reader
from tf_examples.data.splits import TEST_NAMES, pick_splits
from tf_examples.data.tfds import INFO_FILE
from tf_examples.errors import UsageError
from tf_examples.tasks.particle_flow.events.records import Shard

# The shards of each split, by the split's name.
DataSet = dict[str, list[Shard]]


def find_data_sets(paths: Sequence[Path], cache_dir: Path) -> list[DataSet]:
    """Return each data set at or below `paths`.

    A reader of the kind `events` is called as `read(path, cache_dir)`, and returns a `DataSet` under each name that it
    found. Data sets of one name are joined. A format other than ArrayRecord is converted into `cache_dir`.
    """
    data_sets: dict[str, DataSet] = {}
    for path in paths:
        reader = find_reader("events", path)
        if reader is None:
            raise UsageError(f"{path} holds no {INFO_FILE} and no parquet file")
        for name, splits in reader.read(path, cache_dir).items():
            add_splits(data_sets, name, splits)
    return list(data_sets.values())


def add_splits(data_sets: dict[str, DataSet], name: str, splits: DataSet) -> None:
    """Append the shards of `splits` to those of the data set called `name`."""
    for split, shards in splits.items():
        data_set = data_sets.setdefault(name, {})
        data_set.setdefault(split, []).extend(shards)


def training_shards(data_sets: Sequence[DataSet]) -> list[list[Shard]]:
    """Return the shards of the training split, for each data set that has one."""
    found = []
    for data_set in data_sets:
        split, _ = pick_splits(data_set, "the data set")
        if split:
            found.append(data_set[split])
    return found


def evaluation_shards(data_sets: Sequence[DataSet]) -> list[list[Shard]]:
    """Return the shards of the validation split, or else the test split, for each data set that has one."""
    found = []
    for data_set in data_sets:
        _, split = pick_splits(data_set, "the data set")
        if split:
            found.append(data_set[split])
    return found


def has_only_a_test_split(data_set: DataSet) -> bool:
    """Return whether a data set is evaluated on its test split, for want of a validation split."""
    _, split = pick_splits(data_set, "the data set")
    return split is not None and split.lower() in TEST_NAMES
