"""Small event files in particleflow's published layouts."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tf_examples.models.physics.schemas import SCHEMAS
from tf_examples.tasks.particle_flow.events.columns import (
    CLASS_CODES,
    CLUSTER,
    PARTICLE_WITHOUT_JET,
    TRACK,
    Cluster,
    Element,
    Particle,
    Track,
)
from tf_examples.tasks.particle_flow.events.jets import jets_of_particles, published_jets
from tf_examples.tasks.particle_flow.events.records import write_events
from tf_examples.tasks.particle_flow.events.synthetic import SyntheticEvents

CLIC = SCHEMAS["clic"]


def event(length, seed=0):
    """A synthetic event under the published keys. As in the published data, tracks come first and are padded."""
    (made,) = SyntheticEvents(np.array([length]), CLIC, seed).read([0])
    types = made["X"][:, Element.elemtype]
    made["X"][types == TRACK, len(Track) :] = 0
    order = np.argsort(types, kind="stable")
    return {"X": made["X"][order], "ygen": made["truth"][order], "ycand": made["baseline"][order]}


def event_v3(length, seed=0, schema=CLIC):
    """A synthetic event in the layout of version 3. Its generator jets are the target's, with 25% more momentum."""
    (made,) = SyntheticEvents(np.array([length]), schema, seed).read([0])

    def widened(rows):
        later = np.ones((len(rows), 7))
        later[:, 0] = np.linspace(0, 1, len(rows))  # the pileup share
        later[:, 5] = rows[:, Particle.jet_idx] - 1
        return np.column_stack([rows[:, PARTICLE_WITHOUT_JET], later])

    jets = jets_of_particles(made["truth"], published_jets(schema.detector, 3))
    generator = {"genjets": jets * [1.25, 1, 1, 1.25], "targetjets": jets, "genmet": np.array(10.0 + seed)}
    return {"X": made["X"], "ytarget": widened(made["truth"]), "ycand": widened(made["baseline"]), **generator}


def published(folder, events, name="set"):
    """Write a TensorFlow Datasets folder with the same events in both splits, and return the training shard."""
    folder = Path(folder)
    folder.mkdir(parents=True)
    shards = {split: folder / f"{name}-{split}.array_record-00000-of-00001" for split in ("train", "test")}
    for shard in shards.values():
        write_events(shard, events)

    splits = [{"name": split, "shardLengths": [str(len(events))]} for split in shards]
    info = {"name": name, "version": folder.name, "fileFormat": "array_record", "splits": splits}
    (folder / "dataset_info.json").write_text(json.dumps(info))
    features = {}
    for key, rows in events[0].items():
        features[key] = {"tensor": {"shape": {"dimensions": ["-1", *map(str, rows.shape[1:])]}}}
    (folder / "features.json").write_text(json.dumps({"featuresDict": {"features": features}}))
    return shards["train"]


def parquet_file(path, events):
    """Write events as one row, with tracks and clusters apart and the classes as codes."""
    columns = {}
    for kind, element_type, width in (("track", TRACK, len(Track)), ("cluster", CLUSTER, len(Cluster))):
        for made in events:
            chosen = made["X"][:, Element.elemtype] == element_type
            columns.setdefault(f"X_{kind}", []).append(made["X"][chosen, :width].tolist())
            for key in ("ygen", "ycand"):
                particles = made[key][chosen, PARTICLE_WITHOUT_JET]
                particles[:, Particle.PDG] = np.take(CLASS_CODES, particles[:, Particle.PDG].astype(int))
                columns.setdefault(f"{key}_{kind}", []).append(particles.tolist())
    pq.write_table(pa.table({name: [all_events] for name, all_events in columns.items()}), path)
