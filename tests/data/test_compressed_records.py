"""TFRecord files that are compressed as a whole."""

import gzip

import numpy as np
import pytest
import tensorflow as tf

from tf_examples.data import tfrecords
from tf_examples.errors import UsageError

# One record is longer than the blocks in which a file is unpacked.
RECORDS = [b"first", np.random.default_rng(0).bytes(1_500_000), b"", bytes(3_000_000), b"last"]


def write(path, compression, records=RECORDS):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record)
    return path


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_records_are_read_in_order_and_at_random_from_one_unpacked_copy(tmp_path, compression):
    path = write(tmp_path / "any name", compression)
    assert tfrecords.is_tfrecord(path)
    offsets, records = zip(*tfrecords.scan(path), strict=True)
    assert list(records) == RECORDS
    copy = tfrecords.unpacked(path, tmp_path / "cache")
    assert (copy == path) == (not compression)
    assert [tfrecords.record_at(copy, offset) for offset in offsets] == RECORDS
    assert tfrecords.unpacked(path, tmp_path / "cache").stat().st_ino == copy.stat().st_ino


def test_joined_and_empty_shards_are_read(tmp_path):
    path = write(tmp_path / "a.tfrecord.gz", "GZIP", [b"one"])
    path.write_bytes(path.read_bytes() * 2)
    assert [record for _, record in tfrecords.scan(path)] == [b"one", b"one"]
    assert list(tfrecords.scan(write(tmp_path / "b.tfrecord.gz", "GZIP", []))) == []


def test_a_file_that_is_cut_short_before_or_after_compression_is_refused(tmp_path):
    plain = write(tmp_path / "plain", "").read_bytes()
    path = tmp_path / "a.tfrecord.gz"
    for content in (gzip.compress(plain, 1)[:-20], gzip.compress(plain[:-3], 1)):
        path.write_bytes(content)
        with pytest.raises(UsageError, match="cut short"):
            list(tfrecords.scan(path))
        with pytest.raises(UsageError, match="cut short"):
            tfrecords.unpacked(path, tmp_path / "cache")


def test_compressed_text_is_no_record_file(tmp_path):
    path = tmp_path / "train-00000-of-00001.gz"
    path.write_bytes(gzip.compress(b"text,label\n" * 9))
    assert not tfrecords.is_tfrecord(path)
