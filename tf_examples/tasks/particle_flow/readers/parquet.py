"""Reads the parquet files that particleflow's CLIC data sets are made from.

Such a file has one row, which holds a list of events in each column, so it has no random access. It is therefore copied
into the cache as records. The files have no splits, and those of one folder are one data set.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tf_examples.data.cache import cached_folder, stamp
from tf_examples.data.readers import Reader
from tf_examples.data.source import Arrays
from tf_examples.data.splits import is_clutter
from tf_examples.errors import UsageError, import_extra
from tf_examples.tasks.particle_flow.events.columns import CLASS_CODES, CLIC_WIDTH, Cluster, Jet, Particle, Track
from tf_examples.tasks.particle_flow.events.records import Shard, write_events
from tf_examples.tasks.particle_flow.readers.find import DataSet, add_splits

# Each array of an event is stored in two columns, as in `X_track` and `X_cluster`.
_ELEMENT_KINDS = ("track", "cluster")
_ELEMENT_WIDTHS = {"X_track": len(Track), "X_cluster": len(Cluster)}
# The columns of the generator's truth in version 3, under the keys that the published data sets give them.
_GENERATOR_COLUMNS = {"genjets": "genjet", "targetjets": "targetjet", "genmet": "genmet"}


def _files(path: Path) -> list[Path]:
    # A file that is named outright is tried whatever it is called, so that the error says what is wrong with it.
    if path.is_file():
        return [path]
    return sorted(file for file in path.rglob("*.parquet") if not is_clutter(file.name))


def _recognizes(path: Path) -> bool:
    return bool(_files(path))


def _read(path: Path, cache_dir: Path) -> dict[str, DataSet]:
    data_sets: dict[str, DataSet] = {}
    for file in _files(path):
        add_splits(data_sets, f"parquet files in {file.parent}", {"train": [_cached_copy(file, cache_dir)]})
    return data_sets


def _cached_copy(file: Path, cache_dir: Path) -> Shard:
    def convert(folder: Path) -> None:
        events = _read_events(file)
        write_events(folder / "events", events)
        particle_width = events[0]["ycand"].shape[1] if events else len(Particle)
        (folder / "width").write_text(str(particle_width))

    folder = cached_folder(cache_dir, f"events-2-{stamp([file])}", convert)
    return Shard(folder / "events", file, CLIC_WIDTH, int((folder / "width").read_text()), file.resolve().parent.name)


def _read_events(file: Path) -> list[Arrays]:
    arrow = import_extra("pyarrow", "mlpf")
    try:
        return list(_events_in(file))
    except UsageError:
        raise
    except (arrow.ArrowException, OSError, ValueError, TypeError, LookupError) as error:
        raise UsageError(f"{file} is not a parquet file of events, elements and features: {error}") from error


def _events_in(file: Path) -> Iterator[Arrays]:
    parquet = import_extra("pyarrow.parquet", "mlpf")
    present = parquet.read_schema(file).names
    truth_key = "ytarget" if "ytarget_track" in present else "ygen"
    keys = ("X", truth_key, "ycand")
    wanted = [f"{key}_{kind}" for key, kind in itertools.product(keys, _ELEMENT_KINDS)]
    if not set(wanted) <= set(present):
        raise UsageError(f"{file} has the columns {', '.join(present)}; expected {', '.join(wanted)}")

    generator = _GENERATOR_COLUMNS if set(_GENERATOR_COLUMNS.values()) <= set(present) else {}
    table = parquet.read_table(file, columns=[*wanted, *generator.values()]).to_pydict()
    columns = {name: list(itertools.chain.from_iterable(rows)) for name, rows in table.items()}
    for number in range(len(columns["X_track"])):
        parts = {name: np.array(columns[name][number], np.float32) for name in wanted if columns[name][number]}
        if not parts:
            continue
        _pad_elements(parts, file)
        event = {key: _join_kinds(parts, key) for key in keys}
        for key in (truth_key, "ycand"):
            event[key][:, Particle.PDG] = _classes(event[key][:, Particle.PDG], f"{file}: event {number}")
        for key, name in generator.items():
            values = np.array(columns[name][number], np.float32)
            event[key] = values.reshape(()) if key == "genmet" else values.reshape(len(values), len(Jet))
        yield event


def _pad_elements(parts: Arrays, file: Path) -> None:
    """Give tracks and clusters the same width."""
    for name, expected_width in _ELEMENT_WIDTHS.items():
        if name in parts:
            width = parts[name].shape[1]
            if width not in (expected_width, CLIC_WIDTH):
                raise UsageError(f"{file}: {name} is {width} wide; expected {expected_width}")
            parts[name] = np.pad(parts[name], [(0, 0), (0, CLIC_WIDTH - width)])


def _join_kinds(parts: Arrays, key: str) -> np.ndarray:
    names = [f"{key}_{kind}" for kind in _ELEMENT_KINDS]
    return np.concatenate([parts[name] for name in names if name in parts])


def _classes(signed_codes: np.ndarray, where: str) -> np.ndarray:
    """Convert the Particle Data Group's codes to class numbers. An antiparticle's code is negative."""
    codes = np.abs(signed_codes)
    unknown = set(codes.tolist()) - set(CLASS_CODES)
    if unknown:
        raise UsageError(f"{where} has the class {min(unknown):g}; expected {CLASS_CODES}")
    return (codes[:, None] == CLASS_CODES).argmax(axis=1)


READER = Reader(_recognizes, _read)
