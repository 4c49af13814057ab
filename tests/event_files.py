"""Small event files in particleflow's published layout."""

import json
from pathlib import Path

import numpy as np

from tf_examples.tasks.particle_flow.events.records import write_events
from tf_examples.tasks.particle_flow.events.source import Expected, SyntheticEvents


def event(length, seed=0):
    source = SyntheticEvents(1, length, Expected("clic", 17, 3, 6), seed)
    source.lengths = [length]
    (made,) = source.read([0])
    order = np.argsort(made["X"][:, 0], kind="stable")
    made["X"][made["X"][:, 0] == 1, 16] = 0
    return {"X": made["X"][order], "ygen": made["truth"][order], "ycand": made["baseline"][order]}


def published(folder, events, name="set"):
    """With the same events in both splits. Returns the training shard."""
    folder = Path(folder)
    folder.mkdir(parents=True)
    for split in ("test", "train"):
        write_events(shard := folder / f"{name}-{split}.array_record-00000-of-00001", events)
    splits = [{"name": split, "shardLengths": [str(len(events))]} for split in ("train", "test")]
    info = {"name": name, "version": folder.name, "fileFormat": "array_record", "splits": splits}
    features = {
        key: {"tensor": {"shape": {"dimensions": ["-1", str(rows.shape[1])]}}} for key, rows in events[0].items()
    }
    (folder / "dataset_info.json").write_text(json.dumps(info))
    (folder / "features.json").write_text(json.dumps({"featuresDict": {"features": features}}))
    return shard
