"""Images in `tf.train.Example` records: ImageNet's TFRecords, and those of TensorFlow Datasets."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from tf_examples.console import progress_bar, say
from tf_examples.data import array_records, images, tfrecords
from tf_examples.data.cache import cached_arrays, stamp
from tf_examples.data.classification.labelled import LabelledImages, ReadOptions
from tf_examples.data.source import Arrays, Source, digest
from tf_examples.errors import UsageError


@dataclass(frozen=True)
class RecordLayout:
    image_key: str
    label_key: str
    first_label: int
    is_array_record: bool = False


class _Records(Source):
    def __init__(self, paths: Sequence[Path], index: Arrays, layout: RecordLayout) -> None:
        self.index = index
        self.fingerprint = digest(index["checksum"], index["y"])
        self.paths = np.array([os.fsencode(path) for path in paths], object)
        self.readers = array_records.Readers(paths) if layout.is_array_record else None

    def __len__(self) -> int:
        return len(self.index["y"])

    def fetch(self, indices: np.ndarray) -> Arrays:
        files, positions = self.index["file"][indices], self.index["position"][indices]
        rows = {"native": self.index["native"][indices], "y": self.index["y"][indices]}
        if self.readers:
            return {**rows, "record": np.array(self.readers.read(files, positions), object)}
        return {**rows, "path": self.paths[files], "offset": positions}


def read_records(
    train: Sequence[Path], evaluation: Sequence[Path], wanted: ReadOptions, layout: RecordLayout, class_names: list[str]
) -> LabelledImages:
    sources: list[Source | None] = []
    problems: list[str] = []
    for paths in (train, evaluation):
        source, bad = _indexed(paths, layout, len(class_names), wanted.cache_dir) if paths else (None, [])
        sources.append(source)
        problems += bad
    images.report_bad(problems, wanted.skip_bad)

    def decode(example: Mapping[str, tf.Tensor], window: images.Window | None = None) -> tf.Tensor:
        record = example["record"] if "record" in example else tfrecords.read_record(example["path"], example["offset"])
        parsed = tf.io.parse_single_example(record, {layout.image_key: tf.io.FixedLenFeature([], tf.string)})
        return images.decode(parsed[layout.image_key], example["native"], window)

    return LabelledImages(sources[0], sources[1], class_names, decode, skipped=len(problems))


def _indexed(
    paths: Sequence[Path], layout: RecordLayout, num_classes: int, cache_dir: Path
) -> tuple[Source, list[str]]:
    name = f"image-records-1-{digest(stamp(paths), layout.image_key, layout.label_key)}"
    index = cached_arrays(cache_dir, name, lambda: _build_index(paths, layout))
    problems = index.pop("problems").tolist()
    index["y"] = index.pop("label") - layout.first_label
    if len(outside := np.flatnonzero((index["y"] < 0) | (index["y"] >= num_classes))):
        row, first = outside[0], layout.first_label
        raise UsageError(
            f"{paths[index['file'][row]]}: record {index['number'][row]} has the label {index['y'][row] + first}, "
            f"outside {first}..{first + num_classes - 1} ({len(outside)} such records); "
            "see data.num_classes and data.first_label"
        )
    return _Records(paths, index, layout), problems


def _build_index(paths: Sequence[Path], layout: RecordLayout) -> Arrays:
    say(f"checking and indexing {len(paths):,} record file(s)")
    tables, problems = [np.zeros((0, 6), np.int64)], []
    with progress_bar(len(paths), "indexing", "file") as bar:
        for file, path in enumerate(paths):
            scanned = array_records.scan(path) if layout.is_array_record else tfrecords.scan(path)
            results = list(_check_records(scanned, path, layout))
            problems += [result for result in results if isinstance(result, str)]
            rows = [(file, *result) for result in results if not isinstance(result, str)]
            tables.append(np.array(rows, np.int64).reshape(-1, 6))
            bar.update()
    keys = ("file", "number", "position", "label", "native", "checksum")
    index = dict(zip(keys, np.concatenate(tables).T, strict=True))
    return {**index, "native": index["native"].astype(bool), "problems": np.array(problems, str)}


def _check_records(
    records: Iterable[tuple[int, bytes]], path: Path, layout: RecordLayout
) -> Iterator[tuple[int, ...] | str]:
    """For each record its row of the index, or what is wrong with its image."""

    def check(item: tuple[int, tuple[int, bytes]]) -> tuple[int, ...] | str:
        number, (position, record) = item
        try:
            features = tf.train.Example.FromString(record).features.feature
        except DecodeError as error:
            raise UsageError(f"{path}: record {number} is not a tf.train.Example") from error
        found = ", ".join(sorted(features))
        encoded, labels = features[layout.image_key].bytes_list.value, features[layout.label_key].int64_list.value
        if len(encoded) != 1 or len(labels) != 1:
            raise UsageError(
                f"{path}: record {number} should have one {layout.image_key} and one {layout.label_key}; it has {found}"
            )
        try:
            return number, position, labels[0], *images.check(io.BytesIO(encoded[0]))
        except images.BadImage as problem:
            return f"{path}: the image of record {number} {problem}"

    return images.in_parallel(check, enumerate(records))
