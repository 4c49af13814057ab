"""Compares the model and the rule-based baseline with the truth: jets, missing momentum and particle classes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tf_examples.data.source import Arrays
from tf_examples.tasks.particle_flow.events.columns import FourVector, Particle, exists, four_vectors, momenta_of
from tf_examples.tasks.particle_flow.events.jets import find_jets

# The reconstructions that are compared with the truth.
METHODS = ("model", "baseline")
# Two jets match if they are this near in eta and phi.
MATCH_DISTANCE = 0.1
# The response to less missing momentum than this, in GeV, says nothing.
LEAST_MISSING_PT = 5.0

# A median is best at 1. A model that is still learning misses energy, so it comes from below.
_MODEL_LOWER_IS_BETTER = {
    "jet_error": True,
    "jet_iqr": True,
    "jet_median": False,
    "jet_matched": False,
    "met_iqr": True,
    "met_median": False,
    "efficiency": False,
    "fake_rate": True,
}
LOWER_IS_BETTER = _MODEL_LOWER_IS_BETTER | {f"baseline_{name}": lower for name, lower in _MODEL_LOWER_IS_BETTER.items()}

_TRANSVERSE = slice(FourVector.px, FourVector.py + 1)
_SPATIAL = slice(FourVector.px, FourVector.pz + 1)


@dataclass(frozen=True)
class Pairs:
    """True values of some quantity, and the reconstructed ones that go with them, each [n]."""

    true: np.ndarray
    reconstructed: np.ndarray

    @staticmethod
    def join(parts: Sequence[Pairs]) -> Pairs:
        """Return the pairs of all `parts`."""
        true = np.concatenate([part.true for part in parts])
        return Pairs(true, np.concatenate([part.reconstructed for part in parts]))

    def __len__(self) -> int:
        return len(self.true)

    def where(self, chosen: np.ndarray) -> Pairs:
        """Return the pairs for which `chosen` is true."""
        return Pairs(self.true[chosen], self.reconstructed[chosen])

    def above(self, least: float) -> Pairs:
        """Return the pairs whose true value is above `least`."""
        return self.where(self.true > least)

    def response(self) -> np.ndarray:
        """Return each reconstructed value divided by the true one."""
        return self.reconstructed / self.true


@dataclass(frozen=True)
class Comparison:
    """One method's reconstruction of some events, beside the truth.

    Attributes:
        true_jets: The number of true jets.
        jet_pt: A pair for each true jet that was matched.
        missing_pt: A pair for each event.
        summed_momentum: A pair for each event, of the length of its particles' summed momentum.
        classes: A pair for each element.
        particle_pt: A pair for each element.
    """

    true_jets: int
    jet_pt: Pairs
    missing_pt: Pairs
    summed_momentum: Pairs
    classes: Pairs
    particle_pt: Pairs

    @staticmethod
    def join(parts: Sequence[Comparison]) -> Comparison:
        """Return the comparison of the events of all `parts`."""
        return Comparison(
            true_jets=sum(part.true_jets for part in parts),
            jet_pt=Pairs.join([part.jet_pt for part in parts]),
            missing_pt=Pairs.join([part.missing_pt for part in parts]),
            summed_momentum=Pairs.join([part.summed_momentum for part in parts]),
            classes=Pairs.join([part.classes for part in parts]),
            particle_pt=Pairs.join([part.particle_pt for part in parts]),
        )


def compare(
    events: Iterable[Arrays], jet_algorithm: str, least_jet_pt: float, methods: Sequence[str] = METHODS
) -> dict[str, Comparison]:
    """Compare reconstructions with the truth.

    Args:
        events: Each has rows in the columns of `Particle`, without padding, under `truth` and each of `methods`.
        jet_algorithm: `ee_genkt` or `antikt`.
        least_jet_pt: Jets with a lower pt are left out.
        methods: The keys of the reconstructions.

    Returns:
        A comparison for each method, or nothing if there are no events.
    """
    by_event: dict[str, list[Comparison]] = {}
    for event in events:
        truth = event["truth"]
        true_vectors = four_vectors(truth[exists(truth)])
        true_jets = find_jets(true_vectors, jet_algorithm, least_jet_pt)
        for method in methods:
            particles = event[method]
            vectors = four_vectors(particles[exists(particles)])
            comparison = Comparison(
                true_jets=len(true_jets),
                jet_pt=match_jets(true_jets, find_jets(vectors, jet_algorithm, least_jet_pt)),
                missing_pt=Pairs(_length_of_sum(true_vectors, _TRANSVERSE), _length_of_sum(vectors, _TRANSVERSE)),
                summed_momentum=Pairs(_length_of_sum(true_vectors, _SPATIAL), _length_of_sum(vectors, _SPATIAL)),
                classes=Pairs(truth[:, Particle.PDG], particles[:, Particle.PDG]),
                particle_pt=Pairs(truth[:, Particle.pt], particles[:, Particle.pt]),
            )
            by_event.setdefault(method, []).append(comparison)
    return {method: Comparison.join(parts) for method, parts in by_event.items()}


def _length_of_sum(vectors: np.ndarray, components: slice) -> np.ndarray:
    total = vectors.sum(axis=0, keepdims=True)
    return np.linalg.norm(total[:, components], axis=-1)


def match_jets(true_jets: np.ndarray, jets: np.ndarray) -> Pairs:
    """Pair the pt of each true jet with that of the nearest of `jets`, if it is near enough. Both are four-vectors."""
    if len(true_jets) == 0 or len(jets) == 0:
        return Pairs(np.zeros(0), np.zeros(0))
    true_pt, true_eta, true_sin, true_cos, _ = momenta_of(true_jets).T
    pt, eta, sin, cos, _ = momenta_of(jets).T
    # Dividing the directions as complex numbers gives the difference in phi the short way round.
    delta_phi = np.angle((true_cos + 1j * true_sin)[:, None] * (cos - 1j * sin))
    distances = np.hypot(true_eta[:, None] - eta, delta_phi)
    nearest = Pairs(true_pt, pt[distances.argmin(axis=1)])
    return nearest.where(distances.min(axis=1) < MATCH_DISTANCE)


def median_and_spread(pairs: Pairs) -> tuple[float, float]:
    """Return the median response, and the response's interquartile range divided by that median."""
    if len(pairs) == 0:
        return math.nan, math.nan
    low, median, high = np.quantile(pairs.response(), [0.25, 0.5, 0.75])
    spread = (high - low) / median if median else math.nan
    return float(median), float(spread)


