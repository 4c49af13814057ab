"""The report's charts, as SVG. Runs appear by their labels, in the colours that the page gives them."""

from __future__ import annotations

import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tf_examples.errors import import_extra
from tf_examples.report.axes import Axis, choose_axis, spans_decades
from tf_examples.report.ranking import Ranking, as_text
from tf_examples.report.runs import Run, all_keys, efficiency, is_number

# These can be told apart with any common kind of colour blindness.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333")
GREY = "#999999"
_LINE_STYLES = {"train": "-", "eval": "o--"}
_NOT_CURVES = ("step", "split", "time")
_MAX_POINTS = 400
_MAX_SETTING_CHARTS = 12
_MAX_TICK_LENGTH = 24
# A logarithmic axis that spans less than this factor is labelled 0.2, 0.5, 1, and not in powers of ten.
_PLAIN_TICKS_SPAN = 500
_CHART_INCHES = (4, 2.6)
# SVG's unit, so that Matplotlib's pixels are the picture's own coordinates.
_POINTS_PER_INCH = 72
_NO_METADATA = dict.fromkeys(("Date", "Creator", "Format", "Type"))


@dataclass(frozen=True)
class CurveChart:
    """The curves of one logged number.

    Attributes:
        name: What the number is called.
        axis: Its vertical axis.
        svg: An `<svg>` element, in which a run's lines have `data-run`. It holds no text of the user's.
        lines: For the page's script, each line's `run`, `split` and `points`, which are [x, y, step, value].
    """

    name: str
    axis: Axis
    svg: str
    lines: list[dict[str, Any]]


def colours_of(rankings: Sequence[Ranking]) -> dict[str, str]:
    """Return each run's colour, under its label. Where colours run out, the poorer runs of a ranking are grey."""
    colours = {}
    for ranking in rankings:
        for place, run in enumerate(ranking.runs):
            colours[run.label] = _COLOURS[place] if place < len(_COLOURS) else GREY
    return colours


def curve_charts(runs: Sequence[Run], colours: Mapping[str, str]) -> list[CurveChart]:
    """Return a chart for each logged number that changes in the course of some run. The best run comes first."""
    records = [record for run in runs for record in run.curves]
    # What is evaluated matters most, so it comes first.
    names = all_keys(sorted(records, key=lambda record: record["split"] != "eval"))
    charts = []
    for name in names:
        if name in _NOT_CURVES:
            continue
        curves = {(run.label, split): run.logged(name, split) for run in runs for split in _LINE_STYLES}
        curves = {key: curve for key, curve in curves.items() if curve}
        if any(len(set(curve.values())) > 1 for curve in curves.values()):
            charts.append(_curve_chart(name, curves, colours))
    return charts


def _curve_chart(name: str, curves: dict[tuple[str, str], dict[int, float]], colours: Mapping[str, str]) -> CurveChart:
    values_by_run: dict[str, list[float]] = {}
    for (label, _), curve in curves.items():
        values_by_run.setdefault(label, []).extend(curve.values())
    axis = choose_axis(name, values_by_run)
    axes = _new_axes("step", axis)
    axes.xaxis.get_major_locator().set_params(integer=True, nbins=5)
    drawn = {key: _thinned(list(curve.items())) for key, curve in curves.items()}
    # The best run is drawn last, on top.
    for (label, split), points in reversed(drawn.items()):
        steps, values = zip(*points, strict=True)
        style = {"color": colours[label], "markersize": 3, "linewidth": 1.2}
        axes.plot(steps, _near(values, axis), _LINE_STYLES[split], gid=f"run-{label}", **style)

    document = _as_svg(axes).decode()
    svg = re.sub(r'id="run-(\w+)"', r'data-run="\1"', document[document.index("<svg") :])
    lines = [
        {"run": label, "split": split, "points": _placed(points, axes, axis)}
        for (label, split), points in drawn.items()
    ]
    return CurveChart(name, axis, svg, lines)


def _thinned(points: list[tuple[int, float]]) -> list[tuple[int, float]]:
    stride = 1 + len(points) // _MAX_POINTS
    return [*points[:-1:stride], points[-1]]


def _near(values: Sequence[float], axis: Axis) -> list[float]:
    """Browsers draw nothing of a line that has a point very far outside the picture."""
    reach = 100 * (axis.high - axis.low)
    lowest = axis.low / 100 if axis.log else axis.low - reach
    return [min(max(value, lowest), axis.high + reach) for value in values]


def _placed(points: Sequence[tuple[int, float]], axes: Any, axis: Axis) -> list[list[float]]:
    """Each point with its place in the picture. One that is off the chart is placed on its edge."""
    height = _CHART_INCHES[1] * _POINTS_PER_INCH
    places = axes.transData.transform([(step, min(max(value, axis.low), axis.high)) for step, value in points])
    return [
        [round(float(x), 1), round(height - float(y), 1), step, float(f"{value:.5g}")]
        for (x, y), (step, value) in zip(places, points, strict=True)
    ]


