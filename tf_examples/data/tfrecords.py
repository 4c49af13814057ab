"""Random access to TFRecord files, by the byte offsets of their records.

A record is its length (8 bytes), a checksum of the length (4), its contents, and a checksum of the contents (4).
A file may be compressed as a whole, with GZIP or ZLIB. `scan` and `examples` read it as it is, and `unpacked` makes
the copy that random access needs.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import tensorflow as tf
from google.protobuf.message import DecodeError

from tf_examples.data.cache import cached_folder, stamp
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
# With this, zlib takes either kind of header.
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
_BLOCK_BYTES = 1 << 20
# Enough of a compressed file to hold its own header and the first record's.
_START_BYTES = 4096
_SHARD_NAME = re.compile(r"(-\d+-of-\d+|\.tfrecords?|\.tfrec)([._](gz|gzip|zlib|zz|z))?$", re.IGNORECASE)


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
    """Return whether a file starts with a record's header, compressed or not, whatever it is called."""
    return path.is_file() and _compression_of(path) is not None


def _compression_of(path: Path) -> str | None:
    """TensorFlow's name for the file's compression, which is empty for none. None if it starts with no record."""
    try:
        with path.open("rb") as file:
            start = file.read(_START_BYTES)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    if _is_header(start[:_HEADER_BYTES]):
        return ""
    decompressor = zlib.decompressobj(_GZIP_OR_ZLIB)
    try:
        header = decompressor.decompress(start, _HEADER_BYTES)
    except zlib.error:
        return None
    is_empty_shard = decompressor.eof and not header and is_shard_name(path)
    if not (_is_header(header) or is_empty_shard):
        return None
    return "GZIP" if start.startswith(_GZIP_MAGIC) else "ZLIB"


def _is_header(header: bytes) -> bool:
    stored_checksum = int.from_bytes(header[_LENGTH_BYTES:], "little")
    return len(header) == _HEADER_BYTES and stored_checksum == _masked_crc32c(header[:_LENGTH_BYTES])


def unpacked(path: Path, cache_dir: Path) -> Path:
    """Return a file for `record_at` and `read_record`: `path` itself, or if that is compressed, a copy in the cache.

    The copy is made once, and has the same name. The offsets that `scan` gives for `path` hold for it.
    """
    if not _compression_of(path):
        return path

    def unpack(folder: Path) -> None:
        try:
            with (folder / path.name).open("wb") as copy:
                copy.writelines(_checked_blocks(path))
        except OSError as error:
            raise UsageError(f"cannot unpack {path}: {error.strerror}; choose another --cache_dir") from error

    return cached_folder(cache_dir, f"unpacked-records-1-{stamp([path])}", unpack) / path.name


def _decompressed_blocks(path: Path) -> Iterator[bytes]:
    decompressor = zlib.decompressobj(_GZIP_OR_ZLIB)
    with path.open("rb") as file:
        while True:
            pending = decompressor.unused_data if decompressor.eof else decompressor.unconsumed_tail
            compressed = pending or file.read(_BLOCK_BYTES)
            if decompressor.eof:
                if not compressed:
                    return
                # Compressed files may have been joined end to end.
                decompressor = zlib.decompressobj(_GZIP_OR_ZLIB)
            try:
                block = decompressor.decompress(compressed, _BLOCK_BYTES)
            except zlib.error as error:
                raise UsageError(f"{path} is damaged: {error}") from error
            if not (compressed or block or decompressor.eof):
                raise UsageError(f"{path} is cut short")
            yield block


def _checked_blocks(path: Path) -> Iterator[bytes]:
    """Yield a compressed file's contents, and do on the way what `_check_lengths` does for a plain one."""
    # `unread` ends at the byte `size`. It starts a little before the newest block, since a header may span two.
    unread = b""
    size = 0
    offset = 0
    last_offset = 0
    number = 0
    for block in _decompressed_blocks(path):
        unread = unread[-_HEADER_BYTES:] + block
        size += len(block)
        while offset + _HEADER_BYTES <= size:
            start = offset - (size - len(unread))
            header = unread[start : start + _HEADER_BYTES]
            length = int.from_bytes(header[:_LENGTH_BYTES], "little")
            if not any(header):
                raise _bad_record(path, number, offset, "is cut short or damaged")
            _check_limit(length, path, number, offset)
            last_offset = offset
            offset += _FRAME_BYTES + length
            number += 1
        yield block
    if offset > size:
        raise _bad_record(path, number - 1, last_offset, "is cut short or damaged")
    if offset < size:
        raise _bad_record(path, number, offset, "is cut short or damaged")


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
    compression = _compression_of(path) or ""
    if compression:
        for _ in _checked_blocks(path):
            pass
    else:
        _check_lengths(path)
    offset = 0
    number = 0
    try:
        for record in tf.compat.v1.io.tf_record_iterator(str(path), compression):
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
            _check_limit(length, path, number, offset)
            offset += _FRAME_BYTES + length
            number += 1


def _check_limit(length: int, path: Path, number: int, offset: int) -> None:
    if length > MAX_RECORD_BYTES:
        raise _bad_record(path, number, offset, f"is larger than the limit of {MAX_RECORD_BYTES >> 20} MB")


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
    """Return the contents of a record that `scan` has found. `path` is what `unpacked` returned."""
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
