"""Random access to TFRecord files, through an index of byte offsets."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf.message import DecodeError

from tf_examples.errors import UsageError

MAX_RECORD_BYTES = 1 << 30
# A record is its length (8 bytes), a checksum of that (4), its contents, and a checksum of those (4).
_HEADER_BYTES = 12
_FRAME_BYTES = 16
_GZIP_MAGIC = b"\x1f\x8b\x08"


def _masked_crc32c(data: bytes) -> int:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (0x82F63B78 if crc & 1 else 0)
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _head(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_HEADER_BYTES)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error


def is_shard_name(path: Path) -> bool:
    return bool(re.search(r"(-\d+-of-\d+|\.tfrecords?|\.tfrec)(\.gz)?$", path.name, re.IGNORECASE))


def is_tfrecord(path: Path) -> bool:
    """Judged from the first record's header, whatever the file is called."""
    head = _head(path) if path.is_file() else b""
    if len(head) == _HEADER_BYTES and struct.unpack("<I", head[8:])[0] == _masked_crc32c(head[:8]):
        return True
    if head.startswith(_GZIP_MAGIC) and is_shard_name(path):
        raise UsageError(f"{path} is compressed, which allows no random access; gunzip it first")
    return False


def scan(path: Path) -> Iterator[tuple[int, bytes]]:
    """Every record with its offset. A cut or damaged record is an error that names it."""
    size, offset, number = path.stat().st_size, 0, 0

    def damaged(reason: str) -> UsageError:
        return UsageError(f"{path}: record {number} at byte {offset} {reason}")

    # The lengths are walked first, so that a wrong one is refused before it is allocated.
    with path.open("rb", buffering=0) as file:
        while offset < size:
            file.seek(offset)
            length = int.from_bytes(file.read(8), "little")
            if offset + _FRAME_BYTES + length > size:
                raise damaged("is cut short or damaged")
            if length > MAX_RECORD_BYTES:
                raise damaged(f"is larger than the limit of {MAX_RECORD_BYTES >> 20} MB")
            offset, number = offset + _FRAME_BYTES + length, number + 1
    offset = number = 0
    try:
        for record in tf.compat.v1.io.tf_record_iterator(str(path)):
            yield offset, record
            offset, number = offset + _FRAME_BYTES + len(record), number + 1
    except tf.errors.DataLossError as error:
        raise damaged("fails its checksum") from error


def examples(path: Path) -> Iterator[tuple[str, int, Any]]:
    """Each record's place, for messages, its offset, and its features."""
    for number, (offset, record) in enumerate(scan(path)):
        try:
            features = tf.train.Example.FromString(record).features.feature
        except DecodeError as error:
            raise UsageError(f"{path}: record {number} is not a tf.train.Example") from error
        yield f"{path}: record {number}", offset, features


def record_at(path: Path, offset: int) -> bytes:
    """A record that `scan` has found."""
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(int.from_bytes(file.read(_HEADER_BYTES)[:8], "little"))


def read_record(path: tf.Tensor, offset: tf.Tensor) -> tf.Tensor:
    """In a graph: the record that starts at `offset`, with its checksum verified."""
    variant = tf.raw_ops.TFRecordDatasetV2(
        filenames=tf.reshape(path, [1]), compression_type="", buffer_size=0, byte_offsets=tf.reshape(offset, [1])
    )
    return tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.string)).take(1).get_single_element()
