"""Images in the Parquet and Arrow files of Hugging Face. They are copied once into the cache, for random access."""

from __future__ import annotations

import dataclasses
import io
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tf_examples.console import say
from tf_examples.data import hugging_face, images, tfrecords
from tf_examples.data.cache import cached_arrays, cached_folder, stamp
from tf_examples.data.classification import image_index
from tf_examples.data.classification.folders import UNLABELLED
from tf_examples.data.classification.image_index import Checked, IndexedSplit
from tf_examples.data.classification.label_table import LabelTable, from_objects
from tf_examples.data.classification.labelled import LabelledImages, ReadOptions
from tf_examples.data.classification.targets import Labels, read_targets
from tf_examples.data.pixel_range import EACH_PICTURE_ALONE, PixelRule
from tf_examples.data.readers import Reader
from tf_examples.data.source import Arrays, digest
from tf_examples.errors import UsageError

_RECORDS_FILE = "images.tfrecord"


def image_columns(shard: Path) -> list[str]:
    """Return the columns of a shard that hold image files: as `Image` features do, or as plain bytes."""
    fields = hugging_face.read_schema(shard)
    return [
        field.name
        for field in fields
        if str(field.type).startswith(("binary", "large_binary", "struct<bytes:", "struct<path: string, bytes:"))
    ]


def holds_images(path: Path) -> bool:
    """Return whether `path` is a Parquet or Arrow file with a column of images."""
    return hugging_face.is_shard(path) and bool(image_columns(path))


def read_shards(train: Sequence[Path], evaluation: Sequence[Path], options: ReadOptions) -> LabelledImages:
    """Read the shards of each split. An evaluation split without labels, as a hidden test set is, is left out."""
    present = [shards for shards in (train, evaluation) if shards]
    column = _image_column(present[0][0], options.image_column)
    tables = [_read_labels(shards) for shards in present]
    targets = read_targets(tables, None, options)
    splits = [_index(shards, column, labels, options) for shards, labels in zip(present, targets.labels, strict=True)]
    unlabelled = sum(map(len, tables)) - sum(len(labels.rows) for labels in targets.labels)
    train_split = splits[0] if train else IndexedSplit()
    evaluation_split = splits[-1] if evaluation else IndexedSplit()
    found = image_index.labelled_images(
        train_split, evaluation_split, targets.names, _decode, options, {UNLABELLED: unlabelled}
    )
    return dataclasses.replace(found, label_kind=targets.kind, label_columns=targets.columns)


def _image_column(shard: Path, stated: str | None) -> str:
    columns = image_columns(shard)
    chosen = [name for name in columns if name == (stated or "image")] or ([] if stated else columns)
    if len(chosen) != 1:
        raise UsageError(f"{shard} has images in {', '.join(columns)}; choose one with --set data.image_column=")
    return chosen[0]


def _read_labels(shards: Sequence[Path]) -> LabelTable:
    with_images = image_columns(shards[0])
    columns = [name for name in hugging_face.read_schema(shards[0]).names if name not in with_images]

    def rows() -> Iterator[tuple[str, Mapping[str, Any]]]:
        for shard in shards:
            for number, row in enumerate(hugging_face.read_rows(shard, columns or with_images)):
                yield f"row {number} of {shard.name}", row if columns else {}

    return from_objects(shards[0].parent, rows(), hugging_face.class_names(shards[0]))


def _index(shards: Sequence[Path], column: str, labels: Labels, options: ReadOptions) -> IndexedSplit:
    if not labels.rows:
        return IndexedSplit()
    name = f"shard-images-1-{digest(stamp([*shards, *_linked_files(shards, column)]), column, np.array(labels.rows))}"
    folder = cached_folder(options.cache_dir, name, lambda empty: _copy_images(shards, column, labels.rows, empty))
    records = folder / _RECORDS_FILE
    checks = cached_arrays(options.cache_dir, f"{name}-checks", lambda: _check_images(records, shards, labels.rows))
    paths = np.array([os.fsencode(records)] * len(labels.rows), object)
    return image_index.good_images({"path": paths, "offset": checks["offset"], "y": labels.values}, checks)


def _values(shards: Sequence[Path], column: str) -> Iterator[bytes | Path]:
    """Yield each row's image: its bytes, or the file that it only points to."""
    for shard in shards:
        for row in hugging_face.read_rows(shard, [column]):
            value = row[column]
            if not isinstance(value, dict):
                yield value or b""
            elif value["bytes"] is None and value.get("path"):
                yield shard.parent / value["path"]
            else:
                yield value["bytes"] or b""


def _linked_files(shards: Sequence[Path], column: str) -> list[Path]:
    """The images that lie outside the shards. A data set embeds all of its images or none."""
    if not isinstance(next(_values(shards, column), None), Path):
        return []
    return [value for value in _values(shards, column) if isinstance(value, Path) and value.is_file()]


def _copy_images(shards: Sequence[Path], column: str, rows: list[int], folder: Path) -> None:
    say(f"copying {len(rows):,} images into the cache")
    wanted = set(rows)
    try:
        with tf.io.TFRecordWriter(str(folder / _RECORDS_FILE)) as writer:
            for row, value in enumerate(_values(shards, column)):
                if row not in wanted:
                    continue
                if isinstance(value, Path) and not value.is_file():
                    raise UsageError(f"{shards[0].parent}: row {row} has only the path {value}, which does not exist")
                writer.write(value.read_bytes() if isinstance(value, Path) else value)
    except (OSError, tf.errors.OpError) as error:
        raise UsageError(f"cannot copy the images of {shards[0].parent}: {error}; see --cache_dir") from error


def _check_images(records: Path, shards: Sequence[Path], rows: list[int]) -> Arrays:
    def check(numbered_record: tuple[int, tuple[int, bytes]]) -> tuple[int, Checked]:
        row, (offset, encoded) = numbered_record
        return offset, image_index.check_image(io.BytesIO(encoded), f"{shards[0]}: the image of the split's row {row}")

    offsets, checks = zip(*images.in_parallel(check, zip(rows, tfrecords.scan(records), strict=True)), strict=True)
    return {**image_index.as_arrays(checks), "offset": np.array(offsets, np.int64)}


def _decode(
    example: Mapping[str, tf.Tensor], window: images.Window | None = None, rule: PixelRule = EACH_PICTURE_ALONE
) -> tf.Tensor:
    return images.decode(tfrecords.read_record(example["path"], example["offset"]), example["native"], window, rule)


READER = Reader(recognizes=holds_images, read=read_shards)
