"""Random access to TFRecord files, by the byte offsets of their records.

A record is its length (8 bytes), a checksum of the length (4), its contents, and a checksum of the contents (4).
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import tensorflow as tf
from google.protobuf.message import DecodeError

from tf_examples.errors import UsageError

MAX_RECORD_BYTES = 1 << 30

_LENGTH_BYTES = 8
_CHECKSUM_BYTES = 4
_HEADER_BYTES = _LENGTH_BYTES + _CHECKSUM_BYTES
_FRAME_BYTES = _HEADER_BYTES + _CHECKSUM_BYTES

_CRC32C_POLYNOMIAL = 0x82F63B78
_CRC_MASK_OFFSET = 0xA282EAD8
_ALL_32_BITS = 0xFFFFFFFF
_GZIP_MAGIC = b"\x1f\x8b\x08"
_SHARD_NAME = re.compile(r"(-\d+-of-\d+|\.tfrecords?|\.tfrec)(\.gz)?$", re.IGNORECASE)


class ExampleRecord(NamedTuple):
    """One `tf.train.Example` of a file.

    Attributes:
        origin: The file and the record's number, for messages.
        offset: The byte at which the record starts.
        features: Its features, by name.
    """

    origin: str
    offset: int
    features: Any


def is_shard_name(path: Path) -> bool:
    """Return whether a file is named as TFRecord files are, such as `train-00000-of-00128` or `a.tfrecord`."""
    return bool(_SHARD_NAME.search(path.name))


def is_tfrecord(path: Path) -> bool:
    """Return whether a file starts with a record's header, whatever it is called. A compressed shard is refused."""
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            header = file.read(_HEADER_BYTES)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    stored_checksum = int.from_bytes(header[_LENGTH_BYTES:], "little")
    if len(header) == _HEADER_BYTES and stored_checksum == _masked_crc32c(header[:_LENGTH_BYTES]):
        return True
    if header.startswith(_GZIP_MAGIC) and is_shard_name(path):
        raise UsageError(f"{path} is compressed, which allows no random access; gunzip it first")
    return False


def _masked_crc32c(data: bytes) -> int:
    """The format's checksum. Computing it bit by bit is fast enough for one header."""
    crc = _ALL_32_BITS
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (_CRC32C_POLYNOMIAL if crc & 1 else 0)
    crc ^= _ALL_32_BITS
    rotated = crc >> 15 | crc << 17
    return (rotated + _CRC_MASK_OFFSET) & _ALL_32_BITS


def scan(path: Path) -> Iterator[tuple[int, bytes]]:
    """Yield each record's offset and contents. A record that is cut short or damaged is an error that names it."""
    _check_lengths(path)
    offset = 0
    number = 0
    try:
        for record in tf.compat.v1.io.tf_record_iterator(str(path)):
            yield offset, record
            offset += _FRAME_BYTES + len(record)
            number += 1
    except tf.errors.DataLossError as error:
        raise _bad_record(path, number, offset, "fails its checksum") from error


def _check_lengths(path: Path) -> None:
    """Walk from header to header, so that a wrong length is refused before that much memory is asked for."""
    size = path.stat().st_size
    offset = 0
    number = 0
    with path.open("rb", buffering=0) as file:
        while offset < size:
            file.seek(offset)
            length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
            if offset + _FRAME_BYTES + length > size:
                raise _bad_record(path, number, offset, "is cut short or damaged")
            if length > MAX_RECORD_BYTES:
                raise _bad_record(path, number, offset, f"is larger than the limit of {MAX_RECORD_BYTES >> 20} MB")
            offset += _FRAME_BYTES + length
            number += 1


def _bad_record(path: Path, number: int, offset: int, reason: str) -> UsageError:
    return UsageError(f"{path}: record {number} at byte {offset} {reason}")


def examples(path: Path) -> Iterator[ExampleRecord]:
    """Yield each record of a file of `tf.train.Example`s, parsed."""
    for number, (offset, record) in enumerate(scan(path)):
        origin = f"{path}: record {number}"
        yield ExampleRecord(origin, offset, parse_features(record, origin))


def parse_features(record: bytes, origin: str) -> Any:
    """Return the features of a serialised `tf.train.Example`, by name. `origin` names the record in a message."""
    try:
        return tf.train.Example.FromString(record).features.feature
    except DecodeError as error:
        raise UsageError(f"{origin} is not a tf.train.Example") from error


def record_at(path: Path, offset: int) -> bytes:
    """Return the contents of a record that `scan` has found."""
    with path.open("rb") as file:
        file.seek(offset)
        header = file.read(_HEADER_BYTES)
        length = int.from_bytes(header[:_LENGTH_BYTES], "little")
        return file.read(length)


def read_record(path: tf.Tensor, offset: tf.Tensor) -> tf.Tensor:
    """Do what `record_at` does in a graph, and verify the checksum. `path` and `offset` (int64) are scalars."""
    # The public `TFRecordDataset` cannot start at an offset.
    variant = tf.raw_ops.TFRecordDatasetV2(
        filenames=tf.reshape(path, [1]), compression_type="", buffer_size=0, byte_offsets=tf.reshape(offset, [1])
    )
    records = tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.string))
    return records.take(1).get_single_element()
