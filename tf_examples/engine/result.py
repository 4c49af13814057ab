"""The one object that a command prints."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tf_examples.engine.runtime import Runtime
from tf_examples.loggers.jsonl import json_safe


def make_result(
    runtime: Runtime, dtype: str, metrics: Mapping[str, float], examples: int, step: int, speed: float | None
) -> dict[str, Any]:
    """Return the result object, which is the same on every rank. Every rank must call this."""
    chiefs_speed = runtime.strategy.exchange(round(speed or 0.0, 3))[0]
    return {
        "metrics": json_safe(metrics),
        "examples": examples,
        "step": step,
        "world_size": runtime.strategy.replicas,
        "device": runtime.device.name,
        "strategy": runtime.strategy.name,
        "dtype": dtype,
        "examples_per_second": chiefs_speed,
    }
