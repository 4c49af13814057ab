"""The spectra of jets and of the missing momentum, and how many jets are found and are real."""

from __future__ import annotations

from functools import partial

import numpy as np

from tf_examples.data.source import Arrays
from tf_examples.tasks.particle_flow.comparison import Comparison
from tf_examples.tasks.particle_flow.events.columns import Jet
from tf_examples.tasks.particle_flow.events.jets import MATCH_DISTANCE
from tf_examples.tasks.particle_flow.plots import bins, marks
from tf_examples.tasks.particle_flow.plots.canvas import Canvas, Plot
from tf_examples.tasks.particle_flow.plots.caption import ETA, MISSING_PT, PT, Caption
from tf_examples.tasks.particle_flow.plots.responses import REFERENCES

_AXES = {Jet.pt: f"jet {PT} [GeV]", Jet.eta: f"jet {ETA}"}
_EDGES = {"pt": bins.log_edges, "eta": bins.symmetric_edges, "met": bins.linear_edges}


def jet_plots(comparison: Comparison, caption: Caption) -> dict[str, Plot]:
    """Return each plot under its name."""
    note = caption.jet_note()
    pt = {name: jets[:, Jet.pt] for name, jets in comparison.jets.items()}
    eta = {name: jets[:, Jet.eta] for name, jets in comparison.jets.items()}
    plots: dict[str, Plot] = {
        "jet_pt": partial(spectrum, pt, "pt", f"Jet {PT} [GeV]", "Jets", note),
        "jet_eta": partial(spectrum, eta, "eta", f"Jet {ETA}", "Jets", note),
        "met": partial(spectrum, comparison.missing_pt, "met", f"{MISSING_PT} [GeV]", "Events", ""),
    }
    for reference, (prefix, _) in REFERENCES.items():
        if comparison.methods(reference):
            for column in _AXES:
                for kind in ("efficiency", "purity"):
                    plot = partial(_matched_share, comparison, reference, kind, column, note)
                    plots[f"{prefix}jet_{kind}_vs_{column.name}"] = plot
    return plots


def spectrum(values: Arrays, column: str, label: str, counted: str, note: str, canvas: Canvas) -> None:
    """Draw each method's distribution of `pt`, `eta` or `met`, above its ratio to the generator's or the target's."""
    axes, strip = canvas.panel_and_ratio(note)
    everything = bins.pooled(values.values())
    edges = _EDGES[column](everything, bins.histogram_bins(len(everything) // len(values)))
    axes.set_xscale("log" if column == "pt" else "linear")
    marks.histograms(axes, values, edges)
    marks.ratios(strip, values, edges, "gen" if "gen" in values else "truth")
    axes.set_ylabel(f"{counted} / bin")
    strip.set_xlabel(label)


def _matched_share(comparison: Comparison, reference: str, kind: str, column: Jet, note: str, canvas: Canvas) -> None:
    """Efficiency is the share of the reference's jets that are matched, and purity that of the method's."""
    _, word = REFERENCES[reference]
    positions = {}
    matched = {}
    for method in comparison.methods(reference):
        true_rows, rows = comparison.matches[reference, method].T
        jets = comparison.jets[reference if kind == "efficiency" else method]
        positions[method] = jets[:, column]
        matched[method] = np.isin(np.arange(len(jets)), true_rows if kind == "efficiency" else rows)
    axes = canvas.panel(f"{note}\nMatched to {word}, $\\Delta R$ < {MATCH_DISTANCE:g}")
    marks.shares(axes, positions, matched, log=column == Jet.pt)
    owner = word.capitalize() if kind == "efficiency" else "Reconstructed"
    axes.set(xlabel=f"{owner} {_AXES[column]}", ylabel=f"Jet {kind}")
