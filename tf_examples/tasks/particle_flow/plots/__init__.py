"""Plots of a `Comparison`, as PNG and PDF.

`canvas.py` and `caption.py` make a labelled figure, and `marks.py` draws histograms and points on it. The plots are
listed at the top of `responses.py`, `jets.py` and `particles.py`.
"""

from __future__ import annotations

import fnmatch
from collections.abc import Sequence
from pathlib import Path

from tf_examples.console import progress_bar
from tf_examples.errors import UsageError, suggest
from tf_examples.tasks.particle_flow.comparison import Comparison
from tf_examples.tasks.particle_flow.plots.canvas import canvas_for
from tf_examples.tasks.particle_flow.plots.caption import Caption
from tf_examples.tasks.particle_flow.plots.jets import jet_plots
from tf_examples.tasks.particle_flow.plots.particles import particle_plots
from tf_examples.tasks.particle_flow.plots.responses import response_plots

# What a training run draws at its end. A `*` takes in the version against the generator's truth, if there is one.
HEADLINE = ("*jet_response", "*jet_resolution_vs_pt", "met_response", "confusion_model")


def draw_plots(comparison: Comparison, caption: Caption, folder: Path, only: Sequence[str] = ("*",)) -> list[Path]:
    """Write plots into a folder, and return their files.

    Args:
        comparison: The events.
        caption: What the labels say.
        folder: It is made if need be.
        only: Patterns for the names of the plots to draw, such as `jet_*`.
    """
    plots = response_plots(comparison, caption) | jet_plots(comparison, caption) | particle_plots(comparison, caption)
    for pattern in only:
        if not fnmatch.filter(plots, pattern):
            raise UsageError(f"no plot of these events is called {pattern}; {suggest(pattern, plots)}")
    chosen = [name for name in plots if any(fnmatch.fnmatch(name, pattern) for pattern in only)]

    files = []
    with progress_bar(len(chosen), "drawing", "plot") as bar:
        for name in chosen:
            with canvas_for(folder / name, caption.heading(comparison.event_count)) as canvas:
                plots[name](canvas)
            files += canvas.files
            bar.update()
    return files
