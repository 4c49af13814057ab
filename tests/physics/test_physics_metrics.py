"""The physics metrics, on events whose answers are known."""

import numpy as np
import pytest

from tf_examples.tasks.particle_flow.comparison import compare
from tf_examples.tasks.particle_flow.events.columns import Particle
from tf_examples.tasks.particle_flow.events.jets import JetDefinition, match_jets
from tf_examples.tasks.particle_flow.metrics import LOWER_IS_BETTER, physics_metrics

JETS = JetDefinition("ee_genkt", 0.7, 5.0)
CLASSES = ["none", "charged", "neutral", "photon"]


def particles(*rows):
    """Each row is a class, pt, eta and phi."""
    return np.array([[kind, 0, pt, eta, np.sin(phi), np.cos(phi), pt * np.cosh(eta)] for kind, pt, eta, phi in rows])


def scores(events):
    return physics_metrics(compare([{"X": np.ones((len(each["truth"]), 1)), **each} for each in events], JETS), CLASSES)


def test_matching_wraps_phi_and_has_a_reach():
    true = np.array([[20, 1, 0, 0], [10, 0, 3.13, 0]])
    found = np.array([[11, 0.05, -3.13, 0], [20, 1.11, 0, 0]])
    assert match_jets(true, found).tolist() == [[1, 0]]


def test_metrics_of_known_responses():
    truth = particles((1, 30, 0, 0), (3, 10, 0, 0.2), (2, 1, 1, 3))
    baseline = truth.copy()
    baseline[:, [Particle.pt, Particle.energy]] *= 0.9
    events = []
    for response in (0.8, 0.9, 1.0, 1.2, 1.3):
        model = particles((1, 30 * response, 0, 0), (2, 10 * response, 0, 0.2), (0, 9, 1, 3))
        events.append({"truth": truth, "baseline": baseline, "model": model})

    metrics = scores(events)
    expected = {
        "jet_iqr": 0.3,
        "jet_median": 1,
        "jet_matched": 1,
        "baseline_jet_iqr": 0,
        "baseline_jet_median": 0.9,
        "baseline_met_median": 0.9,
        "efficiency/charged": 1,
        "efficiency/photon": 0,
        "fake_rate/neutral": 1,
        "baseline_fake_rate/neutral": 0,
    }
    assert {key: metrics[key] for key in expected} == pytest.approx(expected, abs=1e-6)
    assert list(metrics)[:4] == ["jet_error", "baseline_jet_error", "jet_iqr", "baseline_jet_iqr"]
    assert (metrics["jet_error"], metrics["baseline_jet_error"]) == pytest.approx((0.16, 0.1), abs=1e-6)
    assert all(name in LOWER_IS_BETTER or name.split("/")[0] in LOWER_IS_BETTER for name in metrics)


def test_the_best_checkpoint_is_not_won_by_matching_one_jet():
    truth = particles((1, 50, 0, 0))

    def metrics_of(models):
        events = [{"truth": truth, "baseline": truth, "model": model} for model in models]
        return scores(events)

    one_found = metrics_of([truth] + [particles((0, 50, 0, 0))] * 9)
    all_found = metrics_of([particles((1, pt, 0, 0)) for pt in np.linspace(45, 55, 10)])
    first = next(iter(all_found))
    assert one_found["jet_iqr"] < all_found["jet_iqr"]
    assert LOWER_IS_BETTER[first] and all_found[first] < one_found[first] == pytest.approx(0.9)
