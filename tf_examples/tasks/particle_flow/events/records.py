"""Events in ArrayRecord files, where each record is a `tf.train.Example` of flat float lists."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow as tf

from tf_examples.data.source import Arrays
from tf_examples.errors import import_extra

_FLOAT = np.dtype("<f4")


@dataclass(frozen=True)
class Shard:
    """One ArrayRecord file of events.

    Attributes:
        path: The file.
        origin: The file that the user has, for messages. It differs from `path` where that is a converted copy.
        element_width: The number of columns of an element.
        particle_width: The number of columns of a particle.
    """

    path: Path
    origin: Path
    element_width: int
    particle_width: int


def write_events(path: Path, events: Iterable[Arrays]) -> None:
    """Write events under the published keys: `X`, `ygen` or `ytarget` for the truth, and `ycand` for the baseline."""
    array_record = import_extra("array_record.python.array_record_module", "mlpf")
    writer = array_record.ArrayRecordWriter(str(path), "group_size:1")
    for event in events:
        example = tf.train.Example()
        for key, rows in event.items():
            example.features.feature[key].float_list.value.extend(rows.ravel().tolist())
        writer.write(example.SerializeToString(deterministic=True))
    writer.close()


def parse_event(record: bytes, shard: Shard) -> Arrays:
    """Return a record's `X`, `truth` and `baseline`, each with a row for each element and the shard's widths."""
    features = tf.train.Example.FromString(record).features.feature
    flat = {key: _to_array(feature.float_list) for key, feature in features.items()}
    elements = flat["X"].reshape(-1, shard.element_width)
    truth = flat["ytarget"] if "ytarget" in flat else flat["ygen"]
    shape = (len(elements), shard.particle_width)
    return {"X": elements, "truth": truth.reshape(shape), "baseline": flat["ycand"].reshape(shape)}


def _to_array(floats: tf.train.FloatList) -> np.ndarray:
    # A serialised list ends in its packed floats, and taking those is far quicker than converting each.
    packed = floats.SerializeToString()
    count = len(floats.value)
    return np.frombuffer(packed, _FLOAT, count, offset=len(packed) - count * _FLOAT.itemsize)
