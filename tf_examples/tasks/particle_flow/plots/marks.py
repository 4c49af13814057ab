"""Histograms, points and maps with their statistical errors. Each method has one colour and marker on every plot."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tf_examples.data.source import Arrays
from tf_examples.errors import import_extra
from tf_examples.tasks.particle_flow.plots.bins import bin_counts, bin_numbers, point_edges, pooled


class Look(NamedTuple):
    """How one method is drawn."""

    label: str
    color: str
    marker: str
    line: str
    is_filled: bool = False

    def marker_style(self) -> dict[str, Any]:
        """Return the arguments of `errorbar`. Only the model's markers are solid."""
        inside = self.color if self.line == "-" else "white"
        return {"fmt": self.marker, "color": self.color, "markerfacecolor": inside, "markersize": 7, "elinewidth": 1.4}


# From the back to the front. The colours are Petroff's, which colour-blind readers can tell apart.
LOOKS = {
    "inputs": Look("Elements", "#717581", "D", "-", is_filled=True),
    "gen": Look("Generator", "#717581", "D", ":", is_filled=True),
    "truth": Look("Target", "#f89c20", "^", "-."),
    "baseline": Look("PF (rules)", "#5790fc", "s", "--"),
    "model": Look("MLPF", "#e42536", "o", "-"),
}
# The inches at the top of a panel that are kept for the notes and the legend.
_HEADROOM = 1.35
_ONE_SIGMA_TAIL = 0.158655


def histograms(axes: Any, values: Arrays, edges: np.ndarray, log: bool = True, remarks: Mapping[str, str] = {}) -> None:
    """Draw a histogram for each method, with its errors. `remarks` follow the methods' names in the legend."""
    mplhep = import_extra("mplhep", "mlpf")
    counts = {name: bin_counts(values[name], edges) for name in LOOKS if name in values}
    for name, heights in counts.items():
        look = LOOKS[name]
        if look.is_filled:
            axes.stairs(heights, edges, fill=True, color=look.color, alpha=0.2, linewidth=0)
        style = {"color": look.color, "linestyle": look.line, "linewidth": 1.8}
        mplhep.histplot(heights, edges, yerr=False, histtype="step", flow="none", ax=axes, **style)
        shown = np.where(heights > 0, heights, np.nan)
        axes.errorbar(_centres(axes, edges), shown, np.sqrt(shown), fmt="none", color=look.color, elinewidth=1)
        axes.plot([], [], label=look.label + remarks.get(name, ""), **style)
    _span(axes, edges)
    highest = max(1, *(heights.max() for heights in counts.values()))
    if log:
        axes.set_yscale("log")
        axes.set_ylim(0.5, 0.5 * max(2 * highest, 10) ** (1 / _filled_share(axes)))
    else:
        axes.set_ylim(0, (highest + np.sqrt(highest)) / _filled_share(axes))
    legend(axes)


def ratios(axes: Any, values: Arrays, edges: np.ndarray, reference: str) -> None:
    """Draw each method's histogram divided by the reference's, whose own error is a band around 1."""
    true = bin_counts(values[reference], edges)
    true = np.where(true > 0, true, np.nan)
    band = 1 / np.sqrt(true)
    axes.bar(edges[:-1], 2 * band, np.diff(edges), 1 - band, align="edge", color="0.85", linewidth=0)
    line_at_one(axes)
    distances = [band]
    for name, look in LOOKS.items():
        if name in values and name != reference:
            counts = bin_counts(values[name], edges)
            style = look.marker_style() | {"markersize": 4, "elinewidth": 1}
            axes.errorbar(_centres(axes, edges), counts / true, np.sqrt(counts) / true, **style)
            distances.append(np.abs(counts / true - 1))
    # A few nearly empty bins should not set the scale.
    reach = np.clip(1.5 * np.quantile([0, *pooled(distances)], 0.9), 0.1, 0.95)
    axes.set(ylim=(1 - reach, 1 + reach))
    axes.set_ylabel(f"Ratio to\n{LOOKS[reference].label.lower()}", loc="center", fontsize=15)
    _span(axes, edges)


def points(axes: Any, edges: np.ndarray, curves: Arrays, from_zero: bool = False) -> None:
    """Draw a value for each bin and method. A curve is [bins, 3]: the value, and its errors downwards and upwards."""
    ends = []
    for name, look in LOOKS.items():
        if name not in curves:
            continue
        values, down, up = curves[name].T
        centres = _centres(axes, edges)
        widths = (centres - edges[:-1], edges[1:] - centres)
        axes.errorbar(centres, values, (down, up), widths, label=look.label, **look.marker_style())
        ends += [values, values - down, values + up]

    shown = pooled(ends)
    low, high = (shown.min(), shown.max()) if len(shown) else (0, 1)
    if not len(shown):
        axes.text(0.5, 0.4, "Too few entries", transform=axes.transAxes, ha="center", color="0.4")
    span = max(high - low, 0.02)
    bottom = 0 if from_zero else low - 0.08 * span
    axes.set_ylim(bottom, bottom + (low + span - bottom) / _filled_share(axes))
    _span(axes, edges)
    legend(axes)


def shares(axes: Any, positions: Arrays, passed: Arrays, log: bool) -> None:
    """Draw the share of each method's entries that passed, against their position, with Clopper-Pearson errors."""
    axes.set_xscale("log" if log else "linear")
    edges = point_edges(positions.values(), log)
    curves = {}
    for name, values in positions.items():
        curves[name] = binomial_shares(bin_counts(values[passed[name]], edges), bin_counts(values, edges))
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


def _filled_share(axes: Any) -> float:
    height = axes.get_position().height * axes.figure.get_figheight()
    return float(1 - _HEADROOM / height)


def _span(axes: Any, edges: np.ndarray) -> None:
    """Show just the bins. A short logarithmic axis is labelled 5, 10, 20, since it holds few powers of ten."""
    axes.set_xlim(edges[0], edges[-1])
    if axes.get_xscale() == "log" and edges[-1] < 300 * edges[0]:
        ticker = import_extra("matplotlib.ticker", "plots")
        axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(ticker.NullFormatter())


def _centres(axes: Any, edges: np.ndarray) -> np.ndarray:
    return np.sqrt(edges[1:] * edges[:-1]) if axes.get_xscale() == "log" else (edges[1:] + edges[:-1]) / 2
