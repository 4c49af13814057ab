"""The physics scores: ours, and particleflow's under its own names and with its own meanings."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tf_examples.tasks.particle_flow.comparison import Comparison
from tf_examples.tasks.particle_flow.events.columns import Particle
from tf_examples.tasks.particle_flow.events.jets import PAIRINGS
from tf_examples.tasks.particle_flow.statistics import Measurement, measure_response, resolution_difference

# The response to less missing momentum than this, in GeV, says nothing. particleflow's metrics have no such cut.
LEAST_MISSING_PT = 5.0
# What particleflow calls each set of particles or jets today.
UPSTREAM_NAMES = {"gen": "gen", "truth": "target", "baseline": "cand", "model": "pred"}
# The metrics of particleflow v1.6, which compare the model with the target.
V1_6_NAMES = (
    "val_jet_med",
    "val_jet_iqr",
    "val_jet_wd",
    "val_jet_matched_frac",
    "val_met_med",
    "val_met_iqr",
    "val_met_wd",
)

_PREFIXES = {"model": "", "baseline": "baseline_", "truth": "target_"}
_RESOLUTION_NAMES = {"truth": "jet_iqr", "gen": "gen_jet_iqr"}


def _ratio_name(quantity: str, reference: str, method: str) -> str:
    name = f"{quantity}_ratio_{UPSTREAM_NAMES[reference]}_to_{UPSTREAM_NAMES[method]}"
    return f"{name}_pt" if quantity == "jet" else name


def _directions() -> dict[str, bool]:
    # A median is best at 1. A model that is still learning misses energy, so it comes from below.
    lower = ["jet_error", "jet_iqr", "gen_jet_iqr", "met_iqr", "fake_rate"]
    higher = ["jet_median", "jet_matched", "met_median", "efficiency"]
    directions = {prefix + name: name in lower for prefix in ("", "baseline_") for name in lower + higher}
    directions |= {"target_gen_jet_iqr": True, "jet_iqr/gain": False, "gen_jet_iqr/gain": False}
    directions |= {name: name.endswith(("_iqr", "_wd")) for name in V1_6_NAMES}
    for pairing in PAIRINGS:
        jet, met = _ratio_name("jet", *pairing), _ratio_name("met", *pairing)
        directions |= {f"{jet}/med": False, f"{jet}/iqr": True, f"{jet}/match_frac": False}
        directions |= {f"{met}/med": False, f"{met}/iqr": True}
    return directions


LOWER_IS_BETTER = _directions()


def jet_resolution(comparison: Comparison, method: str = "model", reference: str = "truth") -> Measurement:
    """Return the jet response's interquartile range divided by its median, with its statistical error.

    Args:
        comparison: The events.
        method: `model`, `baseline`, or against the generator also `truth`.
        reference: `truth` for the jets of the target, or `gen` for the generator's.

    Returns:
        The value, and its standard deviation over bootstrap samples of whole events.

    Example:
        >>> value, error = jet_resolution(compare(events, definition), "baseline", "gen")
    """
    _, resolution = measure_response(comparison.jet_pairs(reference, method))
    return resolution


def resolution_gain(comparison: Comparison, reference: str = "truth") -> Measurement:
    """Return the baseline's `jet_resolution` less the model's. The error allows for their being the same events."""
    return resolution_difference(comparison.jet_pairs(reference, "baseline"), comparison.jet_pairs(reference, "model"))


def jet_error(comparison: Comparison, method: str) -> float:
    """Return the mean relative error in pt over all true jets. A missed jet counts as 1, and none counts for more.

    The spread of the response is over matched jets only, so a model can narrow it by finding fewer. Here it cannot.
    """
    true_jets = len(comparison.jets["truth"])
    errors = np.minimum(np.abs(comparison.jet_pairs("truth", method).response() - 1), 1)
    return _share(errors.sum() + true_jets - len(errors), true_jets)


def confusion_matrix(comparison: Comparison, method: str, class_count: int) -> np.ndarray:
    """Return how many elements have each true class (the row) and each reconstructed one (the column)."""
    true = comparison.particles["truth"][:, Particle.PDG].astype(np.int64)
    reconstructed = comparison.particles[method][:, Particle.PDG].astype(np.int64)
    counts = np.bincount(true * class_count + reconstructed, minlength=class_count**2)
    return counts.reshape(class_count, class_count)


def physics_metrics(comparison: Comparison, class_names: Sequence[str]) -> dict[str, float]:
    """Return every score. The first is `jet_error`, and each of the model's is followed at once by the baseline's."""
    by_method = {method: _against_target(comparison, method, class_names) for method in comparison.methods()}
    metrics: dict[str, float] = {}
    for name in next(iter(by_method.values())):
        metrics |= {_PREFIXES[method] + name: values[name] for method, values in by_method.items()}
    for reference in _RESOLUTION_NAMES:
        metrics |= _resolutions(comparison, reference)
    if "model" in by_method:
        metrics |= _version_1_6_metrics(comparison)
    for reference, method in comparison.matches:
        metrics |= _ratio_metrics(comparison, reference, method)
    return metrics


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole else math.nan


def _matched_share(comparison: Comparison, reference: str, method: str) -> float:
    return _share(len(comparison.matches[reference, method]), len(comparison.jets[reference]))


def _against_target(comparison: Comparison, method: str, class_names: Sequence[str]) -> dict[str, float]:
    jet_median, jet_iqr = comparison.jet_pairs("truth", method).median_and_resolution()
    missing_pt = comparison.event_pairs(comparison.missing_pt, "truth", method)
    met_median, met_iqr = missing_pt.above(LEAST_MISSING_PT).median_and_resolution()
    metrics = {
        "jet_error": jet_error(comparison, method),  # the first metric chooses the best checkpoint
        "jet_iqr": jet_iqr,
        "jet_median": jet_median,
        "jet_matched": _matched_share(comparison, "truth", method),
        "met_iqr": met_iqr,
        "met_median": met_median,
    }
    counts = confusion_matrix(comparison, method, len(class_names))
    for number in range(1, len(class_names)):
        right = counts[number, number]
        metrics[f"efficiency/{class_names[number]}"] = _share(right, counts[number].sum())
        metrics[f"fake_rate/{class_names[number]}"] = 1 - _share(right, counts[:, number].sum())
    return metrics


def _resolutions(comparison: Comparison, reference: str) -> dict[str, float]:
    name = _RESOLUTION_NAMES[reference]
    methods = comparison.methods(reference)
    metrics = {}
    for method in methods:
        key = _PREFIXES[method] + name
        metrics[key], metrics[f"{key}/uncertainty"] = jet_resolution(comparison, method, reference)
    if "model" in methods and "baseline" in methods:
        metrics[f"{name}/gain"], metrics[f"{name}/gain_uncertainty"] = resolution_gain(comparison, reference)
    return metrics


def _version_1_6_metrics(comparison: Comparison) -> dict[str, float]:
    metrics = {"val_jet_matched_frac": _matched_share(comparison, "truth", "model")}
    jets = comparison.jet_pairs("truth", "model")
    missing_pt = comparison.event_pairs(comparison.missing_pt, "truth", "model")
    for name, pairs in (("val_jet", jets), ("val_met", missing_pt)):
        metrics[f"{name}_med"], metrics[f"{name}_iqr"] = pairs.median_and_iqr()
        metrics[f"{name}_wd"] = pairs.wasserstein_distance()
    return {name: metrics[name] for name in V1_6_NAMES}


def _ratio_metrics(comparison: Comparison, reference: str, method: str) -> dict[str, float]:
    metrics = {}
    jet = _ratio_name("jet", reference, method)
    metrics[f"{jet}/med"], metrics[f"{jet}/iqr"] = comparison.jet_pairs(reference, method).median_and_iqr()
    metrics[f"{jet}/match_frac"] = _matched_share(comparison, reference, method)
    if reference == "gen":
        met = _ratio_name("met", reference, method)
        missing_pt = comparison.event_pairs(comparison.missing_pt, reference, method)
        metrics[f"{met}/med"], metrics[f"{met}/iqr"] = missing_pt.median_and_iqr()
    return metrics
