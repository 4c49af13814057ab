"""Plots of single particles and of their classes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tf_examples.data.source import Arrays
from tf_examples.tasks.particle_flow.comparison import Comparison
from tf_examples.tasks.particle_flow.events.columns import Particle, exists
from tf_examples.tasks.particle_flow.metrics import confusion_matrix
from tf_examples.tasks.particle_flow.plots import bins, marks
from tf_examples.tasks.particle_flow.plots.canvas import Canvas, Plot
from tf_examples.tasks.particle_flow.plots.caption import ETA, PT, Caption
from tf_examples.tasks.particle_flow.plots.jets import spectrum
from tf_examples.tasks.particle_flow.plots.responses import response_curves
from tf_examples.tasks.particle_flow.statistics import Pairs

# Draws one class of particle on a panel.
_ClassPlot = Callable[[Comparison, int, Any], None]

_AXES = {Particle.pt: f"{PT} [GeV]", Particle.eta: ETA}
# In inches.
_ROOM_FOR_COLORS = 1.45
_ROOM_FOR_CLASS_NAMES = 2.4
_ROC_POINTS = 300


def particle_plots(comparison: Comparison, caption: Caption) -> dict[str, Plot]:
    """Return each plot under its name."""
    names = caption.class_names()
    found = {name: rows[exists(rows)] for name, rows in comparison.particles.items()}
    pt = {name: rows[:, Particle.pt] for name, rows in found.items()}
    eta = {name: rows[:, Particle.eta] for name, rows in found.items()}
    plots: dict[str, Plot] = {
        "elements_per_event": partial(_elements_per_event, comparison),
        "particle_pt": partial(spectrum, pt, "pt", f"Particle {PT} [GeV]", "Particles", "All classes"),
        "particle_eta": partial(spectrum, eta, "eta", f"Particle {ETA}", "Particles", "All classes"),
    }
    for method in comparison.methods():
        plots[f"confusion_{method}"] = partial(_confusion, comparison, method, names)
        plots[f"particle_pt_true_vs_{method}"] = partial(_true_against_found_pt, comparison, method)
        plots[f"energy_true_vs_{method}"] = partial(_true_against_found_energy, comparison, method)
    if comparison.pileup is not None and comparison.pileup.any():
        plots["pileup_share"] = partial(_pileup_share, comparison.pileup[exists(comparison.particles["truth"])])

    by_class: dict[str, _ClassPlot] = {"pt": _pt_spectrum, "multiplicity": _multiplicity, "energy": _summed_energy}
    for column in _AXES:
        by_class[f"efficiency_vs_{column.name}"] = partial(_class_share, "efficiency", column)
        by_class[f"purity_vs_{column.name}"] = partial(_class_share, "purity", column)
        by_class[f"response_vs_{column.name}"] = partial(_pt_response, False, column)
        by_class[f"resolution_vs_{column.name}"] = partial(_pt_response, True, column)
    if comparison.probabilities is not None:
        by_class["roc"] = _roc
    return plots | {f"class_{name}": partial(_each_class, comparison, names, draw) for name, draw in by_class.items()}


def _each_class(comparison: Comparison, names: list[str], draw: _ClassPlot, canvas: Canvas) -> None:
    present = [number for number in _present_classes(comparison) if number] or [1]
    for number, axes in zip(present, canvas.grid([names[number] for number in present]), strict=True):
        draw(comparison, number, axes)


def _present_classes(comparison: Comparison) -> list[int]:
    classes = bins.pooled(np.unique(rows[:, Particle.PDG]) for rows in comparison.particles.values())
    return [int(number) for number in np.unique(classes)]


def _is_class(comparison: Comparison, number: int) -> Arrays:
    return {name: rows[:, Particle.PDG] == number for name, rows in comparison.particles.items()}


def _sum_by_event(comparison: Comparison, values: np.ndarray) -> np.ndarray:
    return np.bincount(comparison.element_events, values, comparison.event_count)


def _pt_spectrum(comparison: Comparison, number: int, axes: Any) -> None:
    pt = {name: comparison.particles[name][rows, Particle.pt] for name, rows in _is_class(comparison, number).items()}
    axes.set_xscale("log")
    marks.histograms(axes, pt, bins.log_edges(bins.pooled(pt.values()), bins.histogram_bins(len(pt["truth"]), 30)))
    axes.set(xlabel=f"{PT} [GeV]", ylabel="Particles / bin")


def _multiplicity(comparison: Comparison, number: int, axes: Any) -> None:
    counts = {name: _sum_by_event(comparison, rows) for name, rows in _is_class(comparison, number).items()}
    marks.histograms(axes, counts, bins.integer_edges(bins.pooled(counts.values()), 30))
    axes.xaxis.get_major_locator().set_params(integer=True)
    axes.set(xlabel="Particles in the event", ylabel="Events / bin")


def _summed_energy(comparison: Comparison, number: int, axes: Any) -> None:
    sums = {}
    for name, rows in _is_class(comparison, number).items():
        sums[name] = _sum_by_event(comparison, comparison.particles[name][:, Particle.energy] * rows)
    edges = bins.linear_edges(bins.pooled(sums.values()), bins.histogram_bins(comparison.event_count, 30))
    marks.histograms(axes, sums, edges)
    axes.set(xlabel="Summed energy [GeV]", ylabel="Events / bin")


def _class_share(kind: str, column: Particle, comparison: Comparison, number: int, axes: Any) -> None:
    """Efficiency is the share of the true particles that are found as their class, and purity the other way round."""
    is_class = _is_class(comparison, number)
    positions = {}
    passed = {}
    for method in comparison.methods():
        counted, other = ("truth", method) if kind == "efficiency" else (method, "truth")
        positions[method] = comparison.particles[counted][is_class[counted], column]
        passed[method] = is_class[other][is_class[counted]]
    marks.shares(axes, positions, passed, log=column == Particle.pt)
    owner = "Target" if kind == "efficiency" else "Reconstructed"
    axes.set(xlabel=f"{owner} {_AXES[column]}", ylabel=kind.capitalize())


def _pt_response(resolution: bool, column: Particle, comparison: Comparison, number: int, axes: Any) -> None:
    truth = comparison.particles["truth"]
    is_true = (truth[:, Particle.PDG] == number) & (truth[:, Particle.pt] > 0)
    pairs = {}
    positions = {}
    for method in comparison.methods():
        found = comparison.particles[method]
        both = is_true & exists(found)
        events = comparison.element_events[both]
        pairs[method] = Pairs(truth[both, Particle.pt], found[both, Particle.pt], events, comparison.event_count)
        positions[method] = truth[both, column]
    response_curves(axes, pairs, positions, log=column == Particle.pt, resolution=resolution)
    axes.set(xlabel=f"Target {_AXES[column]}", ylabel=f"{PT} IQR / median" if resolution else f"Median {PT} response")


def _roc(comparison: Comparison, number: int, axes: Any) -> None:
    """The model's curve over all cuts on the class's probability, and the point at which each method works."""
    from sklearn.metrics import roc_auc_score, roc_curve

    assert comparison.probabilities is not None
    is_class = _is_class(comparison, number)
    true = is_class["truth"]
    # The least rate that is not 0.
    least = 0.5 / max(np.sum(~true), 5)
    axes.set(xscale="log", xlim=(least, 1), ylim=(0, 1.05), xlabel="False positive rate", ylabel="Efficiency")
    if true.all() or not true.any():
        axes.text(0.5, 0.5, "Too few entries", transform=axes.transAxes, ha="center", color="0.4")
        return
    scores = comparison.probabilities[:, number]
    false_rates, true_rates, _ = roc_curve(true, scores)
    rates = np.geomspace(least, 1, _ROC_POINTS)
    curve = true_rates[np.searchsorted(false_rates, rates, side="right") - 1]
    model = marks.LOOKS["model"]
    axes.plot(rates, curve, color=model.color, label=f"{model.label}, AUC {roc_auc_score(true, scores):.4f}")
    _, down, up = marks.binomial_shares(np.round(curve * true.sum()), np.full(len(curve), true.sum())).T
    axes.fill_between(rates, curve - down, curve + up, color=model.color, alpha=0.2, linewidth=0)
    for method in comparison.methods():
        chosen = np.array([np.sum(is_class[method] & ~true), np.sum(is_class[method] & true)])
        x, y = marks.binomial_shares(chosen, np.array([np.sum(~true), true.sum()]))
        look = marks.LOOKS[method]
        axes.errorbar(max(x[0], least), y[0], y[1:, None], label=look.label, clip_on=False, **look.marker_style())
    axes.legend(loc="best", labelspacing=0.25)


def _elements_per_event(comparison: Comparison, canvas: Canvas) -> None:
    counts = np.bincount(comparison.element_events, minlength=comparison.event_count)
    axes = canvas.panel(f"Mean {counts.mean():,.1f}, standard deviation {counts.std():,.1f}")
    edges = bins.integer_edges(counts, bins.histogram_bins(len(counts)))
    marks.histograms(axes, {"inputs": counts}, edges)
    axes.get_legend().remove()
    axes.set(xlabel="Elements in the event", ylabel="Events / bin")


def _pileup_share(shares: np.ndarray, canvas: Canvas) -> None:
    axes = canvas.panel("All classes")
    marks.histograms(axes, {"truth": shares}, np.linspace(0, 1, 21))
    axes.set(xlabel="Share of the energy from pileup", ylabel="Particles / bin")


def _true_against_found_pt(comparison: Comparison, method: str, canvas: Canvas) -> None:
    truth, found = comparison.particles["truth"], comparison.particles[method]
    both = exists(truth) & exists(found)
    true_pt, pt = truth[both, Particle.pt], found[both, Particle.pt]
    axes = canvas.panel("All classes", right=_ROOM_FOR_COLORS)
    axes.set(xscale="log", yscale="log")
    edges = bins.log_edges(bins.pooled([true_pt, pt]), bins.histogram_bins(len(pt), 70))
    marks.correlation(axes, true_pt, pt, edges, "Particles")
    axes.set(xlabel=f"Target particle {PT} [GeV]", ylabel=f"{marks.LOOKS[method].label} particle {PT} [GeV]")


def _true_against_found_energy(comparison: Comparison, method: str, canvas: Canvas) -> None:
    both = (comparison.particles["truth"], comparison.particles[method])
    true, found = (_sum_by_event(comparison, rows[:, Particle.energy] * exists(rows)) for rows in both)
    axes = canvas.panel("All classes", right=_ROOM_FOR_COLORS)
    edges = bins.linear_edges(bins.pooled([true, found]), bins.histogram_bins(len(true), 50))
    marks.correlation(axes, true, found, edges, "Events")
    axes.set(xlabel="Target summed energy [GeV]", ylabel=f"{marks.LOOKS[method].label} summed energy [GeV]")


def _confusion(comparison: Comparison, method: str, names: list[str], canvas: Canvas) -> None:
    present = _present_classes(comparison)
    counts = confusion_matrix(comparison, method, len(names))[np.ix_(present, present)]
    totals = np.broadcast_to(counts.sum(axis=1, keepdims=True), counts.shape)
    percent = 100 * marks.binomial_shares(counts.ravel(), totals.ravel()).reshape(*counts.shape, 3)

    axes = canvas.panel(left=_ROOM_FOR_CLASS_NAMES, right=_ROOM_FOR_COLORS, bottom=1.9)
    edges = np.arange(len(present) + 1) - 0.5
    mesh = axes.pcolormesh(edges, edges, np.ma.masked_invalid(percent[..., 0]), cmap="Blues", vmin=0, vmax=100)
    axes.figure.colorbar(mesh, cax=axes.inset_axes((1.03, 0, 0.04, 1)), label="Share of the target class [%]")
    for row, column in np.argwhere(counts):
        value, down, up = percent[row, column]
        text = f"{value:.1f}\n±{max(down, up, 0.1):.1f}" if value >= 0.05 else "<0.1"
        color = "white" if value > 55 else "black"
        axes.text(column, row, text, ha="center", va="center", color=color, fontsize=min(15, 90 / len(present)))
    labels = [names[number].replace("electromagnetic", "EM") for number in present]
    axes.set_xticks(range(len(present)), labels, rotation=35, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(present)), labels)
    axes.minorticks_off()
    axes.tick_params(length=0)
    axes.invert_yaxis()
    axes.set(xlabel=f"{marks.LOOKS[method].label} class", ylabel="Target class")
