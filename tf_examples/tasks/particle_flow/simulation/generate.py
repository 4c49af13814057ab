"""Makes simulated events. Each shard is made by a process of its own, which does not import TensorFlow:

python -m tf_examples.tasks.particle_flow.simulation.generate PROCESS SEED COUNT FILE
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from tf_examples.data.source import Arrays
from tf_examples.tasks.particle_flow.events.columns import Particle, exists, four_vectors
from tf_examples.tasks.particle_flow.events.jets import jet_numbers
from tf_examples.tasks.particle_flow.simulation.clusters import merge_showers
from tf_examples.tasks.particle_flow.simulation.collisions import collisions
from tf_examples.tasks.particle_flow.simulation.rule_based import reconstruct
from tf_examples.tasks.particle_flow.simulation.showers import make_showers
from tf_examples.tasks.particle_flow.simulation.tracker import measure_tracks
from tf_examples.tasks.particle_flow.simulation.truth import true_particles

JET_ALGORITHM = "ee_genkt"
LEAST_JET_PT = 5.0


def simulated_events(process: str, seed: int) -> Iterator[Arrays]:
    """Yield simulated collider events for particle flow, without end. It needs the extras `simulate` and `jets`.

    Args:
        process: What collides: `ttbar`, `qq`, `ww_fullhad` or `zh_tautau`.
        seed: Fixes the events.

    Returns:
        Events, each a dictionary with the keys of the published data. `X` holds the tracks and clusters,
        [elements, 17], whose first columns are the type (1 or 2), pt, eta, sin phi, cos phi and energy. `ygen` holds
        each element's true particle, and `ycand` the one that rules find. Both are [elements, 8]: the class (0 for no
        particle), charge, pt, eta, sin phi, cos phi, energy and jet number.

    Example:
        >>> events = list(itertools.islice(tf_examples.simulated_events("ttbar", seed=0), 100))
    """
    random = np.random.default_rng(seed)
    for collision in collisions(process, seed):
        tracks = measure_tracks(collision, random)
        clusters = merge_showers(make_showers(collision, random), len(collision.classes))
        # As in the published data, an event needs both tracks and clusters.
        if len(tracks.rows) == 0 or len(clusters.rows) == 0:
            continue
        elements = np.concatenate([tracks.rows, clusters.rows])
        truth = true_particles(collision, tracks.owners, clusters.deposits)
        is_particle = exists(truth)
        truth[is_particle, Particle.jet_idx] = jet_numbers(
            four_vectors(truth[is_particle]), JET_ALGORITHM, LEAST_JET_PT
        )
        yield {"X": elements, "ygen": truth, "ycand": reconstruct(elements)}


def save_events(path: Path, events: list[Arrays]) -> None:
    """Write events, one after another, into a safetensors file for the parent process."""
    arrays = {key: np.concatenate([event[key] for event in events], dtype=np.float32) for key in events[0]}
    arrays["lengths"] = np.array([len(event["X"]) for event in events])
    save_file(arrays, path)


def load_events(path: Path) -> list[Arrays]:
    """Read what `save_events` wrote."""
    arrays = load_file(path)
    events = []
    start = 0
    for length in arrays.pop("lengths").tolist():
        events.append({key: rows[start : start + length] for key, rows in arrays.items()})
        start += length
    return events


def main() -> None:
    """Make one shard's events, as the command line says."""
    process, seed, count, path = sys.argv[1:]
    events = itertools.islice(simulated_events(process, int(seed)), int(count))
    save_events(Path(path), list(events))


if __name__ == "__main__":
    main()
