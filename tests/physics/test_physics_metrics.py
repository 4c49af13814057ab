"""The physics metrics, on events whose answers are known."""

import awkward as ak
import fastjet
import numpy as np
import pytest
import scipy.stats
import vector
from event_files import CLIC

from tf_examples.tasks.particle_flow.comparison import compare
from tf_examples.tasks.particle_flow.events.columns import Particle
from tf_examples.tasks.particle_flow.events.jets import JetDefinition, match_jets
from tf_examples.tasks.particle_flow.events.synthetic import SyntheticEvents
from tf_examples.tasks.particle_flow.metrics import LOWER_IS_BETTER, physics_metrics
from tf_examples.tasks.particle_flow.statistics import Pairs, measure_response, resolution_difference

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


def as_vectors(rows):
    """Each event's particles as the `vector` package has them, for an oracle that shares no code with the product."""
    rows = ak.Array([each[each[:, 0] > 0].astype(np.float64).tolist() for each in rows])
    phi = np.arctan2(rows[:, :, 4], rows[:, :, 5])
    return vector.zip({"pt": rows[:, :, 2], "eta": rows[:, :, 3], "phi": phi, "energy": rows[:, :, 6]})


@pytest.mark.slow
def test_upstreams_scores_agree_with_awkward_and_scipy():
    random = np.random.default_rng(0)
    events = SyntheticEvents(np.full(30, 25), CLIC, seed=0).read(np.arange(30))
    for event in events:
        event["model"] = event["baseline"] * (random.random((25, 1)) > 0.1)
    metrics = physics_metrics(compare(events, JetDefinition("ee_genkt", 0.4, 5)), CLIC.classes)

    true, found = (as_vectors(event[key] for event in events) for key in ("truth", "model"))
    definition = fastjet.JetDefinition(fastjet.ee_genkt_algorithm, 0.4, -1.0)
    true_jets, jets = (fastjet.ClusterSequence(each.to_xyzt(), definition).inclusive_jets(5) for each in (true, found))
    first, second = ak.unzip(ak.cartesian([true_jets, jets], nested=True))
    nearest = ak.argmin(first.deltaR(second), axis=2, keepdims=True)
    is_near = ak.fill_none(first.deltaR(second)[nearest] < 0.1, False)
    jet_pt = [np.asarray(ak.flatten(each.pt[nearest][is_near], axis=None)) for each in (first, second)]
    met = [np.asarray(np.hypot(ak.sum(each.px, axis=1), ak.sum(each.py, axis=1))) for each in (true, found)]
    assert met[0].min() < 5  # so a cut would show

    expected = {"val_jet_matched_frac": len(jet_pt[0]) / ak.count(true_jets.pt)}
    for name, (reference, values) in {"jet": jet_pt, "met": met}.items():
        expected[f"val_{name}_med"] = np.median(values / reference)
        expected[f"val_{name}_iqr"] = scipy.stats.iqr(values / reference)
        expected[f"val_{name}_wd"] = scipy.stats.wasserstein_distance(reference, values)
    for today, before in {"med": "med", "iqr": "iqr", "match_frac": "matched_frac"}.items():
        expected[f"jet_ratio_target_to_pred_pt/{today}"] = expected[f"val_jet_{before}"]
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, rel=1e-6)


def test_the_generator_is_a_second_reference_and_zeros_are_no_baseline():
    truth = particles((1, 40, 0, 0))
    # The second jet was not seen, and the third is below the cut.
    generator = {"genjets": np.array([[50, 0, 0, 50], [20, 3, 1, 200], [4, 0, 2, 4]]), "genmet": np.array(80)}
    models = [particles((1, pt, 0, 0)) for pt in (10, 20, 25, 30, 50)]
    metrics = scores([{"truth": truth, "baseline": 0 * truth, "model": model, **generator} for model in models])
    expected = {
        "jet_ratio_gen_to_target_pt/med": 0.8,
        "jet_ratio_gen_to_pred_pt/med": 0.5,
        "jet_ratio_gen_to_pred_pt/iqr": 0.2,
        "jet_ratio_gen_to_pred_pt/match_frac": 0.5,
        "jet_ratio_target_to_pred_pt/match_frac": 1,
        "gen_jet_iqr": 0.4,
        "target_gen_jet_iqr": 0,
        "met_ratio_gen_to_target/med": 0.5,
    }
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)
    assert not [name for name in metrics if "baseline" in name or "cand" in name or "gain" in name]


def test_errors_are_the_scatter_between_samples_even_if_jets_are_correlated():
    random = np.random.default_rng(0)

    def two_methods():
        """Each of 400 events has four jets with one response, and the methods share most of their error."""
        shared = random.normal(0, 0.1, 400)
        responses = [np.repeat(1 + shared + random.normal(0, 0.01, 400), 4) for _ in range(2)]
        return [Pairs(np.ones(1600), each, np.repeat(np.arange(400), 4), 400) for each in responses]

    truths = np.array([[each.median_and_resolution() for each in two_methods()] for _ in range(300)])
    samples = [two_methods() for _ in range(10)]
    errors = np.mean([[each.error for each in measure_response(first)] for first, _ in samples], axis=0)
    assert errors == pytest.approx(truths[:, 0].std(axis=0), rel=0.2)
    paired = np.mean([resolution_difference(*sample).error for sample in samples])
    assert paired == pytest.approx(np.std(truths[:, 0, 1] - truths[:, 1, 1]), rel=0.4)
    assert paired < errors[1]
    first, _ = samples[0]
    assert np.isnan(measure_response(first.where(first.events < 9))[1].error)
