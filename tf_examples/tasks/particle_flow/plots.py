"""Figures that show the model beside the baseline."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tf_examples.tasks.particle_flow.metrics import (
    LEAST_MISSING_PT,
    Comparison,
    Pairs,
    efficiency,
    fake_rate,
    median_and_spread,
)
from tf_examples.tasks.shared.figures import figure

# The edges of the bins, in GeV.
_RESPONSE_EDGES = (10, 20, 40, 60, 80, 100, 200)
_RATE_EDGES = np.geomspace(0.1, 100, 10)
_SPECTRUM_EDGES = np.geomspace(0.05, 200, 40)
_RESPONSE_HISTOGRAM_BINS = 80


def plot_physics(comparisons: Mapping[str, Comparison], class_names: Sequence[str], folder: Path) -> None:
    """Write three figures of responses, and one of the particles by class, into `folder`."""
    jets = {method: each.jet_pt.above(0) for method, each in comparisons.items()}
    _plot_response(folder / "jets_response.png", jets, "jet pt", half_range=0.3)
    missing_pt = {method: each.missing_pt.above(LEAST_MISSING_PT) for method, each in comparisons.items()}
    _plot_response(folder / "met_response.png", missing_pt, "missing pt", half_range=1.0)
    momentum = {method: each.summed_momentum.above(LEAST_MISSING_PT) for method, each in comparisons.items()}
    _plot_response(folder / "momentum_response.png", momentum, "summed momentum", half_range=1.0)
    _plot_particles(folder / "particles.png", comparisons, class_names)


def _plot_response(path: Path, pairs_by_method: Mapping[str, Pairs], quantity: str, half_range: float) -> None:
    """Draw a histogram of the response around 1, and its median and spread against the true value."""
    histogram_edges = np.linspace(1 - half_range, 1 + half_range, _RESPONSE_HISTOGRAM_BINS + 1)
    spans = list(itertools.pairwise(_RESPONSE_EDGES))
    centres = np.mean(spans, axis=1)
    with figure(path, rows=1, columns=3) as (histogram_panel, median_panel, spread_panel):
        for method, pairs in pairs_by_method.items():
            median, spread = median_and_spread(pairs)
            label = f"{method}: median {median:.3f}, IQR / median {spread:.3f}"
            histogram_panel.hist(pairs.response(), histogram_edges, histtype="step", label=label)

            binned = [pairs.where((pairs.true >= low) & (pairs.true < high)) for low, high in spans]
            medians, spreads = np.transpose([median_and_spread(each) for each in binned])
            median_panel.plot(centres, medians, "o-")
            spread_panel.plot(centres, spreads, "o-")

        histogram_panel.set(xlabel=f"reconstructed / true {quantity}", ylabel="count")
        histogram_panel.legend(loc="lower center", bbox_to_anchor=(0.5, 1))
        median_panel.set(xlabel=f"true {quantity}, GeV", ylabel="median response")
        spread_panel.set(xlabel=f"true {quantity}, GeV", ylabel="IQR / median")


def _plot_particles(path: Path, comparisons: Mapping[str, Comparison], class_names: Sequence[str]) -> None:
    """Draw a column for each class: its pt spectrum, its efficiency and its fake rate."""
    particle_classes = range(1, len(class_names))
    with figure(path, rows=3, columns=len(particle_classes)) as panels:
        for column, particle_class in enumerate(particle_classes):
            spectrum_panel, efficiency_panel, fake_rate_panel = panels[column :: len(particle_classes)]
            _draw_spectrum(spectrum_panel, comparisons, particle_class, class_names[particle_class])
            for method, comparison in comparisons.items():
                by_true_pt = _split_by_pt(comparison.classes, comparison.particle_pt.true)
                efficiencies = [efficiency(classes, particle_class) for classes in by_true_pt]
                _draw_rates(efficiency_panel, efficiencies, method, "efficiency")

                by_reconstructed_pt = _split_by_pt(comparison.classes, comparison.particle_pt.reconstructed)
                fake_rates = [fake_rate(classes, particle_class) for classes in by_reconstructed_pt]
                _draw_rates(fake_rate_panel, fake_rates, method, "fake rate")
        panels[0].legend()


def _draw_spectrum(panel: Any, comparisons: Mapping[str, Comparison], particle_class: int, name: str) -> None:
    for method, comparison in comparisons.items():
        pt = comparison.particle_pt.reconstructed[comparison.classes.reconstructed == particle_class]
        panel.hist(pt, _SPECTRUM_EDGES, histtype="step", label=method)
    # Every comparison has the same truth.
    comparison = next(iter(comparisons.values()))
    true_pt = comparison.particle_pt.true[comparison.classes.true == particle_class]
    panel.hist(true_pt, _SPECTRUM_EDGES, color="0.85", label="truth")
    panel.set(xscale="log", title=name.replace("_", " "), xlabel="pt, GeV", ylabel="particles")


def _split_by_pt(classes: Pairs, pt: np.ndarray) -> list[Pairs]:
    bins = np.digitize(pt, _RATE_EDGES)
    return [classes.where(bins == number) for number in range(1, len(_RATE_EDGES))]


def _draw_rates(panel: Any, rates: Sequence[float], method: str, name: str) -> None:
    centres = np.sqrt(_RATE_EDGES[1:] * _RATE_EDGES[:-1])
    panel.plot(centres, rates, "o-", label=method)
    panel.set(xscale="log", xlim=(0.1, 100), ylim=(-0.03, 1.03), xlabel="pt, GeV", ylabel=name)
