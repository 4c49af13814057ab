"""Images in `tf.train.Example` records: ImageNet's TFRecords, and those of TensorFlow Datasets."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_examples.console import progress_bar, say
from tf_examples.data import array_records, images, tfrecords
from tf_examples.data.cache import cached_arrays, stamp
from tf_examples.data.classification.image_index import IndexedSplit, deep_levels, labelled_images
from tf_examples.data.classification.labelled import LabelledImages, ReadOptions, names_by_index, numbered
from tf_examples.data.pixel_range import EACH_PICTURE_ALONE, Levels, PixelRule
from tf_examples.data.readers import Reader
from tf_examples.data.source import Arrays, Source, digest
from tf_examples.errors import UsageError

IMAGENET_CLASSES = 1000


@dataclass(frozen=True)
class RecordLayout:
    """How images and labels are stored in records.

    Attributes:
        image_key: The feature that holds the image file's bytes.
        label_key: The feature that holds the label.
        first_label: The label of the first class.
        is_array_record: Whether the files are ArrayRecord, and not TFRecord.
    """

    image_key: str
    label_key: str
    first_label: int
    is_array_record: bool = False

    def decode(
        self,
        example: Mapping[str, tf.Tensor],
        window: images.Window | None = None,
        rule: PixelRule = EACH_PICTURE_ALONE,
    ) -> tf.Tensor:
        """Turn one row of the records' source into pixels, in a graph."""
        if self.is_array_record:
            record = example["record"]
        else:
            record = tfrecords.read_record(example["path"], example["offset"])
        features = tf.io.parse_single_example(record, {self.image_key: tf.io.FixedLenFeature([], tf.string)})
        return images.decode(features[self.image_key], example["native"], window, rule)


class _IndexRow(NamedTuple):
    """What the index holds of one record. The fields are the keys of the cached arrays."""

    file: int
    number: int
    # A TFRecord's byte offset, or an ArrayRecord's number.
    position: int
    label: int
    native: bool
    checksum: int
    # Its 64 bits, as a signed number.
    identity: int


def is_record_file(path: Path) -> bool:
    """Return whether `path` is a TFRecord file. One that is named as a shard counts even if its start is damaged."""
    return path.is_file() and (tfrecords.is_tfrecord(path) or tfrecords.is_shard_name(path))


def read_imagenet_records(train: Sequence[Path], evaluation: Sequence[Path], options: ReadOptions) -> LabelledImages:
    """Read TFRecord files whose features are named as ImageNet's are."""
    if options.classes:
        class_names = names_by_index(options.classes, options.num_classes)
    else:
        class_names = numbered(options.num_classes or IMAGENET_CLASSES)
    layout = RecordLayout("image/encoded", "image/class/label", options.first_label)
    return read_records(train, evaluation, options, layout, class_names)


def read_records(
    train: Sequence[Path],
    evaluation: Sequence[Path],
    options: ReadOptions,
    layout: RecordLayout,
    class_names: list[str],
) -> LabelledImages:
    """Check and index the record files of each split. A label beyond `class_names` is an error."""
    train_split = _index_split(train, layout, len(class_names), options.cache_dir)
    evaluation_split = _index_split(evaluation, layout, len(class_names), options.cache_dir)
    return labelled_images(train_split, evaluation_split, class_names, layout.decode, options, skipped={})


class _Records(Source):
    """A TFRecord's row says where the record is, for the graph to read it. An ArrayRecord has to be read here."""

    def __init__(self, paths: Sequence[Path], index: Arrays, layout: RecordLayout) -> None:
        self._files = index["file"]
        self._positions = index["position"]
        self._native = index["native"]
        self._identities = index["identity"].astype(np.uint64)
        self._labels = index["label"] - layout.first_label
        self._paths = np.array([os.fsencode(path) for path in paths], object)
        self._array_readers = array_records.Readers(paths) if layout.is_array_record else None
        self.fingerprint = digest(index["checksum"], self._labels)

    def __len__(self) -> int:
        return len(self._labels)

    def identities(self) -> np.ndarray:
        return self._identities

    def fetch(self, indices: np.ndarray) -> Arrays:
        files = self._files[indices]
        positions = self._positions[indices]
        rows = {"native": self._native[indices], "y": self._labels[indices]}
        if self._array_readers:
            return {**rows, "record": np.array(self._array_readers.read(files, positions), object)}
        return {**rows, "path": self._paths[files], "offset": positions}


