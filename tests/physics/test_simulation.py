"""The fast simulation."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from event_files import CLIC

import tf_examples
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


def test_version_3_has_the_same_collisions_and_the_generators_truth():
    old, new = (list(itertools.islice(tf_examples.simulated_events("ttbar", 0, version), 8)) for version in (1, 3))
    for before, event in zip(old, new, strict=True):
        np.testing.assert_array_equal(event["X"], before["X"])
        np.testing.assert_array_equal(event["ytarget"][:, :7], before["ygen"][:, :7])
        assert event["ytarget"][:, 12].max() + 1 == len(event["targetjets"])
        # The generator also has what the detector missed.
        assert 0.8 * event["targetjets"][:, 3].sum() < event["genjets"][:, 3].sum() < 380.1
    assert sum(len(event["targetjets"]) for event in new) > sum(event["ygen"][:, 7].max() for event in old)
    with pytest.raises(tf_examples.UsageError, match="version 1 or 3, not 2"):
        next(tf_examples.simulated_events("ttbar", 0, 2))


@pytest.mark.exhaustive
def test_version_3_opens_in_tensorflow_datasets():
    dispatch(["mlpf", "simulate", "--data_dir=data", "--ntrain=40", "--ntest=3", "--version=3"])
    events = stored("data").read(np.arange(40))
    theirs = tfds.import_tfds().builder_from_directory("data/clic_fastsim_ttbar_pf/1/3.2.0").as_data_source("train")[7]
    for key in ("X", "genjets", "targetjets", "genmet"):
        np.testing.assert_array_equal(theirs[key], events[7][key])
    metrics = physics_metrics(compare(events, published_jets("CLIC", 3)), CLIC.classes)
    assert 0 < metrics["target_gen_jet_iqr"] < 0.02 < metrics["baseline_gen_jet_iqr"]
    assert metrics["met_ratio_gen_to_target/med"] == pytest.approx(1, abs=0.02)
