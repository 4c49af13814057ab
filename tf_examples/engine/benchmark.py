"""Steady-state throughput of the real training step, with its real input. Nothing is saved."""

from __future__ import annotations

import resource
import statistics
import sys
import time
from typing import Any

import psutil

from tf_examples.config.recipe import Recipe
from tf_examples.config.settings import RunSettings, UserObjects
from tf_examples.console import say
from tf_examples.engine.result import make_result
from tf_examples.engine.runtime import Runtime
from tf_examples.engine.setup.job import create_trainer, show_plan
from tf_examples.engine.setup.memory import advice_on_memory
from tf_examples.engine.step.update import Votes

# Without a number of steps, at least this many are timed, for at least this long.
_FEWEST_STEPS = 5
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
        speeds: list[float] = []
        total_seconds = 0.0
        input_seconds = 0.0
        with trainer:
            trainer.train_step()
            seconds_to_first_step = time.time() - psutil.Process().create_time()
            for _ in range(warmup_steps - 1):
                trainer.train_step()

            is_done = False
            while not is_done:
                # The ranks' clocks differ, so they vote on when it is enough.
                has_enough = len(speeds) + 1 >= _FEWEST_STEPS and total_seconds >= _FEWEST_SECONDS
                started = time.perf_counter()
                result = trainer.train_step(Votes(stop=has_enough))
                seconds = time.perf_counter() - started
                speeds.append(result.examples / seconds)
                total_seconds += seconds
                input_seconds += trainer.input_seconds
                is_done = result.votes.stop if timed_steps is None else len(speeds) == timed_steps

        speed = statistics.median(speeds)
        say(f"{speed:,.2f} examples/s: the median of {len(speeds)} steps ({min(speeds):,.2f} to {max(speeds):,.2f})")
        return {
            **make_result(runtime, recipe.dtype, {"loss": result.loss}, 0, trainer.state.progress.step, speed),
            "batch_size": trainer.recipe.batch_size,
            "seconds_to_first_step": round(seconds_to_first_step, 2),
            "input_wait_share": round(input_seconds / total_seconds, 4),
            "peak_memory_mb": peak_memory_mb(),
        }


def peak_memory_mb() -> int:
    """Return the most memory that this process has held."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    units_per_megabyte = 1 << 20 if sys.platform == "darwin" else 1 << 10
    return peak // units_per_megabyte
