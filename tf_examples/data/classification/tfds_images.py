"""A prepared folder of TensorFlow Datasets whose examples have an image and a class label."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tf_examples.data import tfds
from tf_examples.data.classification.labelled import LabelledImages, ReadOptions
from tf_examples.data.classification.records import RecordLayout, read_records
from tf_examples.data.readers import Reader
from tf_examples.data.splits import TEST_NAMES, pick_splits
from tf_examples.errors import UsageError


def is_prepared(path: Path) -> bool:
    """Return whether `path` is the folder of one version of a prepared data set."""
    return path.is_dir() and (path / tfds.INFO_FILE).is_file()


def read_tfds(train: Sequence[Path], evaluation: Sequence[Path], options: ReadOptions) -> LabelledImages:
    """Read the one prepared folder in `train`, which says itself what its splits are."""
    if len(train) != 1 or evaluation:
        raise UsageError(f"{(train or evaluation)[0]} is a TensorFlow Datasets folder; give it as --data_dir")
    folder = train[0]
    info = tfds.read_info(folder)
    feature_classes = tfds.import_tfds().features
    image_key = _feature_key(info, feature_classes.Image, folder)
    label_key = _feature_key(info, feature_classes.ClassLabel, folder)

    file_format = info.file_format.value if info.file_format else "tfrecord"
    if file_format not in ("tfrecord", "array_record"):
        raise UsageError(f"{folder} is stored as {file_format}; prepare it as tfrecord or array_record")

    train_split, evaluation_split = pick_splits(info.splits, folder)
    if evaluation_split and not options.training:
        train_split = None
    found = read_records(
        tfds.split_files(info, train_split),
        tfds.split_files(info, evaluation_split),
        options,
        RecordLayout(image_key, label_key, first_label=0, is_array_record=file_format == "array_record"),
        class_names=list(info.features[label_key].names),
    )
    return dataclasses.replace(found, eval_is_test=str(evaluation_split).lower() in TEST_NAMES)


def _feature_key(info: Any, feature_class: type, folder: Path) -> str:
    """The first feature of a class. Those that the data set names for supervised learning come first."""
    features = dict(info.features.items())
    for key in [*(info.supervised_keys or ()), *features]:
        if isinstance(features.get(str(key)), feature_class):
            return key
    raise UsageError(f"{folder} should have an image and a class label; it has {', '.join(features)}")


READER = Reader(recognizes=is_prepared, read=read_tfds)