def jet_error(comparison: Comparison) -> float:
    """Return the mean relative error in pt over all true jets. A missed jet counts as 1, and none counts for more.

    The spread of the response is over matched jets only, so a model can narrow it by finding fewer. Here it cannot.
    """
    if not comparison.true_jets:
        return math.nan
    errors = np.minimum(np.abs(comparison.jet_pt.response() - 1), 1)
    missed = comparison.true_jets - len(errors)
    return float((errors.sum() + missed) / comparison.true_jets)


def efficiency(classes: Pairs, particle_class: int) -> float:
    """Return the share of a class's true particles that are reconstructed as that class."""
    reconstructed = classes.reconstructed[classes.true == particle_class]
    return float(np.mean(reconstructed == particle_class)) if len(reconstructed) else math.nan


def fake_rate(classes: Pairs, particle_class: int) -> float:
    """Return the share of the particles reconstructed as a class that are not of it."""
    true = classes.true[classes.reconstructed == particle_class]
    return 1 - float(np.mean(true == particle_class)) if len(true) else math.nan


def physics_metrics(comparisons: Mapping[str, Comparison], class_names: Sequence[str]) -> dict[str, float]:
    """Return each metric of the model, followed at once by the baseline's, as in `jet_iqr` and `baseline_jet_iqr`."""
    by_name: dict[str, dict[str, float]] = {}
    for method, comparison in comparisons.items():
        prefix = "" if method == "model" else f"{method}_"
        for name, value in _metrics_of(comparison, class_names).items():
            by_name.setdefault(name, {})[prefix + name] = value
    metrics: dict[str, float] = {}
    for side_by_side in by_name.values():
        metrics.update(side_by_side)
    return metrics


def _metrics_of(comparison: Comparison, class_names: Sequence[str]) -> dict[str, float]:
    jet_median, jet_iqr = median_and_spread(comparison.jet_pt)
    met_median, met_iqr = median_and_spread(comparison.missing_pt.above(LEAST_MISSING_PT))
    metrics = {
        "jet_error": jet_error(comparison),  # the first metric chooses the best checkpoint
        "jet_iqr": jet_iqr,
        "jet_median": jet_median,
        "jet_matched": len(comparison.jet_pt) / comparison.true_jets if comparison.true_jets else math.nan,
        "met_iqr": met_iqr,
        "met_median": met_median,
    }
    for particle_class in range(1, len(class_names)):
        name = class_names[particle_class]
        metrics[f"efficiency/{name}"] = efficiency(comparison.classes, particle_class)
        metrics[f"fake_rate/{name}"] = fake_rate(comparison.classes, particle_class)
    return metrics
