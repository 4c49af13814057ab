"""Predictions as a parquet file. Each event is a row, which has a list over its elements for each particle column."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tf_examples.data.source import Arrays
from tf_examples.errors import UsageError, import_extra
from tf_examples.files import written_aside
from tf_examples.tasks.particle_flow.events.columns import PARTICLE_WITHOUT_JET

PREDICTIONS_FILE = "predictions.parquet"

# The file uses particleflow's names, for the sets of particles and for the columns of `Particle`.
_COLLECTIONS = {"gen": "truth", "cand": "baseline", "pred": "model"}
_FIELDS = ("cls_id", "charge", "pt", "eta", "sin_phi", "cos_phi", "energy")
_ROWS_READ_AT_ONCE = 256


def prediction_row(event: Arrays) -> dict[str, Any]:
    """Return an event's row as JSON values. It has `gen` and `cand` only if the event has a truth and a baseline."""
    particles = {}
    for collection, key in _COLLECTIONS.items():
        if key in event:
            columns = event[key][:, PARTICLE_WITHOUT_JET].T.tolist()
            particles[collection] = dict(zip(_FIELDS, columns, strict=True))
    return {"inputs": event["X"].tolist(), "particles": particles}


def write_predictions(batches: Iterable[list[Arrays]], path: Path) -> int:
    """Write events that have `X`, `truth`, `baseline` and `model` without padding, and return their number."""
    arrow = import_extra("pyarrow", "mlpf")
    parquet = import_extra("pyarrow.parquet", "mlpf")
    floats = arrow.list_(arrow.float32())
    collection = arrow.struct(dict.fromkeys(_FIELDS, floats))
    particles = arrow.struct(dict.fromkeys(_COLLECTIONS, collection))
    schema = arrow.schema({"inputs": arrow.list_(floats), "particles": particles})

    count = 0
    with written_aside(path) as scratch, parquet.ParquetWriter(scratch, schema, compression="zstd") as writer:
        for events in batches:
            writer.write_table(arrow.Table.from_pylist([prediction_row(event) for event in events], schema))
            count += len(events)
    return count


def read_predictions(path: Path) -> Iterator[Arrays]:
    """Yield each event's `truth`, `baseline` and `model`."""
    arrow = import_extra("pyarrow", "mlpf")
    parquet = import_extra("pyarrow.parquet", "mlpf")
    try:
        for batch in parquet.ParquetFile(path).iter_batches(_ROWS_READ_AT_ONCE, columns=["particles"]):
            for particles in batch.column("particles").to_pylist():
                yield {key: _to_rows(particles[collection]) for collection, key in _COLLECTIONS.items()}
    except (arrow.ArrowException, OSError, KeyError) as error:
        raise UsageError(f"{path} is not a whole file of predictions: {error}") from error


def _to_rows(collection: dict[str, list[float]]) -> np.ndarray:
    return np.array([collection[field] for field in _FIELDS], np.float32).T
