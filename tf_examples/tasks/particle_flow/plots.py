"""Figures of the model beside the baseline."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tf_examples.tasks.particle_flow.measure import LEAST_MET, Comparison, class_rates, median_and_spread
from tf_examples.tasks.shared.figures import figure

_PT_EDGES = (10, 20, 40, 60, 80, 100, 200)
_PARTICLE_EDGES = np.geomspace(0.1, 100, 10)


def plot_physics(comparisons: dict[str, Comparison], classes: Sequence[str], folder: Path) -> None:
    for name, title, reach in (
        ("jets", "jet pt", 0.3),
        ("met", "missing pt", 1.0),
        ("momentum", "summed momentum", 1.0),
    ):
        with figure(folder / f"{name}_response.png", 1, 3) as axes:
            for contender, comparison in comparisons.items():
                pairs = getattr(comparison, name)
                _response(axes, pairs[pairs[:, 0] > (0 if name == "jets" else LEAST_MET)], contender, title, reach)
    with figure(folder / "particles.png", 3, len(classes) - 1) as axes:
        for (number, kind), (contender, comparison) in itertools.product(
            enumerate(classes[1:], 1), comparisons.items()
        ):
            spectrum, efficiency, fakes = axes[number - 1 :: len(classes) - 1]
            rows = comparison.elements
            spectrum.hist(rows[rows[:, 2] == number, 3], np.geomspace(0.05, 200, 40), histtype="step", label=contender)
            for panel, column, label in ((efficiency, 0, "efficiency"), (fakes, 1, "fake rate")):
                bins = np.digitize(rows[:, 1 + 2 * column], _PARTICLE_EDGES)
                rates = [class_rates(rows[bins == place], number)[column] for place in range(1, len(_PARTICLE_EDGES))]
                panel.plot(np.sqrt(_PARTICLE_EDGES[1:] * _PARTICLE_EDGES[:-1]), rates, "o-", label=contender)
                panel.set(xscale="log", xlim=(0.1, 100), ylim=(-0.03, 1.03), xlabel="pt, GeV", ylabel=label)
            if contender == list(comparisons)[-1]:
                spectrum.hist(rows[rows[:, 0] == number, 1], np.geomspace(0.05, 200, 40), color="0.85", label="truth")
                spectrum.set(xscale="log", title=kind.replace("_", " "), xlabel="pt, GeV", ylabel="particles")
        axes[0].legend()


def _response(axes: Sequence[Any], pairs: np.ndarray, contender: str, title: str, reach: float) -> None:
    label = "{}: median {:.3f}, IQR / median {:.3f}".format(contender, *median_and_spread(pairs))
    axes[0].hist(pairs[:, 1] / pairs[:, 0], np.linspace(1 - reach, 1 + reach, 81), histtype="step", label=label)
    axes[0].set(xlabel=f"reconstructed / true {title}", ylabel="count")
    axes[0].legend(loc="lower center", bbox_to_anchor=(0.5, 1))
    spans = list(itertools.pairwise(_PT_EDGES))
    binned = [median_and_spread(pairs[(pairs[:, 0] >= low) & (pairs[:, 0] < high)]) for low, high in spans]
    for panel, values, name in zip(axes[1:], np.transpose(binned), ("median response", "IQR / median"), strict=True):
        panel.plot(np.mean(spans, 1), values, "o-")
        panel.set(xlabel=f"true {title}, GeV", ylabel=name)
