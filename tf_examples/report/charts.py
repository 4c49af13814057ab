"""The report's charts, as SVG. Runs appear by their letters."""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import Any

from tf_examples.errors import import_extra
from tf_examples.report.runs import Run, efficiency

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
_NOT_CURVES = ("step", "split", "time")
_MOST_POINTS = 1000


def colour(run: Run) -> str:
    return _COLOURS[(ord(run.letter) - ord("A")) % len(_COLOURS)]


def _axes(label: str) -> Any:
    axes = import_extra("matplotlib.figure", "plots").Figure((4, 2.6), layout="constrained").subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e8e8e8")
    axes.set_xlabel(label)
    axes.xaxis.get_major_locator().set_params(integer=True, nbins=5)
    return axes


def _svg(axes: Any) -> bytes:
    axes.legend(frameon=False, fontsize="small", ncols=1 + len(axes.lines) // 8)
    axes.figure.savefig(file := io.BytesIO(), format="svg", metadata={"Date": None})
    return file.getvalue()


def curve_charts(runs: Sequence[Run]) -> dict[str, bytes]:
    """One for each logged number that has more than one value somewhere."""
    names = dict.fromkeys(name for run in runs for record in run.curves for name in record if name not in _NOT_CURVES)
    charts = {}
    for name in names:
        lines = [
            (
                run,
                split,
                [
                    (r["step"], r[name])
                    for r in run.curves
                    if r["split"] == split and isinstance(r.get(name), int | float)
                ],
            )
            for run in runs
            for split in ("train", "eval")
        ]
        if any(len({value for _, value in points}) > 1 for _, _, points in lines):
            axes = _axes("step")
            for run, split, points in (line for line in lines if line[2]):
                steps, values = zip(*points[:: 1 + len(points) // _MOST_POINTS], strict=True)
                style = "-" if split == "train" else "o--"
                axes.plot(steps, values, style, color=colour(run), markersize=4, label=f"{run.letter} {split}")
            charts[name] = _svg(axes)
    return charts


def scaling_charts(group: Sequence[Run]) -> dict[str, bytes]:
    base, counts, charts = group[0], [run.replicas for run in group], {}
    for name, values, ideal in (
        ("examples a second", [run.speed for run in group], [base.speed * n / base.replicas for n in counts]),
        ("scaling efficiency, %", [100 * efficiency(run, base) for run in group], [100.0] * len(group)),
    ):
        axes = _axes("replicas")
        axes.plot(counts, ideal, ":", color="grey", label="ideal")
        for run, value in zip(group, values, strict=True):
            axes.plot(run.replicas, value, "o", color=colour(run), label=run.letter)
        axes.set_ylim(bottom=0)
        charts[name] = _svg(axes)
    return charts
