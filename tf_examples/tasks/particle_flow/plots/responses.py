"""The response of jets, of the missing momentum and of the summed momentum: its distribution, median and width."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tf_examples.data.source import Arrays
from tf_examples.tasks.particle_flow.comparison import Comparison
from tf_examples.tasks.particle_flow.events.columns import Jet
from tf_examples.tasks.particle_flow.metrics import LEAST_MISSING_PT
from tf_examples.tasks.particle_flow.plots import bins, marks
from tf_examples.tasks.particle_flow.plots.canvas import Canvas, Plot
from tf_examples.tasks.particle_flow.plots.caption import ETA, MISSING_PT, PT, Caption
from tf_examples.tasks.particle_flow.statistics import Measurement, Pairs, measure_response

# For each reference: what the names of its plots start with, and what the axes call it.
REFERENCES = {"truth": ("", "target"), "gen": ("gen_", "generator")}

# The core reaches this many interquartile ranges to either side of the median.
_CORE_WIDTHS = 3
_TAIL_SHARE = 0.001
_MOMENTUM = r"$|\sum\vec{p}\,|$"


@dataclass(frozen=True)
class _Quantity:
    """One quantity, as each method measures it. `name` and `counted` are words for the axes."""

    pairs: dict[str, Pairs]
    name: str
    reference: str
    counted: str
    note: str


def response_plots(comparison: Comparison, caption: Caption) -> dict[str, Plot]:
    """Return each plot under its name."""
    plots: dict[str, Plot] = {}
    for reference, (prefix, word) in REFERENCES.items():
        methods = comparison.methods(reference)
        if not methods:
            continue
        pairs = {method: comparison.jet_pairs(reference, method) for method in methods}
        jets = _Quantity(pairs, f"jet {PT}", word, "Matched jets", caption.jet_note())
        plots |= _plots_of(jets, f"{prefix}jet", "pt")
        true_eta = comparison.jets[reference][:, Jet.eta]
        eta = {method: true_eta[comparison.matches[reference, method][:, 0]] for method in methods}
        plots |= _curves_of(jets, f"{prefix}jet", "eta", eta, f"{word.capitalize()} jet {ETA}")

        sums = (("met", MISSING_PT, comparison.missing_pt), ("momentum", _MOMENTUM, comparison.momentum))
        for key, name, values in sums:
            if reference in values:
                pairs = {method: comparison.event_pairs(values, reference, method) for method in methods}
                pairs = {method: each.above(LEAST_MISSING_PT) for method, each in pairs.items()}
                note = f"{word.capitalize()} {name} > {LEAST_MISSING_PT:g} GeV"
                plots |= _plots_of(_Quantity(pairs, name, word, "Events", note), prefix + key, key)
    return plots


def _plots_of(quantity: _Quantity, stem: str, axis: str) -> dict[str, Plot]:
    true = {method: pairs.true for method, pairs in quantity.pairs.items()}
    return {
        f"{stem}_response": partial(_distribution, quantity, False),
        f"{stem}_response_core": partial(_distribution, quantity, True),
        **_curves_of(quantity, stem, axis, true, f"{quantity.reference.capitalize()} {quantity.name} [GeV]"),
    }


def _curves_of(quantity: _Quantity, stem: str, axis: str, positions: Arrays, label: str) -> dict[str, Plot]:
    def draw(resolution: bool, canvas: Canvas) -> None:
        axes = canvas.panel(quantity.note)
        response_curves(axes, quantity.pairs, positions, log=axis != "eta", resolution=resolution)
        what = "resolution (IQR / median)" if resolution else "response (median)"
        axes.set(xlabel=label, ylabel=f"{quantity.name[0].upper()}{quantity.name[1:]} {what}")

    return {f"{stem}_response_vs_{axis}": partial(draw, False), f"{stem}_resolution_vs_{axis}": partial(draw, True)}


def response_curves(axes: Any, pairs: dict[str, Pairs], positions: Arrays, log: bool, resolution: bool) -> None:
    """Draw each method's median response, or its resolution, in bins of `positions`, which has one for each pair."""
    axes.set_xscale("log" if log else "linear")
    edges = bins.point_edges(positions.values(), log)
    curves = {}
    for method, each in pairs.items():
        numbers = bins.bin_numbers(positions[method], edges)
        curves[method] = np.full((len(edges) - 1, 3), math.nan)
        for number in range(len(edges) - 1):
            in_bin = each.where(numbers == number)
            median, width = measure_response(in_bin)
            value, error = width if resolution else median
            if len(in_bin) >= bins.LEAST_PER_POINT and math.isfinite(error):
                curves[method][number] = (value, error, error)
    marks.points(axes, edges, curves, from_zero=resolution)
    if not resolution:
        marks.line_at_one(axes)


def _distribution(quantity: _Quantity, core: bool, canvas: Canvas) -> None:
    """The whole response on a logarithmic axis, which shows the tails, or its core on a linear one."""
    responses = {method: pairs.response() for method, pairs in quantity.pairs.items()}
    everything = bins.pooled(responses.values())
    count = bins.histogram_bins(len(everything) // len(responses), most=60)
    edges = bins.linear_edges(everything, count, outside=_TAIL_SHARE)
    note = quantity.note
    if core and len(everything):
        summaries = np.array([pairs.median_and_iqr() for pairs in quantity.pairs.values() if len(pairs)])
        medians, reaches = summaries[:, 0], _CORE_WIDTHS * summaries[:, 1]
        edges = bins.linear_edges(np.maximum(0, [*(medians - reaches), *(medians + reaches)]), count)
        responses = {name: values[(values >= edges[0]) & (values <= edges[-1])] for name, values in responses.items()}
    elif len(everything):
        note += "\nOverflow in end bins"

    # Against the generator, the target's peak can be so sharp that it would flatten the others.
    peaks = {name: bins.bin_counts(values, edges).max() for name, values in responses.items()}
    highest = max(1, *(peak for name, peak in peaks.items() if name != "truth"))
    if core and peaks.get("truth", 0) > 2 * highest:
        del responses["truth"]
        note += "\nTarget too sharp to show"

    axes = canvas.panel(note)
    remarks = {method: _remark(*measure_response(pairs)) for method, pairs in quantity.pairs.items()}
    marks.histograms(axes, responses, edges, log=not core, remarks=remarks)
    marks.legend(axes, title="median, IQR / median")
    axes.set(xlabel=f"Reconstructed / {quantity.reference} {quantity.name}", ylabel=f"{quantity.counted} / bin")


def _remark(median: Measurement, resolution: Measurement) -> str:
    if not math.isfinite(resolution.error):
        return ": too few"
    # The error is in units of the last digit, as in 0.052(2).
    return f": {median.value:.3f}, {resolution.value:.3f}({max(1, round(resolution.error * 1000))})"
