"""A prepared `cycle_gan` set of TensorFlow Datasets, whose splits are trainA, trainB, testA and testB."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from tf_examples.data import tfds
from tf_examples.data.classification import LabelledImages, ReadOptions
from tf_examples.data.classification.detect import prepared_tfds
from tf_examples.data.classification.records import RecordLayout, read_records
from tf_examples.data.readers import Reader
from tf_examples.tasks.image_translation.readers.split_names import find_split_names, is_test


def is_prepared(folder: Path) -> bool:
    """Return whether a prepared data set lies at or below `folder`."""
    return folder.is_dir() and prepared_tfds(folder) is not None


def read_prepared(folder: Path, domain: str, options: ReadOptions) -> LabelledImages:
    """Read one domain's splits."""
    prepared = prepared_tfds(folder)
    assert prepared is not None
    info = tfds.read_info(prepared)
    train_name, eval_name = find_split_names(info.splits, domain, folder, options.training)
    is_array_record = info.file_format is not None and info.file_format.value == "array_record"
    layout = RecordLayout(image_key="image", label_key="label", first_label=0, is_array_record=is_array_record)
    train_files = tfds.split_files(info, train_name)
    eval_files = tfds.split_files(info, eval_name)
    found = read_records(train_files, eval_files, options, layout, class_names=["A", "B"])
    return dataclasses.replace(found, eval_is_test=is_test(eval_name))


READER = Reader(recognizes=is_prepared, read=read_prepared)
