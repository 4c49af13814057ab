"""Fills in `templates/report.html`. Jinja escapes every value, so users' text stays text."""

from __future__ import annotations

import base64
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jinja2

from tf_examples.report.charts import colour, curve_charts, scaling_charts
from tf_examples.report.runs import Run, efficiency, scaling_groups, task_groups

# With more classes than this, the commonest confusions are listed in place of the matrix.
_MAX_MATRIX_CLASSES = 40
_MAX_LISTED_CONFUSIONS = 20


class _Confusion(NamedTuple):
    examples: int
    true_class: str
    predicted_class: str


def render(runs: Sequence[Run]) -> str:
    """Return the report as one HTML page that needs no other file.

    Example:
        >>> page = render(read_runs([Path("runs/one-rank"), Path("runs/two-ranks")]))
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tf_examples.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(base64=_base64, number=_format_number, setting=_format_setting)
    environment.globals.update(
        colour=colour,
        commonest_confusions=_commonest_confusions,
        curve_charts=curve_charts,
        efficiency=efficiency,
        max_matrix_classes=_MAX_MATRIX_CLASSES,
        metric_names=_metric_names,
        scaling_charts=scaling_charts,
    )
    page = environment.get_template("report.html").render(
        runs=runs,
        task_groups=task_groups(runs),
        scaling_groups=scaling_groups(runs),
        setting_keys=_all_keys(run.settings for run in runs),
        differing_keys=_differing_keys(runs),
    )
    # A path that is not UTF-8 shows its bytes as escapes.
    return page.encode(errors="backslashreplace").decode()


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode("ascii")


def _format_number(value: Any) -> str:
    if not isinstance(value, float):
        return _format_setting(value)
    if abs(value) >= 1000:
        return f"{value:,.0f}"
    return f"{value:.4g}"


def _format_setting(value: Any) -> str:
    return "" if value is None else str(value)


def _all_keys(mappings: Iterable[Mapping[str, Any]]) -> list[str]:
    keys: dict[str, None] = {}
    for mapping in mappings:
        keys.update(dict.fromkeys(mapping))
    return list(keys)


def _metric_names(runs: Sequence[Run]) -> list[str]:
    return _all_keys(run.result.get("metrics", {}) for run in runs)


def _differing_keys(runs: Sequence[Run]) -> list[str]:
    """Return the settings in which runs differ. One that only some tasks have is compared within each task."""
    keys = []
    for key in _all_keys(run.settings for run in runs):
        is_shared = all(key in run.settings for run in runs)
        groups = [list(runs)] if is_shared else task_groups(runs)
        if any(_differs(group, key) for group in groups):
            keys.append(key)
    return keys


def _differs(runs: Sequence[Run], key: str) -> bool:
    first_value = runs[0].settings.get(key)
    return any(run.settings.get(key) != first_value for run in runs)


def _commonest_confusions(classes: Sequence[str], counts: Sequence[Sequence[int]]) -> list[_Confusion]:
    confusions = []
    for true_index, row in enumerate(counts):
        for predicted_index, count in enumerate(row):
            if count and predicted_index != true_index:
                confusions.append(_Confusion(count, classes[true_index], classes[predicted_index]))
    return sorted(confusions, reverse=True)[:_MAX_LISTED_CONFUSIONS]
