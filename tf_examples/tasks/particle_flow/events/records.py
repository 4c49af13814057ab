"""Events in ArrayRecord files: each record is a `tf.train.Example` of flat float lists."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import tensorflow as tf

from tf_examples.data.source import Arrays
from tf_examples.errors import import_extra


def write_events(path: Path, events: Iterable[Arrays]) -> None:
    writer = import_extra("array_record.python.array_record_module", "mlpf").ArrayRecordWriter(
        str(path), "group_size:1"
    )
    for event in events:
        example = tf.train.Example()
        for key, rows in event.items():
            example.features.feature[key].float_list.value.extend(rows.ravel().tolist())
        writer.write(example.SerializeToString(deterministic=True))
    writer.close()


def parse_event(record: bytes) -> Arrays:
    """Flat arrays. A packed list ends in its floats, and taking those is far quicker than converting each."""
    lists = {key: feature.float_list for key, feature in tf.train.Example.FromString(record).features.feature.items()}
    packed = {key: (floats.SerializeToString(), len(floats.value)) for key, floats in lists.items()}
    return {key: np.frombuffer(data, "<f4", count, len(data) - 4 * count) for key, (data, count) in packed.items()}
