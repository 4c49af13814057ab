"""Predictions as parquet: a row for each event, with a list for each column over its elements, and no padding."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from tf_examples.data.source import Arrays
from tf_examples.errors import UsageError, import_extra
from tf_examples.files import written_aside
from tf_examples.tasks.particle_flow.events.columns import Y

FILE = "predictions.parquet"
# As upstream names them.
_COLLECTIONS = {"gen": "truth", "cand": "baseline", "pred": "model"}
_FIELDS = ("cls_id", *(column.name for column in list(Y)[1 : Y.jet_idx]))


def write_predictions(batches: Iterable[list[Arrays]], path: Path) -> int:
    arrow, parquet = import_extra("pyarrow", "mlpf"), import_extra("pyarrow.parquet", "mlpf")
    floats = arrow.list_(arrow.float32())
    particles = arrow.struct(dict.fromkeys(_COLLECTIONS, arrow.struct(dict.fromkeys(_FIELDS, floats))))
    schema, count = arrow.schema({"inputs": arrow.list_(floats), "particles": particles}), 0
    with written_aside(path) as scratch, parquet.ParquetWriter(scratch, schema, compression="zstd") as writer:
        for events in batches:
            rows = [
                {
                    "inputs": list(event["X"]),
                    "particles": {
                        name: dict(zip(_FIELDS, event[key].T, strict=False)) for name, key in _COLLECTIONS.items()
                    },
                }
                for event in events
            ]
            writer.write_table(arrow.Table.from_pylist(rows, schema))
            count += len(rows)
    return count


def read_predictions(path: Path) -> Iterator[Arrays]:
    arrow, parquet = import_extra("pyarrow", "mlpf"), import_extra("pyarrow.parquet", "mlpf")
    try:
        for batch in parquet.ParquetFile(path).iter_batches(256, columns=["particles"]):
            for row in batch.column(0).to_pylist():
                yield {
                    key: np.array([row[name][field] for field in _FIELDS], np.float32).T
                    for name, key in _COLLECTIONS.items()
                }
    except (arrow.ArrowException, OSError, KeyError) as error:
        raise UsageError(f"{path} is not a whole file of predictions: {error}") from error
