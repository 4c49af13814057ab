"""BraTS as the TFRecords of Habana's 3-D U-Net: a volume `X` and its mask `Y` in each record, as raw bytes."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from tf_examples.data import tfrecords
from tf_examples.data.readers import Reader
from tf_examples.data.source import identity_of
from tf_examples.errors import UsageError
from tf_examples.tasks.segmentation.file_names import stem_of
from tf_examples.tasks.segmentation.readers.layouts import Decoded, Layout, Pair, Reading, files_at
from tf_examples.tasks.segmentation.volumes import standardise

# The records do not state their shape.
VOLUME_SHAPE = (240, 240, 155)
_MODALITIES = 4


@dataclass(frozen=True)
class RecordPair(Pair):
    """One record, whose `page` is the byte at which it starts."""

    @property
    def name(self) -> str:
        return str(self.images[0])

    @property
    def has_mask(self) -> bool:
        return True

    @property
    def is_slice(self) -> bool:
        return stem_of(self.images[0]).isdecimal()

    @property
    def is_volume(self) -> bool:
        return True

    def unpacked(self, cache_dir: Path) -> Pair:
        return dataclasses.replace(self, images=(tfrecords.unpacked(self.images[0], cache_dir),))

    def read(self, reading: Reading) -> Decoded:
        path = self.images[0]
        try:
            record = tfrecords.read_record(str(path), tf.constant(self.page, tf.int64))
            features = tf.train.Example.FromString(record.numpy()).features.feature
            volume = np.frombuffer(features["X"].bytes_list.value[0], np.uint8).reshape(*VOLUME_SHAPE, _MODALITIES)
            mask = np.frombuffer(features["Y"].bytes_list.value[0], np.uint8).reshape(VOLUME_SHAPE)
        except (DecodeError, IndexError, ValueError) as error:
            raise UsageError(
                f"{path}: the record at byte {self.page} should have X and Y of {VOLUME_SHAPE}: {error}"
            ) from error
        return Decoded(standardise(volume.astype(np.float32)).numpy(), mask, identity_of(volume))


def has_records(path: Path) -> bool:
    """Return whether `path` is a TFRecord file, or a folder with some."""
    return any(tfrecords.is_tfrecord(file) for file in files_at(path))


def read_records(path: Path) -> Layout:
    """List every record, as data without splits."""
    pairs: list[Pair] = []
    for file in files_at(path):
        if tfrecords.is_tfrecord(file):
            pairs += [RecordPair((file,), None, offset) for offset, _ in tfrecords.scan(file)]
    return Layout({"train": pairs})


READER = Reader(recognizes=has_records, read=read_records)
