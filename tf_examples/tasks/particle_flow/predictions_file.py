"""Predictions as a parquet file with a row for each event, which particleflow's scripts of v1.6 and of today both read.

The two differ in what they call `gen`. Version 1.6 means the target, and today's means the generator's truth. So the
target particles are written as both `gen` and `target`. The `gen` jets and `genmet` are the generator's where the data
has those, and otherwise the target's.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tf_examples.data.source import Arrays
from tf_examples.errors import UsageError, import_extra
from tf_examples.files import written_aside
from tf_examples.tasks.particle_flow.comparison import summed_vectors
from tf_examples.tasks.particle_flow.events.columns import PARTICLE_WITHOUT_JET, Particle, jet_rows, jet_vectors
from tf_examples.tasks.particle_flow.events.jets import match_jets

PREDICTIONS_FILE = "predictions.parquet"

# particleflow's names, with the key of an event that each stands for. No model here tells pileup apart.
_PARTICLES = {"gen": "truth", "target": "truth", "cand": "baseline", "pred": "model"}
_JETS = {"gen": "gen", "target": "truth", "cand": "baseline", "pred": "model", "pred_nopu": "model"}
_MATCHES = (
    ("gen", "pred"),
    ("gen", "pred_nopu"),
    ("gen", "cand"),
    ("gen", "target"),
    ("target", "pred"),
    ("target", "cand"),
)
_PARTICLE_FIELDS = ("cls_id", "charge", "pt", "eta", "sin_phi", "cos_phi", "energy")
_JET_FIELDS = ("px", "py", "pz", "E")
_NOTES_KEY = b"tf_examples"
_ROWS_READ_AT_ONCE = 256


def prediction_row(event: Arrays) -> dict[str, Any]:
    """Return the `inputs` and the predicted `particles` of an event's row, as JSON values.

    Args:
        event: It has `X`, `model` and `probabilities`, without padding.
    """
    fields = _particle_fields(event, "model")
    return {
        "inputs": event["X"].tolist(),
        "particles": {"pred": {name: rows.tolist() for name, rows in fields.items()}},
    }


def predicted_arrays(fields: dict[str, Any]) -> Arrays:
    """Return the `model` and the `probabilities` of a row's `particles["pred"]`. Older files lack the second."""
    arrays = {"model": _particle_rows(fields)}
    if "cls" in fields:
        arrays["probabilities"] = np.array(fields["cls"], np.float32)
    return arrays


def write_predictions(batches: Iterable[tuple[list[Arrays], list[Arrays]]], path: Path, notes: dict[str, Any]) -> int:
    """Write a file of predictions, and return its number of events.

    Args:
        batches: One or more, each of events and their `event_jets`. An event has what `Events.read` gives, and `model`
            and `probabilities`. If the lists of jets are empty, the file has no jets.
        path: The file.
        notes: JSON values that say what the events are. `read_notes` returns them.
    """
    arrow = import_extra("pyarrow", "mlpf")
    parquet = import_extra("pyarrow.parquet", "mlpf")
    count = 0
    remaining = iter(batches)
    batch = next(remaining, None)
    assert batch is not None, "there is nothing to predict without events"
    notes = {**notes, "has_generator_truth": "genjets" in batch[0][0]}
    schema = _table(arrow, *batch).schema.with_metadata({_NOTES_KEY: json.dumps(notes)})
    # Floats seldom repeat, so dictionaries would only make the file larger.
    options = {"compression": "zstd", "use_dictionary": False}
    with written_aside(path) as scratch, parquet.ParquetWriter(scratch, schema, **options) as writer:
        while batch is not None:
            table = _table(arrow, *batch)
            writer.write_table(table)
            count += len(table)
            batch = next(remaining, None)
    return count


def read_notes(path: Path) -> dict[str, Any]:
    """Return the notes of `write_predictions`. The files of earlier releases have none."""
    arrow = import_extra("pyarrow", "mlpf")
    parquet = import_extra("pyarrow.parquet", "mlpf")
    try:
        metadata = parquet.read_schema(path).metadata or {}
        return dict(json.loads(metadata.get(_NOTES_KEY, "{}")))
    except (arrow.ArrowException, OSError, ValueError, TypeError) as error:
        raise UsageError(f"{path} is not a whole file of predictions: {error}") from error


def read_predictions(path: Path) -> Iterator[Arrays]:
    """Yield each event as it was given to `write_predictions`, but without `targetjets`."""
    arrow = import_extra("pyarrow", "mlpf")
    parquet = import_extra("pyarrow.parquet", "mlpf")
    has_generator_truth = read_notes(path).get("has_generator_truth", False)
    columns = ["inputs", "particles.gen", "particles.cand", "particles.pred", "jets.gen", "genmet"]
    try:
        for batch in parquet.ParquetFile(path).iter_batches(_ROWS_READ_AT_ONCE, columns=columns):
            for row in _split_rows(arrow, batch.to_struct_array()):
                yield _event_of(row, has_generator_truth)
    except (arrow.ArrowException, OSError, KeyError, ValueError) as error:
        raise UsageError(f"{path} is not a whole file of predictions: {error!r}") from error


