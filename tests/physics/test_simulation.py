"""The fast simulation."""

from pathlib import Path

import numpy as np
import pytest
from event_files import CLIC

from tf_examples.cli.main import dispatch
from tf_examples.data import tfds
from tf_examples.tasks.particle_flow.comparison import compare
from tf_examples.tasks.particle_flow.events.columns import CHARGED_HADRON, NEUTRAL_HADRON, PHOTON, Particle
from tf_examples.tasks.particle_flow.events.jets import published_jets
from tf_examples.tasks.particle_flow.events.stored import StoredEvents
from tf_examples.tasks.particle_flow.metrics import physics_metrics
from tf_examples.tasks.particle_flow.readers.find import find_data_sets
from tf_examples.tasks.particle_flow.simulation.collisions import Collision
from tf_examples.tasks.particle_flow.simulation.truth import true_particles


def stored(path, split="train", limit=None):
    (data_set,) = find_data_sets([Path(path)], Path("cache"))
    return StoredEvents([data_set[split]], limit, CLIC, Path("cache"))


def test_every_particle_that_merges_into_a_cluster_counts():
    energies = np.array([9.0, 5, 2, 1])
    collision = Collision(
        vectors=energies[:, None] * [1, 0, 0, 1],
        classes=np.array([CHARGED_HADRON, PHOTON, PHOTON, NEUTRAL_HADRON]),
        charges=np.array([1, 0, 0, 0]),
    )
    targets = true_particles(collision, track_owners=np.array([0]), deposits=energies[:, None])
    assert targets[:, [Particle.PDG, Particle.energy]].tolist() == [[CHARGED_HADRON, 9], [PHOTON, 8]]


@pytest.mark.slow
def test_the_simulation_is_calibrated_repeats_and_opens_in_tensorflow_datasets():
    for folder, count in (("data", 300), ("again", 3)):
        dispatch(["mlpf", "simulate", f"--data_dir={folder}", f"--ntrain={count}", "--ntest=3"])
    source = stored("data")
    assert 125 < source.lengths.mean() < 155
    assert 30 < source.lengths.std() < 50
    assert stored("again").fingerprint == stored("data", limit=3).fingerprint != stored("data", "test").fingerprint

    events = source.read(np.arange(300))
    metrics = physics_metrics(compare(events, published_jets("CLIC", 1)), CLIC.classes)
    assert 0.05 < metrics["baseline_jet_iqr"] < 0.08
    assert abs(metrics["baseline_jet_median"] - 1) < 0.02

    builder = tfds.import_tfds().builder_from_directory("data/clic_fastsim_ttbar_pf/1.5.0")
    np.testing.assert_array_equal(builder.as_data_source("train")[7]["X"], events[7]["X"])
