"""Lays the report out. `tag` escapes whatever is not already markup, so users' text stays text."""

from __future__ import annotations

import base64
import html
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from tf_examples.report.charts import colour, curve_charts, scaling_charts
from tf_examples.report.runs import Run, efficiency, scaling_groups, task_groups

_MOST_CLASSES = 40
_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8"><title>Training report</title>
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1c1c1c; background: white; max-width: 1200px; margin: 2em auto;
  padding: 0 1em; overflow-wrap: anywhere }
h2 { margin-top: 1.8em; border-bottom: 1px solid #ddd }
.wide { overflow-x: auto; margin-bottom: 1em }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: break-word }
th, td { padding: .25em .8em; text-align: left; border-bottom: 1px solid #eee; max-width: 28em }
.settings td { overflow-wrap: anywhere; min-width: 6em }
.confusion td { text-align: right; padding: .25em .5em }
.run { color: white; border-radius: 3px; padding: 0 .45em; margin-right: .4em }
.figures { display: flex; flex-wrap: wrap; gap: 1em; align-items: start }
figure { margin: 0 } figcaption { font-weight: 600 } img { max-width: 100%; max-height: 720px }
</style>"""


class Markup(str):
    pass


def tag(name: str, *children: object, **attributes: str) -> Markup:
    opening = "".join(f' {key.rstrip("_")}="{html.escape(value)}"' for key, value in attributes.items())
    inner = "".join(child if isinstance(child, Markup) else html.escape(str(child)) for child in children)
    return Markup(f"<{name}{opening}>" + ("" if name == "img" else f"{inner}</{name}>"))


def _shown(value: Any) -> Any:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return "" if value is None else value


def _table(head: Iterable[object], rows: Iterable[Sequence[object]]) -> Markup:
    body = (tag("tr", tag("th", first), *(tag("td", _shown(cell)) for cell in cells)) for first, *cells in rows)
    return tag("div", tag("table", tag("tr", *(tag("th", cell) for cell in head)), *body), class_="wide")


def _badge(run: Run) -> Markup:
    return tag("span", run.letter, class_="run", style=f"background: {colour(run)}")


def _side_by_side(
    runs: Sequence[Run], values: Sequence[Mapping[str, Any]], keys: Iterable[str] | None = None
) -> Markup:
    rows = [[key, *(each.get(key) for each in values)] for key in (_every_key(values) if keys is None else keys)]
    return _table(["", *map(_badge, runs)], rows) if rows else tag("p", "None.")


def _every_key(values: Iterable[Mapping[str, Any]]) -> list[str]:
    return list(dict.fromkeys(key for each in values for key in each))


def _differing_keys(runs: Sequence[Run]) -> Iterator[str]:
    """A field that only some tasks have is compared within each of them."""
    for key in _every_key(run.settings for run in runs):
        groups = [runs] if all(key in run.settings for run in runs) else task_groups(runs)
        if any(run.settings.get(key) != group[0].settings.get(key) for group in groups for run in group):
            yield key


def _figures(pictures: Mapping[str, bytes], kind: str) -> Markup:
    figures = (
        tag(
            "figure",
            tag("figcaption", name),
            tag("img", src=f"data:image/{kind};base64,{base64.b64encode(data).decode()}", alt=name),
        )
        for name, data in pictures.items()
    )
    return tag("div", *figures, class_="figures")


def _confusion(classes: Sequence[str], counts: Sequence[Sequence[int]]) -> Iterator[Markup]:
    if len(classes) > _MOST_CLASSES:
        pairs = ((n, classes[a], classes[b]) for a, row in enumerate(counts) for b, n in enumerate(row) if a != b and n)
        yield tag("p", "The commonest confusions:")
        yield _table(["true", "predicted", "count"], ([a, b, n] for n, a, b in sorted(pairs, reverse=True)[:20]))
        return

    def cell(count: int, row: Sequence[int]) -> Markup:
        return tag("td", count, style=f"background: rgb(0 114 178 / {0.6 * count / max(1, sum(row)):.2f})")

    rows = (tag("tr", tag("th", name), *(cell(n, row) for n in row)) for name, row in zip(classes, counts, strict=True))
    head = tag("tr", tag("th", "true \\ predicted"), *(tag("th", name) for name in classes))
    yield tag("div", tag("table", head, *rows, class_="confusion"), class_="wide")


def _sections(runs: Sequence[Run]) -> Iterator[Markup]:
    yield tag("h1", "Training report")
    keys = ("model.name", "task", "run.device", "run.strategy", "run.replicas", "dtype", "batch_size")
    yield _table(
        ["run", "model", "task", "device", "strategy", "replicas", "precision", "batch", "steps", "examples/s"],
        (
            [
                tag("span", _badge(run), run.folder),
                *map(run.settings.get, keys),
                run.result.get("step", "unfinished"),
                run.speed or None,
            ]
            for run in runs
        ),
    )
    # The losses of different tasks share no scale.
    for group in (groups := task_groups(runs)):
        yield tag("h2", "Results", f" of {group[0].settings.get('task')}" * (len(groups) > 1))
        yield _side_by_side(group, [run.result.get("metrics", {}) for run in group])
        yield _figures(curve_charts(group), "svg+xml")
    for group in scaling_groups(runs):
        yield tag("h2", "Scaling of ", group[0].settings.get("model.name"))
        rows = ([_badge(run), run.replicas, run.speed, f"{efficiency(run, group[0]):.0%}"] for run in group)
        yield _table(["run", "replicas", "examples/s", "efficiency"], rows)
        yield _figures(scaling_charts(group), "svg+xml")
    settings = [{key: None if value is None else str(value) for key, value in run.settings.items()} for run in runs]
    if len(runs) > 1:
        yield tag("h2", "Differences in configuration")
        yield tag("div", _side_by_side(runs, settings, _differing_keys(runs)), class_="settings")
    for run in (run for run in runs if run.confusion or run.pictures):
        yield tag("h2", _badge(run), run.folder)
        yield from _confusion(run.confusion["classes"], run.confusion["counts"]) if run.confusion else ()
        yield _figures({path.stem: path.read_bytes() for path in run.pictures}, "png")
    yield tag("h2", "Configuration")
    yield tag("details", tag("summary", "Every field"), _side_by_side(runs, settings), class_="settings")


def render(runs: Sequence[Run]) -> str:
    # A path that is not UTF-8 shows its bytes as escapes.
    return (_HEAD + tag("body", *_sections(runs))).encode(errors="backslashreplace").decode()
