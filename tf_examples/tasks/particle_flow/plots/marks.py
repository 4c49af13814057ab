"""Histograms, points and maps with their statistical errors. Each method has one colour and marker on every plot."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tf_examples.data.source import Arrays
from tf_examples.errors import import_extra
from tf_examples.tasks.particle_flow.plots.bins import bin_numbers, point_edges, pooled


class Look(NamedTuple):
    """How one method is drawn."""

    label: str
    color: str
    marker: str
    line: str


# From the back to the front. The colours are Petroff's, which colour-blind readers can tell apart.
LOOKS = {
    "gen": Look("Generator", "#717581", "D", ":"),
    "truth": Look("Target", "#f89c20", "^", "-."),
    "baseline": Look("PF (rules)", "#5790fc", "s", "--"),
    "model": Look("MLPF", "#e42536", "o", "-"),
}
# The share of a panel's height that the data may fill. The notes and the legend have the rest.
_FILLED = 0.72
_ONE_SIGMA_TAIL = 0.158655


def histograms(axes: Any, values: Arrays, edges: np.ndarray, log: bool = True, remarks: Mapping[str, str] = {}) -> None:
    """Draw a histogram for each method, with Poisson errors. `remarks` follow the methods' names in the legend."""
    mplhep = import_extra("mplhep", "mlpf")
    highest = 1
    for name, look in LOOKS.items():
        if name not in values:
            continue
        counts = np.bincount(bin_numbers(values[name], edges), minlength=len(edges) - 1)
        highest = max(highest, counts.max())
        if name == "gen":
            axes.stairs(counts, edges, fill=True, color=look.color, alpha=0.2, linewidth=0)
        style = {"color": look.color, "linestyle": look.line, "linewidth": 1.8}
        mplhep.histplot(counts, edges, yerr=False, histtype="step", flow="none", ax=axes, **style)
        filled = counts > 0
        errors = np.sqrt(counts[filled])
        axes.errorbar(_centres(axes, edges)[filled], counts[filled], errors, fmt="none", color=look.color, elinewidth=1)
        axes.plot([], [], label=look.label + remarks.get(name, ""), **style)
    axes.set_xlim(edges[0], edges[-1])
    if log:
        axes.set_yscale("log")
        axes.set_ylim(0.5, 0.5 * max(2 * highest, 10) ** (1 / _FILLED))
    else:
        axes.set_ylim(0, (highest + np.sqrt(highest)) / _FILLED)
    legend(axes)


def points(axes: Any, edges: np.ndarray, curves: Arrays, from_zero: bool = False) -> None:
    """Draw a value for each bin and method. A curve is [bins, 3]: the value, and its errors downwards and upwards."""
    ends = []
    for name, look in LOOKS.items():
        if name not in curves:
            continue
        values, down, up = curves[name].T
        centres = _centres(axes, edges)
        widths = (centres - edges[:-1], edges[1:] - centres)
        style = {"color": look.color, "markersize": 7, "markerfacecolor": look.color if name == "model" else "white"}
        axes.errorbar(centres, values, (down, up), widths, look.marker, label=look.label, elinewidth=1.4, **style)
        ends += [values, values - down, values + up]

    shown = pooled(ends)
    low, high = (shown.min(), shown.max()) if len(shown) else (0, 1)
    if not len(shown):
        axes.text(0.5, 0.4, "Too few entries", transform=axes.transAxes, ha="center", color="0.4")
    span = max(high - low, 0.02)
    bottom = 0 if from_zero else low - 0.08 * span
    axes.set(xlim=(edges[0], edges[-1]), ylim=(bottom, bottom + (low + span - bottom) / _FILLED))
    legend(axes)


def shares(axes: Any, positions: Arrays, passed: Arrays, log: bool) -> None:
    """Draw the share of each method's entries that passed, against their position, with Clopper-Pearson errors."""
    axes.set_xscale("log" if log else "linear")
    # The bins suit the method with the most entries, and reach as far as any method does.
    edges = point_edges(max(positions.values(), key=len), log)
    everything = point_edges(pooled(positions.values()), log)
    edges[0], edges[-1] = min(edges[0], everything[0]), max(edges[-1], everything[-1])
    curves = {}
    for name, values in positions.items():
        numbers = bin_numbers(values, edges)
        totals = np.bincount(numbers, minlength=len(edges) - 1)
        curves[name] = binomial_shares(np.bincount(numbers[passed[name]], minlength=len(totals)), totals)
    points(axes, edges, curves)
    bottom, top = axes.get_ylim()
    axes.set_yticks([tick for tick in axes.get_yticks() if max(bottom, 0) <= tick <= min(top, 1.0001)])
    line_at_one(axes)


def binomial_shares(passed: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Return each share with its 68% Clopper-Pearson errors downwards and upwards, [n, 3]. No entries give NaN."""
    from scipy.special import betaincinv

    share = passed / np.where(totals > 0, totals, np.nan)
    low = np.where(passed > 0, betaincinv(np.maximum(passed, 1), totals - passed + 1, _ONE_SIGMA_TAIL), 0)
    high = np.where(passed < totals, betaincinv(passed + 1, np.maximum(totals - passed, 1), 1 - _ONE_SIGMA_TAIL), 1)
    return np.stack([share, share - low, high - share], axis=1)


def correlation(axes: Any, true: np.ndarray, reconstructed: np.ndarray, edges: np.ndarray, counted: str) -> None:
    """Draw how often each pair of a true and a reconstructed value occurs, with the line on which they are equal."""
    colors = import_extra("matplotlib.colors", "plots")
    counts = np.zeros((len(edges) - 1, len(edges) - 1))
    np.add.at(counts, (bin_numbers(reconstructed, edges), bin_numbers(true, edges)), 1)
    scale = colors.LogNorm(1, max(counts.max(), 10))
    mesh = axes.pcolormesh(edges, edges, np.ma.masked_equal(counts, 0), norm=scale, cmap="viridis", rasterized=True)
    axes.plot(edges, edges, color="0.3", linestyle="--", linewidth=1)
    axes.figure.colorbar(mesh, cax=axes.inset_axes((1.03, 0, 0.04, 1)), label=f"{counted} / bin")


def legend(axes: Any, title: str | None = None) -> None:
    """Draw the legend in the upper right corner, with the model first."""
    handles, labels = axes.get_legend_handles_labels()
    axes.legend(handles[::-1], labels[::-1], loc="upper right", title=title, labelspacing=0.25, handlelength=1.6)


def line_at_one(axes: Any) -> None:
    """Mark the ideal response or share."""
    axes.axhline(1, color="0.5", linestyle=":", linewidth=1, zorder=0)


def _centres(axes: Any, edges: np.ndarray) -> np.ndarray:
    return np.sqrt(edges[1:] * edges[:-1]) if axes.get_xscale() == "log" else (edges[1:] + edges[:-1]) / 2
