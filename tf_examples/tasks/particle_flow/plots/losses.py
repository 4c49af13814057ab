"""The curves of the loss and of each of its terms."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tf_examples.tasks.particle_flow.plots.canvas import Heading, canvas_for

_STYLES = {
    "train": {"label": "Training", "color": "#5790fc"},
    "eval": {"label": "Evaluation", "color": "#e42536", "marker": "o"},
}


def draw_losses(curves: Mapping[str, Sequence[Mapping[str, Any]]], model: str, stem: Path) -> list[Path]:
    """Draw a panel for each term, and return the files.

    Args:
        curves: The logged records under `train` and `eval`.
        model: The model's name, for the heading.
        stem: The files' path, without a suffix.
    """
    records = [record for split in _STYLES for record in curves[split]]
    terms = list(dict.fromkeys(key for record in records for key in record if key.split("/")[0] == "loss"))
    if not terms:
        return []
    steps = max(record["step"] for record in records)
    with canvas_for(stem, Heading("MLPF", "Training curves", f"{model}, {steps:,} steps")) as canvas:
        panels = canvas.grid([term.removeprefix("loss/") if term != "loss" else "Total" for term in terms])
        for term, axes in zip(terms, panels, strict=True):
            values = []
            for split, style in _STYLES.items():
                shown = [record for record in curves[split] if record.get(term) is not None]
                values += [record[term] for record in shown]
                axes.plot([record["step"] for record in shown], [record[term] for record in shown], **style)
            spans_a_decade = bool(values) and 0 < 10 * min(values) < max(values)
            axes.set(xlabel="Step", ylabel="Loss", yscale="log" if spans_a_decade else "linear")
        panels[0].legend()
    return canvas.files
