"""Fills in `templates/report.html`. Jinja escapes every value, so users' text stays text."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from tf_examples.config.directions import is_minimized
from tf_examples.report import charts, confusion
from tf_examples.report.ranking import Ranking, as_text, metrics_of
from tf_examples.report.runs import Run, all_keys, differing_keys, efficiency, is_number, scaling_groups

_SCRIPT = Path(__file__).parent / "templates" / "page.js"
# What a reader needs to know of a run, by its key in `config.yaml`.
_FACTS = {
    "model.name": "model",
    "run.parameters": "parameters",
    "run.device": "device",
    "run.strategy": "strategy",
    "run.replicas": "replicas",
    "dtype": "precision",
    "batch_size": "batch",
}
_CAPTIONS = {
    "ap": "Average precision",
    "ap50": "Average precision at IoU 0.5",
    "examples_per_second": "Examples a second",
    "miou": "Mean IoU",
    "top5_accuracy": "Top-5 accuracy",
}
_ABBREVIATIONS = ("ap", "ap50", "auc", "bleu", "f1", "iou", "iqr", "mae", "met", "mse", "psnr", "rmse")


def render(rankings: Sequence[Ranking]) -> str:
    """Return the report as one HTML page that needs no other file.

    Example:
        >>> page = render([rank_runs(read_runs([Path("runs/one-rank"), Path("runs/two-ranks")]))])
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tf_examples.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(base64=_base64, caption=_caption, duration=_duration, number=_number, setting=as_text)
    environment.globals.update(
        best_value=_best_value,
        charts=charts,
        colours=charts.colours_of(rankings),
        confusion=confusion,
        efficiency=efficiency,
        metric_names=_metric_names,
        metrics_of=metrics_of,
        shared_facts=_shared_facts,
    )
    runs = [run for ranking in rankings for run in ranking.runs]
    script = _SCRIPT.read_text(encoding="utf-8")
    page = environment.get_template("report.html").render(
        rankings=rankings,
        runs=runs,
        scaling_groups=[] if rankings[0].is_search else scaling_groups(runs),
        setting_keys=all_keys(run.settings for run in runs),
        differing_keys=differing_keys(runs),
        script=script,
        # The page's policy lets this script run, and no other.
        script_hash=_base64(hashlib.sha256(script.encode()).digest()),
    )
    return printable(page)


def printable(text: str) -> str:
    """Return text that can be written as UTF-8. A path that is not UTF-8 shows its bytes as escapes."""
    return text.encode(errors="backslashreplace").decode()


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode("ascii")


def _number(value: Any) -> str:
    if not is_number(value):
        return as_text(value)
    if isinstance(value, int) or 1000 <= abs(value) < 1e7:
        return f"{value:,.0f}"
    return f"{value:.4g}"


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def _caption(name: str) -> str:
    """`gradient_norm` becomes `Gradient norm`, and `dice/liver` becomes `Dice: liver`."""
    main_name, _, detail = name.partition("/")
    words = " ".join(word.upper() if word in _ABBREVIATIONS else word for word in main_name.split("_"))
    caption = _CAPTIONS.get(main_name, words[:1].upper() + words[1:])
    return f"{caption}: {detail}" if detail else caption


def _metric_names(runs: Sequence[Run]) -> list[str]:
    return all_keys(metrics_of(run) for run in runs)


def _shared_facts(runs: Sequence[Run]) -> dict[str, Any]:
    """What is the same in all runs is said once, and takes no column."""
    facts = {}
    for key, name in _FACTS.items():
        values = [run.settings.get(key) for run in runs]
        if values and values[0] is not None and all(value == values[0] for value in values):
            facts[name] = values[0]
    return facts


def _best_value(ranking: Ranking, name: str) -> float | None:
    """The best of the finished runs' values of a metric. None if there is nothing to compare, or no direction."""
    values = [metrics_of(run).get(name) for run in ranking.runs if run.result]
    numbers: list[Any] = [value for value in values if is_number(value)]
    lower_is_better = is_minimized(name, {ranking.metric: ranking.direction == "min"})
    if len(set(numbers)) < 2 or lower_is_better is None:
        return None
    return min(numbers) if lower_is_better else max(numbers)
