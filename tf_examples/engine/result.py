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


def counts_for_result(skipped: Mapping[str, int], skipped_steps: int = 0) -> dict[str, Any]:
    """Return the result's `skipped` and `skipped_steps`. Each is there only if something was skipped."""
    counts = {
        "skipped": {reason: int(count) for reason, count in skipped.items() if count},
        "skipped_steps": skipped_steps,
    }
    return {key: value for key, value in counts.items() if value}


def describe_skipped(skipped: Mapping[str, int]) -> str:
    """Return a task's counts of what it left out or cut, on one line. It is empty if there is nothing."""
    return "; ".join(f"{count:,} {reason}" for reason, count in skipped.items() if count)
