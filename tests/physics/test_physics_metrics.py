"""The physics metrics, on events whose answers are known."""

import numpy as np
import pytest

from tf_examples.tasks.particle_flow.events.columns import Particle, four_vectors
from tf_examples.tasks.particle_flow.metrics import LOWER_IS_BETTER, compare, match_jets, physics_metrics


def particles(*rows):
    """Each row is a class, pt, eta and phi."""
    return np.array([[kind, 0, pt, eta, np.sin(phi), np.cos(phi), pt * np.cosh(eta)] for kind, pt, eta, phi in rows])


def test_matching_wraps_phi_and_has_a_reach():
    true = particles((1, 10, 0, 3.13), (1, 20, 1, 0))
    found = particles((1, 11, 0.05, -3.13), (1, 20, 1.11, 0))
    pairs = match_jets(four_vectors(true), four_vectors(found))
    np.testing.assert_allclose([pairs.true, pairs.reconstructed], [[10], [11]])


def test_metrics_of_known_responses():
    truth = particles((1, 30, 0, 0), (3, 10, 0, 0.2), (2, 1, 1, 3))
    baseline = truth.copy()
    baseline[:, [Particle.pt, Particle.energy]] *= 0.9
    events = []
    for response in (0.8, 0.9, 1.0, 1.2, 1.3):
        model = particles((1, 30 * response, 0, 0), (2, 10 * response, 0, 0.2), (0, 9, 1, 3))
        events.append({"truth": truth, "baseline": baseline, "model": model})

    metrics = physics_metrics(compare(events, "ee_genkt", 5.0), ["none", "charged", "neutral", "photon"])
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
    assert {name.split("/")[0] for name in metrics} == set(LOWER_IS_BETTER)


def test_the_best_checkpoint_is_not_won_by_matching_one_jet():
    truth = particles((1, 50, 0, 0))

    def metrics_of(models):
        events = [{"truth": truth, "baseline": truth, "model": model} for model in models]
        return physics_metrics(compare(events, "ee_genkt", 5.0), ["none"])

    one_found = metrics_of([truth] + [particles((0, 50, 0, 0))] * 9)
    all_found = metrics_of([particles((1, pt, 0, 0)) for pt in np.linspace(45, 55, 10)])
    first = next(iter(all_found))
    assert one_found["jet_iqr"] < all_found["jet_iqr"]
    assert LOWER_IS_BETTER[first] and all_found[first] < one_found[first] == pytest.approx(0.9)
