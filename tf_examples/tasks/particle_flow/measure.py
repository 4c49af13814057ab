"""Jets, missing momentum and particle identification, for the model and the baseline, against the truth."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from tf_examples.data.source import Arrays
from tf_examples.tasks.particle_flow.events.columns import Y, four_vectors, kinematics
from tf_examples.tasks.particle_flow.events.jets import find_jets

CONTENDERS = ("model", "baseline")
MATCH_DISTANCE = 0.1
# A response to less missing momentum than this, in GeV, says nothing.
LEAST_MET = 5.0


@dataclass(frozen=True)
class Comparison:
    """One contender's results. `jets`, `met` and `momentum` have a row of (truth, reconstructed) for each."""

    jets: np.ndarray
    true_jets: int
    met: np.ndarray
    momentum: np.ndarray
    # A row for each element: the true class and pt, then the reconstructed ones.
    elements: np.ndarray


def match(true: np.ndarray, found: np.ndarray) -> np.ndarray:
    """(true pt, found pt) for each true jet whose nearest found jet is near enough."""
    if not len(true) or not len(found):
        return np.zeros((0, 2))
    first, second = kinematics(true), kinematics(found)
    turn = np.angle((first[:, 3, None] + 1j * first[:, 2, None]) * (second[:, 3] - 1j * second[:, 2]))
    distances = np.hypot(first[:, 1, None] - second[:, 1], turn)
    return np.c_[first[:, 0], second[distances.argmin(1), 0]][distances.min(1) < MATCH_DISTANCE]


def compare(
    events: Iterable[Arrays], algorithm: str, least_pt: float, names: Sequence[str] = CONTENDERS
) -> dict[str, Comparison]:
    """Each event has target rows, without padding, under `truth` and each of `names`."""
    parts: dict[str, list[tuple[np.ndarray, ...]]] = {name: [] for name in names}
    true_jets = 0
    for event in events:
        vectors = {name: four_vectors(event[name][event[name][:, Y.PDG] > 0]) for name in ("truth", *names)}
        jets = {name: find_jets(each, algorithm, least_pt)[0] for name, each in vectors.items()}
        true_jets += len(jets["truth"])
        for name in names:
            sums = np.array([[vectors["truth"].sum(0), vectors[name].sum(0)]])
            sizes = [np.linalg.norm(sums[..., :axes], axis=-1) for axes in (2, 3)]
            elements = np.c_[event["truth"][:, [Y.PDG, Y.pt]], event[name][:, [Y.PDG, Y.pt]]]
            parts[name].append((match(jets["truth"], jets[name]), *sizes, elements))
    joined = {name: [np.concatenate(column) for column in zip(*rows, strict=True)] for name, rows in parts.items()}
    return {name: Comparison(jets, true_jets, *others) for name, (jets, *others) in joined.items()}


def median_and_spread(pairs: np.ndarray) -> tuple[float, float]:
    """The median response, and its interquartile range over that median."""
    if not len(pairs):
        return math.nan, math.nan
    low, median, high = np.quantile(pairs[:, 1] / pairs[:, 0], [0.25, 0.5, 0.75])
    return float(median), float((high - low) / median) if median else math.nan


def class_rates(elements: np.ndarray, number: int) -> tuple[float, float]:
    """The share of a class's particles that are found as such, and the share of those found that are not."""
    true, found = elements[:, 0] == number, elements[:, 2] == number
    return (found[true].mean() if true.any() else math.nan, 1 - true[found].mean() if found.any() else math.nan)


def physics_metrics(comparisons: dict[str, Comparison], classes: Sequence[str]) -> dict[str, float]:
    columns = []
    for name, found in comparisons.items():
        (jet_median, jet_iqr), (met_median, met_iqr) = map(
            median_and_spread, (found.jets, found.met[found.met[:, 0] > LEAST_MET])
        )
        metrics = {
            "jet_iqr": jet_iqr,
            "jet_median": jet_median,
            "jet_matched": len(found.jets) / (found.true_jets or math.nan),
        }
        metrics |= {"met_iqr": met_iqr, "met_median": met_median}
        for number, kind in enumerate(classes[1:], 1):
            metrics[f"efficiency/{kind}"], metrics[f"fake_rate/{kind}"] = class_rates(found.elements, number)
        columns.append([(key if name == "model" else f"{name}_{key}", value) for key, value in metrics.items()])
    return dict(pair for row in zip(*columns, strict=True) for pair in row)
