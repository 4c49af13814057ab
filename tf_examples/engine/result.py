"""The one object that a command prints."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tf_examples.config.recipe import Recipe
from tf_examples.engine.journal import json_safe
from tf_examples.engine.runtime import Runtime


def make_result(
    runtime: Runtime, recipe: Recipe, metrics: Mapping[str, float], examples: int, step: int, speed: float | None
) -> dict[str, Any]:
    return {
        "metrics": json_safe(metrics),
        "examples": examples,
        "step": step,
        "world_size": runtime.strategy.replicas,
        "device": runtime.device.name,
        "strategy": runtime.strategy.name,
        "dtype": recipe.dtype,
        # Rank 0's timing, so that every rank returns the same object. Reaching this also means all ranks are done.
        "examples_per_second": runtime.strategy.exchange(round(speed or 0.0, 3))[0],
    }