def _index_split(paths: Sequence[Path], layout: RecordLayout, num_classes: int, cache_dir: Path) -> IndexedSplit:
    """Check the split's records, unless the cache has their index."""
    if not paths:
        return IndexedSplit()
    cache_name = f"image-records-2-{digest(stamp(paths), layout.image_key, layout.label_key)}"
    index = cached_arrays(cache_dir, cache_name, lambda: _build_index(paths, layout))

    last_label = layout.first_label + num_classes - 1
    wrong_rows = np.flatnonzero((index["label"] < layout.first_label) | (index["label"] > last_label))
    if len(wrong_rows):
        row = wrong_rows[0]
        raise UsageError(
            f"{paths[index['file'][row]]}: record {index['number'][row]} has the label {index['label'][row]}, "
            f"outside {layout.first_label}..{last_label} ({len(wrong_rows)} such records); "
            "see data.num_classes and data.first_label"
        )
    files = paths if layout.is_array_record else [tfrecords.unpacked(path, cache_dir) for path in paths]
    return IndexedSplit(_Records(files, index, layout), index["problems"].tolist(), index["levels"])


def _build_index(paths: Sequence[Path], layout: RecordLayout) -> Arrays:
    say(f"checking and indexing {len(paths):,} record file(s)")
    tables = []
    problems = []
    levels = []
    with progress_bar(len(paths), "indexing", "file") as bar:
        for file_number, path in enumerate(paths):
            rows = []
            file_levels = []
            for result in _check_records(path, file_number, layout):
                if isinstance(result, str):
                    problems.append(result)
                else:
                    row, row_levels = result
                    rows.append(row)
                    file_levels.append(row_levels)
            levels.append(deep_levels(file_levels))
            # As an array, the rows of a million records take little memory.
            tables.append(np.array(rows, np.int64).reshape(-1, len(_IndexRow._fields)))
            bar.update()
    index = dict(zip(_IndexRow._fields, np.concatenate(tables).T, strict=True))
    index["native"] = index["native"].astype(bool)
    index["problems"] = np.array(problems, str)
    index["levels"] = np.concatenate(levels)
    return index


def _check_records(path: Path, file_number: int, layout: RecordLayout) -> Iterator[tuple[_IndexRow, Levels] | str]:
    """Yield each record's row of the index and its levels, or what is wrong with its image."""

    def check(numbered_record: tuple[int, tuple[int, bytes]]) -> tuple[_IndexRow, Levels] | str:
        number, (position, record) = numbered_record
        encoded, label = _image_and_label(record, f"{path}: record {number}", layout)
        try:
            image = images.check(io.BytesIO(encoded))
        except images.BadImage as problem:
            return f"{path}: the image of record {number} {problem}"
        identity = int(np.uint64(image.identity).astype(np.int64))
        return _IndexRow(file_number, number, position, label, image.native, image.checksum, identity), image.levels

    records = array_records.scan(path) if layout.is_array_record else tfrecords.scan(path)
    return images.in_parallel(check, enumerate(records))


def _image_and_label(record: bytes, origin: str, layout: RecordLayout) -> tuple[bytes, int]:
    features = tfrecords.parse_features(record, origin)
    # Listed first, since looking a feature up adds it.
    found = ", ".join(sorted(features))
    encoded_images = features[layout.image_key].bytes_list.value
    labels = features[layout.label_key].int64_list.value
    if len(encoded_images) != 1 or len(labels) != 1:
        raise UsageError(f"{origin} should have one {layout.image_key} and one {layout.label_key}; it has {found}")
    return encoded_images[0], labels[0]


READER = Reader(recognizes=is_record_file, read=read_imagenet_records)
