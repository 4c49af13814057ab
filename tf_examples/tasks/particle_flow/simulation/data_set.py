"""Writes simulated events as a TensorFlow Datasets folder, in the layout of the published version 1.5.0 or 3.2.0."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tf_examples.console import progress_bar, say
from tf_examples.data.order import mix
from tf_examples.data.tfds import INFO_FILE
from tf_examples.errors import RunError, import_extra
from tf_examples.tasks.particle_flow.events.columns import (
    CLIC_WIDTH,
    JET_KEYS,
    PARTICLE_WITHOUT_JET,
    V3_PARTICLE_WIDTH,
    Cluster,
    Jet,
    Particle,
    ParticleV3,
    Track,
)
from tf_examples.tasks.particle_flow.events.records import write_events
from tf_examples.tasks.particle_flow.readers.tfds_folders import FEATURES_FILE, shard_name
from tf_examples.tasks.particle_flow.simulation import generate
from tf_examples.tasks.particle_flow.simulation.collisions import check_process

# Version 3 keeps its events in numbered configs, and the simulation fills the first.
_CONFIG = "1"
# This is fixed, so that the events do not depend on the number of workers.
_EVENTS_PER_SHARD = 1000
_TFDS_FEATURES = "tensorflow_datasets.core.features"


@dataclass(frozen=True)
class _ShardJob:
    path: Path
    process: str
    seed: int
    version: int
    events: int


def dataset_name(process: str) -> str:
    """Return what the data set of a process is called."""
    return f"clic_fastsim_{process}_pf"


def dataset_path(process: str, version: int) -> Path:
    """Return where the data set of a process lies, below the folder of all data sets."""
    check_process(process)
    generate.check_version(version)
    return Path(dataset_name(process), _CONFIG if version == 3 else "", generate.VERSIONS[version])


def write_data_set(
    folder: Path, process: str, counts: Mapping[str, int], seed: int, workers: int, version: int = 1
) -> None:
    """Simulate events, and write them with the files that describe them.

    Args:
        folder: An empty folder.
        process: One of `PROCESSES`.
        counts: The number of events in `train` and in `test`.
        seed: Fixes the events.
        workers: The number of shards that are made at once.
        version: The layout, 1 or 3.
    """
    check_process(process)
    import_extra("pythia8mc", "simulate")
    import_extra("fastjet", "jets")

    shard_sizes = {split: _shard_sizes(count) for split, count in counts.items()}
    jobs = []
    for split, sizes in shard_sizes.items():
        for number, size in enumerate(sizes):
            path = folder / shard_name(dataset_name(process), split, number, len(sizes))
            shard_seed = mix(seed, split == "test", number).item() >> 1
            jobs.append(_ShardJob(path, process, shard_seed, version, size))

    total = sum(counts.values())
    say(f"simulating {total:,} {process} events")
    with ThreadPoolExecutor(workers) as pool, progress_bar(total, "simulating", "event") as bar:
        for written in pool.map(_write_shard, jobs):
            bar.update(written)

    descriptions = {
        FEATURES_FILE: _describe_features(version),
        "metadata.json": _describe_columns(version),
        INFO_FILE: _describe_data_set(process, seed, version, shard_sizes),
    }
    for name, description in descriptions.items():
        (folder / name).write_text(json.dumps(description, indent=2))


def _shard_sizes(events: int) -> list[int]:
    return [min(_EVENTS_PER_SHARD, events - start) for start in range(0, events, _EVENTS_PER_SHARD)]


def _write_shard(job: _ShardJob) -> int:
    """Make one shard in a process of its own, and return its number of events."""
    scratch = job.path.with_name(job.path.name + ".part")
    arguments = (job.process, job.seed, job.version, job.events, scratch)
    finished = subprocess.run(
        [sys.executable, "-m", generate.__name__, *map(str, arguments)],
        env={**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    if finished.returncode:
        _, _, last_line = finished.stderr.strip().rpartition("\n")
        raise RunError(f"the simulation failed: {last_line}")
    events = generate.load_events(scratch)
    scratch.unlink()
    write_events(job.path, events)
    return len(events)


def _describe_features(version: int) -> dict[str, Any]:
    tensors = {}
    widths = {"X": CLIC_WIDTH, "ygen": len(Particle), "ycand": len(Particle)}
    if version == 3:
        widths = {"X": CLIC_WIDTH, "ytarget": V3_PARTICLE_WIDTH, "ycand": V3_PARTICLE_WIDTH}
        widths |= dict.fromkeys(JET_KEYS, len(Jet))
        tensors["genmet"] = {
            "pythonClassName": f"{_TFDS_FEATURES}.scalar.Scalar",
            "tensor": {"dtype": "float32", "encoding": "none", "shape": {}},
        }
    for key, width in widths.items():
        tensors[key] = {
            "pythonClassName": f"{_TFDS_FEATURES}.tensor_feature.Tensor",
            "tensor": {"dtype": "float32", "encoding": "none", "shape": {"dimensions": ["-1", str(width)]}},
        }
    return {"featuresDict": {"features": tensors}, "pythonClassName": f"{_TFDS_FEATURES}.features_dict.FeaturesDict"}


def _describe_columns(version: int) -> dict[str, Any]:
    particle_columns = [column.name for column in Particle]
    if version == 3:
        particle_columns = particle_columns[PARTICLE_WITHOUT_JET] + [column.name for column in ParticleV3]
    published_names = {"x": "position.x", "y": "position.y", "z": "position.z"}
    return {
        "x_features_track": [column.name for column in Track],
        "x_features_cluster": [published_names.get(column.name, column.name) for column in Cluster],
        "y_features": particle_columns,
    }


def _describe_data_set(process: str, seed: int, version: int, shard_sizes: Mapping[str, list[int]]) -> dict[str, Any]:
    splits = []
    for split, sizes in shard_sizes.items():
        splits.append(
            {
                "name": split,
                "filepathTemplate": "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}",
                "shardLengths": [str(size) for size in sizes],
            }
        )
    description = f"Pythia 8 {process} events at 380 GeV, through the fast simulation of tf-examples, with seed {seed}."
    config = {"configName": _CONFIG} if version == 3 else {}
    return {
        "name": dataset_name(process),
        **config,
        "version": generate.VERSIONS[version],
        "description": description,
        "fileFormat": "array_record",
        "splits": splits,
    }
