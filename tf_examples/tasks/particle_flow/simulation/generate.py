"""Makes simulated events. Each shard is made by a process of its own, which does not import TensorFlow:

python -m tf_examples.tasks.particle_flow.simulation.generate PROCESS SEED VERSION COUNT FILE
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from tf_examples.data.source import Arrays
from tf_examples.errors import UsageError
from tf_examples.tasks.particle_flow.events.columns import (
    PARTICLE_WITHOUT_JET,
    V3_PARTICLE_WIDTH,
    Particle,
    ParticleV3,
    exists,
    four_vectors,
)
from tf_examples.tasks.particle_flow.events.jets import find_jets, jet_numbers, jets_of_particles, published_jets
from tf_examples.tasks.particle_flow.simulation.clusters import merge_showers
from tf_examples.tasks.particle_flow.simulation.collisions import collisions
from tf_examples.tasks.particle_flow.simulation.rule_based import reconstruct
from tf_examples.tasks.particle_flow.simulation.showers import make_showers
from tf_examples.tasks.particle_flow.simulation.tracker import measure_tracks
from tf_examples.tasks.particle_flow.simulation.truth import true_particles

# The published version that each layout copies.
VERSIONS = {1: "1.5.0", 3: "3.2.0"}


def simulated_events(process: str, seed: int, version: int = 1) -> Iterator[Arrays]:
    """Yield simulated collider events for particle flow, without end. It needs the extras `simulate` and `jets`.

    Args:
        process: What collides: `ttbar`, `qq`, `ww_fullhad` or `zh_tautau`.
        seed: Fixes the events.
        version: The layout of the published data to follow, 1 or 3. The collisions are the same in both.

    Returns:
        Events, each a dictionary with the keys of the published data. `X` holds the tracks and clusters,
        [elements, 17], whose first columns are the type (1 or 2), pt, eta, sin phi, cos phi and energy. `ygen` holds
        each element's true particle, and `ycand` the one that rules find. Both are [elements, 8]: the class (0 for no
        particle), charge, pt, eta, sin phi, cos phi, energy and jet number.
        Version 3 has `ytarget` in place of `ygen`, and 14 columns, of which the first seven are the same. It also has
        the generator's truth, from all stable particles but neutrinos: `genmet`, and `genjets` as [jets, 4] of pt,
        eta, phi and energy. `targetjets` are the jets of `ytarget`.

    Example:
        >>> events = list(itertools.islice(tf_examples.simulated_events("ttbar", seed=0), 100))
    """
    check_version(version)
    jets = published_jets("CLIC", version)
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
        truth[is_particle, Particle.jet_idx] = jet_numbers(four_vectors(truth[is_particle]), jets)
        baseline = reconstruct(elements)
        if version == 1:
            yield {"X": elements, "ygen": truth, "ycand": baseline}
            continue
        px, py, _, _ = collision.vectors.sum(axis=0)
        yield {
            "X": elements,
            "ytarget": _widened(truth),
            "ycand": _widened(baseline),
            "genmet": np.array(np.hypot(px, py)),
            "genjets": find_jets(collision.vectors, jets),
            "targetjets": jets_of_particles(truth, jets),
        }


def check_version(version: int) -> None:
    """Refuse a layout that is not one of `VERSIONS`."""
    if version not in VERSIONS:
        raise UsageError(f"the simulation writes version 1 or 3, not {version}")


def _widened(particles: np.ndarray) -> np.ndarray:
    """Convert rows of `Particle` to those of version 3. There is no pileup, and what only Geant4 knows stays 0."""
    is_particle = exists(particles)
    rows = np.zeros((len(particles), V3_PARTICLE_WIDTH))
    rows[:, PARTICLE_WITHOUT_JET] = particles[:, PARTICLE_WITHOUT_JET]
    rows[:, ParticleV3.generatorStatus] = is_particle
    rows[:, ParticleV3.jet_idx] = particles[:, Particle.jet_idx] - 1
    rows[:, ParticleV3.particle_number] = np.cumsum(is_particle) * is_particle
    return rows


def save_events(path: Path, events: list[Arrays]) -> None:
    """Write events into a safetensors file for the parent process."""
    arrays: Arrays = {}
    for number, event in enumerate(events):
        arrays |= {f"{number}/{key}": np.array(rows, np.float32, order="C") for key, rows in event.items()}
    save_file(arrays, path)


def load_events(path: Path) -> list[Arrays]:
    """Read what `save_events` wrote."""
    events: dict[int, Arrays] = {}
    for name, rows in load_file(path).items():
        number, _, key = name.partition("/")
        events.setdefault(int(number), {})[key] = rows
    return [events[number] for number in sorted(events)]


def main() -> None:
    """Make one shard's events, as the command line says."""
    process, seed, version, count, path = sys.argv[1:]
    events = itertools.islice(simulated_events(process, int(seed), int(version)), int(count))
    save_events(Path(path), list(events))


if __name__ == "__main__":
    main()
