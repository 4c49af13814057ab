"""Events in ArrayRecord files, where each record is a `tf.train.Example` of flat float lists."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow as tf

from tf_examples.data.source import Arrays
from tf_examples.errors import import_extra
from tf_examples.tasks.particle_flow.events.columns import JET_KEYS, Jet, ParticleV3

_FLOAT = np.dtype("<f4")


@dataclass(frozen=True)
class Shard:
    """One ArrayRecord file of events.

    Attributes:
        path: The file.
        origin: The file that the user has, for messages. It differs from `path` where that is a converted copy.
        element_width: The number of columns of an element.
        particle_width: The number of columns of a particle.
        data_set: The name of its data set, for the labels of plots.
    """

    path: Path
    origin: Path
    element_width: int
    particle_width: int
    data_set: str = "events"

    @property
    def version(self) -> int:
        """The layout, 1 or 3. Only the width of a particle tells them apart in every kind of file."""
        return 3 if self.particle_width > ParticleV3.jet_idx else 1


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
    """Return a record's `X`, `truth` and `baseline`, each with a row for each element and the shard's widths.

    A record with the generator's truth also gives `genjets` and `targetjets`, each [jets, 4], and the scalar `genmet`.
    """
    features = tf.train.Example.FromString(record).features.feature
    flat = {key: _to_array(feature.float_list) for key, feature in features.items()}
    elements = flat["X"].reshape(-1, shard.element_width)
    truth = flat["ytarget"] if "ytarget" in flat else flat["ygen"]
    shape = (len(elements), shard.particle_width)
    event: Arrays = {"X": elements, "truth": truth.reshape(shape), "baseline": flat["ycand"].reshape(shape)}
    if "genjets" in flat and "genmet" in flat:
        event["genmet"] = flat["genmet"].reshape(())
        for key in JET_KEYS:
            event[key] = flat.get(key, np.zeros(0, _FLOAT)).reshape(-1, len(Jet))
    return event


def _to_array(floats: tf.train.FloatList) -> np.ndarray:
    # A serialised list ends in its packed floats, and taking those is far quicker than converting each.
    packed = floats.SerializeToString()
    count = len(floats.value)
    return np.frombuffer(packed, _FLOAT, count, offset=len(packed) - count * _FLOAT.itemsize)