def _particle_fields(event: Arrays, key: str) -> Arrays:
    particles = event[key][:, PARTICLE_WITHOUT_JET].astype(np.float32)
    fields = dict(zip(_PARTICLE_FIELDS, particles.T, strict=True))
    fields["phi"] = np.arctan2(fields["sin_phi"], fields["cos_phi"])
    # A prediction's is two logits, which upstream's network also leaves at 0.
    fields["ispu"] = np.zeros((len(particles), 2) if key == "model" else len(particles), np.float32)
    if key == "truth" and "pileup" in event:
        fields["ispu"] = event["pileup"].astype(np.float32)
    probabilities = event["probabilities"].astype(np.float32)
    one_hot = np.eye(probabilities.shape[1], dtype=np.float32)
    fields["cls"] = probabilities if key == "model" else one_hot[particles[:, Particle.PDG].astype(np.int64)]
    return fields


def _table(arrow: Any, events: Sequence[Arrays], jets: Sequence[Arrays]) -> Any:
    particles = {}
    for name, key in _PARTICLES.items():
        particles[name] = _record_of_lists(arrow, [_particle_fields(event, key) for event in events])
    columns = {
        "inputs": _lists(arrow, [event["X"].astype(np.float32) for event in events]),
        "particles": _record(arrow, particles),
        "genmet": arrow.array([_true_missing_pt(event) for event in events], arrow.float32()),
    }
    if jets:
        named = [{name: found.get(key, found["truth"]) for name, key in _JETS.items()} for found in jets]
        columns["jets"] = _record(arrow, {name: _jet_lists(arrow, [each[name] for each in named]) for name in _JETS})
        matches = {}
        for reference, method in _MATCHES:
            found = [match_jets(each[reference], each[method]) for each in named]
            rows = [{reference: pairs[:, 0], method: pairs[:, 1]} for pairs in found]
            matches[f"{reference}_to_{method}"] = _record_of_lists(arrow, rows)
        columns["matched_jets"] = _record(arrow, matches)
    return arrow.Table.from_struct_array(_record(arrow, columns))


def _true_missing_pt(event: Arrays) -> float:
    if "genmet" in event:
        return float(event["genmet"])
    ((px, py, _, _),) = summed_vectors(event["truth"], np.zeros(len(event["truth"]), np.int64), 1)
    return float(np.hypot(px, py))


def _jet_lists(arrow: Any, jets: Sequence[np.ndarray]) -> Any:
    """Jets are lists of records, which is what the `vector` package takes."""
    components = jet_vectors(np.concatenate(jets)).T
    records = _record(arrow, {name: arrow.array(values) for name, values in zip(_JET_FIELDS, components, strict=True)})
    return _cut(arrow, records, [len(rows) for rows in jets])


def _record_of_lists(arrow: Any, rows: Sequence[Arrays]) -> Any:
    return _record(arrow, {name: _lists(arrow, [row[name] for row in rows]) for name in rows[0]})


def _lists(arrow: Any, arrays: Sequence[np.ndarray]) -> Any:
    joined = np.concatenate(arrays)
    values = arrow.array(joined.ravel())
    if joined.ndim == 2:
        values = _cut(arrow, values, [joined.shape[1]] * len(joined))
    return _cut(arrow, values, [len(array) for array in arrays])


# Nothing is nullable, or Awkward would give upstream's scripts optional types and masked arrays.
def _cut(arrow: Any, values: Any, lengths: Sequence[int]) -> Any:
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)
    kind = arrow.large_list(arrow.field("element", values.type, nullable=False))
    return arrow.LargeListArray.from_arrays(offsets, values, kind)


def _record(arrow: Any, columns: dict[str, Any]) -> Any:
    fields = [arrow.field(name, column.type, nullable=False) for name, column in columns.items()]
    return arrow.StructArray.from_arrays(list(columns.values()), fields=fields)


def _split_rows(arrow: Any, column: Any) -> Any:
    """Return each row of a column as arrays, or nested dictionaries of them. It is far quicker than `to_pylist`."""
    if arrow.types.is_struct(column.type):
        parts = [_split_rows(arrow, part) for part in column.flatten()]
        names = [field.name for field in column.type]
        return [dict(zip(names, row, strict=True)) for row in zip(*parts, strict=True)]
    if not arrow.types.is_nested(column.type):
        return column.to_numpy(zero_copy_only=False)
    values = column.flatten()
    if arrow.types.is_struct(values.type):
        flat = np.stack([part.to_numpy() for part in values.flatten()], axis=1)
    elif arrow.types.is_nested(values.type):
        flat = values.flatten().to_numpy().reshape(len(values), -1)
    else:
        flat = values.to_numpy(zero_copy_only=False)
    return np.split(flat, np.cumsum(column.value_lengths().to_numpy())[:-1])


def _event_of(row: dict[str, Any], has_generator_truth: bool) -> Arrays:
    particles = row["particles"]
    event = {
        "X": row["inputs"],
        "truth": _particle_rows(particles["gen"]),
        "baseline": _particle_rows(particles["cand"]),
        **predicted_arrays(particles["pred"]),
    }
    if "ispu" in particles["gen"]:
        event["pileup"] = particles["gen"]["ispu"]
    if has_generator_truth and "jets" in row:
        event["genjets"] = jet_rows(row["jets"]["gen"])
        event["genmet"] = np.array(row["genmet"])
    return event


def _particle_rows(fields: dict[str, Any]) -> np.ndarray:
    return np.array([fields[name] for name in _PARTICLE_FIELDS], np.float32).T
