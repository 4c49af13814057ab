"""Tables in pre-batched TFRecords, such as the prepared Outbrain files, in which each record holds many rows."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tf_examples.data import tfrecords
from tf_examples.data.delimited import column_key
from tf_examples.data.readers import Reader
from tf_examples.data.tables.chunks import Chunk, Column, ColumnHints
from tf_examples.errors import UsageError


def _read(path: Path, hints: ColumnHints) -> Iterator[Chunk]:
    for origin, _, features in tfrecords.examples(path):
        columns = {column_key(name): _as_column(features[name]) for name in sorted(features)}
        lengths = {len(column) for column in columns.values()}
        if len(lengths) != 1:
            raise UsageError(f"{origin}: every feature should have one value for each row")
        row_count = lengths.pop()
        yield Chunk(columns, origin, range(1, row_count + 1))


def _as_column(feature: Any) -> Column:
    if feature.bytes_list.value:
        return [value.decode(errors="replace") for value in feature.bytes_list.value]
    return np.array(feature.int64_list.value or feature.float_list.value)


READER = Reader(tfrecords.is_tfrecord, _read)
