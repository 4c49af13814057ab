"""Steady-state throughput of the real training step, with its real input. Nothing is saved."""

from __future__ import annotations

import math
import resource
import statistics
import sys
import time
from typing import Any

import psutil

from tf_examples.config.recipe import Recipe
from tf_examples.config.settings import RunSettings, UserObjects
from tf_examples.console import say
from tf_examples.engine.pacing import Pacer
from tf_examples.engine.result import make_result
from tf_examples.engine.runtime import Runtime
from tf_examples.engine.setup.job import create_trainer, show_plan
from tf_examples.engine.setup.memory import advice_on_memory
from tf_examples.engine.step.results import StepResult

# Short steps are timed several at a time, so that the device is not waited for after each.
_SECONDS_PER_SAMPLE = 0.5
# Without a number of steps, at least this many samples are taken, for at least this long.
_FEWEST_SAMPLES = 5
_FEWEST_SECONDS = 5.0


def benchmark(
    recipe: Recipe,
    user: UserObjects,
    settings: RunSettings,
    runtime: Runtime,
    *,
    warmup_steps: int,
    timed_steps: int | None,
) -> dict[str, Any]:
    """Return the result object with the median speed, and with the start-up time, input wait and peak memory."""
    with runtime.watched(), advice_on_memory(runtime):
        # The step that is timed is the recipe's own, however little data or how few steps there are.
        trainer = create_trainer(recipe.with_changes({"as_written": True}), user, settings, runtime)
        show_plan(trainer, {"steps": ""})
        pacer = Pacer(trainer, step_by_step=False)
        speeds: list[float] = []
        total_seconds = 0.0
        with trainer:
            _timed(pacer, 1)
            seconds_to_first_step = time.time() - psutil.Process().create_time()
            if warmup_steps > 1:
                _timed(pacer, warmup_steps - 1)
            if pacer.steps_per_call > 1 and (timed_steps is None or recipe.steps_per_execution):
                _timed(pacer, pacer.steps_per_call)  # the call that takes several steps is traced now
            first_step = trainer.steps_sent
            input_seconds_before = trainer.input_seconds

            is_done = False
            while not is_done:
                remaining = timed_steps - (trainer.steps_sent - first_step) if timed_steps else math.inf
                results, seconds = _timed(pacer, int(min(remaining, pacer.steps_in(_SECONDS_PER_SAMPLE))))
                speeds.append(sum(result.examples for result in results) / seconds)
                total_seconds += seconds
                if timed_steps:
                    is_done = len(results) == remaining
                else:
                    # The ranks' clocks differ, so they vote on when it is enough.
                    is_done = runtime.strategy.any(len(speeds) >= _FEWEST_SAMPLES and total_seconds >= _FEWEST_SECONDS)

        speed = statistics.median(speeds)
        steps = trainer.steps_sent - first_step
        say(f"{speed:,.2f} examples/s: the median over {steps} steps ({min(speeds):,.2f} to {max(speeds):,.2f})")
        result = results[-1]
        input_seconds = trainer.input_seconds - input_seconds_before
        return {
            **make_result(runtime, recipe.dtype, {"loss": result.loss}, 0, trainer.state.progress.step, speed),
            "batch_size": trainer.recipe.batch_size,
            "seconds_to_first_step": round(seconds_to_first_step, 2),
            "input_wait_share": round(input_seconds / total_seconds, 4),
            "peak_memory_mb": peak_memory_mb(),
        }


def _timed(pacer: Pacer, steps: int) -> tuple[list[StepResult], float]:
    """Take some steps as the training loop does between two log lines. Return their results and their seconds."""
    started = time.perf_counter()
    results = [pacer.next_result(steps - taken) for taken in range(steps)]
    return results, time.perf_counter() - started


def peak_memory_mb() -> int:
    """Return the most memory that this process has held."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    units_per_megabyte = 1 << 20 if sys.platform == "darwin" else 1 << 10
    return peak // units_per_megabyte