def setting_charts(ranking: Ranking) -> dict[str, bytes]:
    """Return charts, by swept key, of each trial's score against its value of that key."""
    scores = {entry.label: [entry.score] for entry in ranking.entries if entry.score is not None}
    if not scores:
        return {}
    axis = choose_axis(ranking.metric, scores)
    return {key: _setting_chart(ranking, key, axis) for key in ranking.keys[:_MAX_SETTING_CHARTS]}


def _setting_chart(ranking: Ranking, key: str, axis: Axis) -> bytes:
    axes = _new_axes("", axis)
    axes.set_ylabel(ranking.metric, parse_math=False)
    entries = [entry for entry in ranking.entries if entry.state != "running" and key in entry.settings]
    places = _places_along([entry.settings[key] for entry in entries], axes)
    worst = axis.high if ranking.direction == "min" else axis.low
    points: dict[str, list[tuple[float, float]]] = {"pruned": [], "complete": [], "lost": [], "best": []}
    for place, entry in zip(places, entries, strict=True):
        if entry.score is None or entry.label in axis.cut:
            points["lost"].append((place, worst))
        else:
            points["best" if entry is ranking.winner else entry.state].append((place, entry.score))
    styles: dict[str, dict[str, Any]] = {
        "pruned": {"marker": "o", "color": GREY, "fillstyle": "none"},
        "complete": {"marker": "o", "color": _COLOURS[0]},
        "lost": {"marker": "x", "color": _COLOURS[1]},
        "best": {"marker": "*", "color": _COLOURS[0], "markersize": 14},
    }
    for kind, found in points.items():
        if found:
            axes.plot(*zip(*found, strict=True), linestyle="none", clip_on=False, **styles[kind])
    return _as_svg(axes)


def _places_along(values: Sequence[Any], axes: Any) -> list[float]:
    """Lay out the horizontal axis for a setting's values, and return the place of each."""
    if values and all(map(is_number, values)):
        if spans_decades(values):
            axes.set_xscale("log")
        return list(values)
    texts = [as_text(value) or "null" for value in values]
    names = sorted(set(texts))
    short_names = [name[:_MAX_TICK_LENGTH] for name in names]
    is_crowded = sum(map(len, short_names)) > _MAX_TICK_LENGTH
    slant = {"rotation": 20, "ha": "right"} if is_crowded else {}
    axes.set_xticks(range(len(names)), short_names, parse_math=False, **slant)
    axes.set_xlim(-0.5, max(1, len(names)) - 0.5)
    return [names.index(text) for text in texts]


def scaling_charts(group: Sequence[Run], colours: Mapping[str, str]) -> dict[str, bytes]:
    """Return charts, by name, of speed and efficiency against replicas, for one of `scaling_groups`."""
    base = group[0]
    speeds = [run.speed for run in group]
    ideal_speeds = [base.speed * run.replicas / base.replicas for run in group]
    percentages = [100 * efficiency(run, base) for run in group]
    ideal_percentages = [100.0 for _ in group]
    return {
        "Examples a second": _scaling_chart(group, colours, speeds, ideal_speeds),
        "Scaling efficiency, %": _scaling_chart(group, colours, percentages, ideal_percentages),
    }


def _scaling_chart(
    group: Sequence[Run], colours: Mapping[str, str], values: Sequence[float], ideal_values: Sequence[float]
) -> bytes:
    axes = _new_axes("replicas", Axis(0, 1.05 * max(*values, *ideal_values), log=False, cut=[]))
    axes.xaxis.get_major_locator().set_params(integer=True, nbins=5)
    axes.plot([run.replicas for run in group], ideal_values, ":", color="grey", label="ideal")
    for run, value in zip(group, values, strict=True):
        axes.plot(run.replicas, value, "o", color=colours[run.label], label=run.label)
    axes.legend(frameon=False, fontsize="small", ncols=1 + len(group) // len(_COLOURS))
    return _as_svg(axes)


def _new_axes(x_label: str, vertical: Axis) -> Any:
    figure = import_extra("matplotlib.figure", "plots").Figure(_CHART_INCHES, _POINTS_PER_INCH, layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e8e8e8")
    axes.set_xlabel(x_label)
    if vertical.log:
        axes.set_yscale("log")
        if vertical.high < _PLAIN_TICKS_SPAN * vertical.low:
            axes.yaxis.get_major_locator().set_params(subs=(1, 2, 5))
            axes.yaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
    axes.set_ylim(vertical.low, vertical.high)
    return axes


def _as_svg(axes: Any) -> bytes:
    file = io.BytesIO()
    axes.figure.savefig(file, format="svg", metadata=_NO_METADATA)
    return file.getvalue()
