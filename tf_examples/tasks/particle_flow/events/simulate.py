"""Writes simulated events as a TensorFlow Datasets folder, in the layout of the published version 1.5.0."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from tf_examples.console import progress_bar, say
from tf_examples.data.order import mix
from tf_examples.errors import RunError, UsageError, import_extra, suggest
from tf_examples.tasks.particle_flow.events.columns import C, T, Y
from tf_examples.tasks.particle_flow.events.generate import PROCESSES
from tf_examples.tasks.particle_flow.events.records import write_events

VERSION = "1.5.0"
# Fixed, so that the events do not depend on the number of workers.
_SHARD_EVENTS = 1000


def dataset_name(process: str) -> str:
    return f"clic_fastsim_{process}_pf"


def simulate(folder: Path, process: str, counts: dict[str, int], seed: int, workers: int) -> None:
    """`counts` has the number of events in `train` and in `test`."""
    if process not in PROCESSES:
        raise UsageError(f"no process is called {process}; {suggest(process, PROCESSES)}")
    import_extra("pythia8mc", "simulate"), import_extra("fastjet", "jets")
    name = dataset_name(process)
    sizes = {split: np.diff([*range(0, count, _SHARD_EVENTS), count]).tolist() for split, count in counts.items()}

    def write(split: str, number: int) -> int:
        path = folder / f"{name}-{split}.array_record-{number:05d}-of-{len(sizes[split]):05d}"
        scratch, own_seed = path.with_name(path.name + ".part"), mix(seed, split == "test", number)[0] >> np.uint64(1)
        arguments = map(str, (process, own_seed, sizes[split][number], scratch))
        done = subprocess.run(
            [sys.executable, "-m", f"{__package__}.generate", *arguments],
            env={**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise RunError(f"the simulation failed: {''.join(done.stderr.strip().splitlines()[-1:])}")
        arrays = load_file(scratch)
        scratch.unlink()
        ends = np.cumsum(arrays.pop("lengths")).tolist()
        spans = zip([0, *ends[:-1]], ends, strict=True)
        write_events(path, ({key: rows[start:end] for key, rows in arrays.items()} for start, end in spans))
        return len(ends)

    say(f"simulating {sum(counts.values()):,} {process} events")
    shards = [(split, number) for split in sizes for number in range(len(sizes[split]))]
    with ThreadPoolExecutor(workers) as pool, progress_bar(sum(counts.values()), "simulating", "event") as bar:
        for count in pool.map(lambda shard: write(*shard), shards):
            bar.update(count)

    template = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
    splits = [
        {"name": split, "filepathTemplate": template, "shardLengths": [*map(str, each)]}
        for split, each in sizes.items()
    ]
    package = "tensorflow_datasets.core.features"
    tensors = {
        key: {
            "pythonClassName": f"{package}.tensor_feature.Tensor",
            "tensor": {"dtype": "float32", "encoding": "none", "shape": {"dimensions": ["-1", str(len(columns))]}},
        }
        for key, columns in (("X", C), ("ygen", Y), ("ycand", Y))
    }
    names = {"x_features_track": T, "x_features_cluster": C, "y_features": Y}
    description = f"Pythia 8 {process} events at 380 GeV, through the fast simulation of tf-examples, with seed {seed}."
    for file, content in {
        "features": {"featuresDict": {"features": tensors}, "pythonClassName": f"{package}.features_dict.FeaturesDict"},
        "metadata": {
            key: [f"position.{c.name}" if len(c.name) == 1 and c.name != "p" else c.name for c in columns]
            for key, columns in names.items()
        },
        "dataset_info": {
            "name": name,
            "version": VERSION,
            "description": description,
            "fileFormat": "array_record",
            "splits": splits,
        },
    }.items():
        (folder / f"{file}.json").write_text(json.dumps(content, indent=2))
