"""Tells which of a model's layers came from `--weights`, which are new, and what the checkpoint had left over."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import keras

from tf_examples.console import say
from tf_examples.errors import UsageError
from tf_examples.models.convert.load_report import load_report, loaded_layers

_MAX_NAMES_SHOWN = 3


def describe_weights(model: keras.Model, weights: str) -> dict[str, Any]:
    """Return the contents of a run's `load_report.json`."""
    report = load_report(model)
    return {
        "weights": weights,
        "loaded": list(loaded_layers(model)),
        "new": list(report.new_layers),
        "left_over": list(report.left_over),
    }


def announce_weights(model: keras.Model, weights: str, training: bool) -> None:
    """Print the report in short. A new layer is fine to train, and is otherwise refused: it predicts at random."""
    report = load_report(model)
    if report.new_layers and not training:
        shown = _first_names(report.new_layers)
        raise UsageError(f"--weights: {weights} has nothing that fits {shown}; train first, or see --task and --labels")
    say(f"loaded from {weights}: {_first_names(loaded_layers(model))}")
    if report.new_layers:
        say(f"not in {weights}, and so new: {_first_names(report.new_layers)}")
    if report.left_over:
        say(f"left over in {weights}: {_first_names(report.left_over)}")


def _first_names(names: Sequence[str]) -> str:
    shown = ", ".join(names[:_MAX_NAMES_SHOWN])
    if len(names) > _MAX_NAMES_SHOWN:
        shown += f" and {len(names) - _MAX_NAMES_SHOWN} more"
    return shown
