"""The report's charts, as SVG. Runs appear by their letters."""

from __future__ import annotations

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tf_examples.errors import import_extra
from tf_examples.report.runs import Run, efficiency

# These can be told apart with any common kind of colour blindness.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
_LINE_STYLES = {"train": "-", "eval": "o--"}
_NOT_CURVES = ("step", "split", "time")
_MAX_POINTS = 1000
_CHART_INCHES = (4, 2.6)
_LEGEND_ROWS = 8


@dataclass(frozen=True)
class _Curve:
    run: Run
    split: str
    steps: list[int]
    values: list[float]


def colour(run: Run) -> str:
    """Return the colour that a run has throughout the page."""
    number = ord(run.letter) - ord("A")
    return _COLOURS[number % len(_COLOURS)]


def curve_charts(runs: Sequence[Run]) -> dict[str, bytes]:
    """Return a chart, by name, for each logged number that changes in the course of some run."""
    charts = {}
    for name in _logged_names(runs):
        curves = _curves_of(runs, name)
        if any(len(set(curve.values)) > 1 for curve in curves):
            charts[name] = _curve_chart(curves)
    return charts


def _logged_names(runs: Sequence[Run]) -> list[str]:
    names: dict[str, None] = {}
    for run in runs:
        for record in run.curves:
            names.update(dict.fromkeys(record))
    return [name for name in names if name not in _NOT_CURVES]


def _curves_of(runs: Sequence[Run], name: str) -> list[_Curve]:
    curves = []
    for run in runs:
        with_number = [record for record in run.curves if isinstance(record.get(name), int | float)]
        for split in _LINE_STYLES:
            records = [record for record in with_number if record["split"] == split]
            if records:
                steps = [record["step"] for record in records]
                values = [record[name] for record in records]
                curves.append(_Curve(run, split, steps, values))
    return curves


def _curve_chart(curves: Sequence[_Curve]) -> bytes:
    axes = _new_axes("step")
    for curve in curves:
        stride = 1 + len(curve.steps) // _MAX_POINTS
        axes.plot(
            curve.steps[::stride],
            curve.values[::stride],
            _LINE_STYLES[curve.split],
            color=colour(curve.run),
            markersize=4,
            label=f"{curve.run.letter} {curve.split}",
        )
    return _as_svg(axes)


def scaling_charts(group: Sequence[Run]) -> dict[str, bytes]:
    """Return charts, by name, of speed and efficiency against replicas, for one of `scaling_groups`."""
    base = group[0]
    speeds = [run.speed for run in group]
    ideal_speeds = [base.speed * run.replicas / base.replicas for run in group]
    percentages = [100 * efficiency(run, base) for run in group]
    ideal_percentages = [100.0 for _ in group]
    return {
        "examples a second": _scaling_chart(group, speeds, ideal_speeds),
        "scaling efficiency, %": _scaling_chart(group, percentages, ideal_percentages),
    }


def _scaling_chart(group: Sequence[Run], values: Sequence[float], ideal_values: Sequence[float]) -> bytes:
    axes = _new_axes("replicas")
    axes.plot([run.replicas for run in group], ideal_values, ":", color="grey", label="ideal")
    for run, value in zip(group, values, strict=True):
        axes.plot(run.replicas, value, "o", color=colour(run), label=run.letter)
    axes.set_ylim(bottom=0)
    return _as_svg(axes)


def _new_axes(x_label: str) -> Any:
    figure = import_extra("matplotlib.figure", "plots").Figure(_CHART_INCHES, layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e8e8e8")
    axes.set_xlabel(x_label)
    axes.xaxis.get_major_locator().set_params(integer=True, nbins=5)
    return axes


def _as_svg(axes: Any) -> bytes:
    axes.legend(frameon=False, fontsize="small", ncols=1 + len(axes.lines) // _LEGEND_ROWS)
    file = io.BytesIO()
    axes.figure.savefig(file, format="svg", metadata={"Date": None})
    return file.getvalue()
