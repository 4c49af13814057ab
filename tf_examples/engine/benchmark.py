"""Steady-state throughput of the real training step, with its real input. Nothing is saved."""

from __future__ import annotations

import contextlib
import resource
import statistics
import sys
import time
from typing import Any

import psutil

from tf_examples.config.recipe import Recipe
from tf_examples.console import say
from tf_examples.engine.assembly import Given
from tf_examples.engine.memory import advice_on_memory
from tf_examples.engine.plan import settle_batch_size, show_plan
from tf_examples.engine.result import make_result
from tf_examples.engine.runtime import Runtime
from tf_examples.engine.step import Votes
from tf_examples.engine.train import prepare_trainer

# Without --steps, at least this many steps are timed, for at least this long.
_LEAST_STEPS = 5
_LEAST_SECONDS = 5.0


def benchmark(recipe: Recipe, runtime: Runtime, warmup_steps: int) -> dict[str, Any]:
    with runtime.watched(), advice_on_memory(runtime):
        settle_batch_size(recipe, runtime)
        trainer = prepare_trainer(recipe, Given(), runtime)
        extras = {"fast paths": ", ".join(trainer.fast_paths), "steps": ""}
        show_plan(trainer.plan, trainer.state.model, trainer.opened.splits, runtime, extras)
        speeds: list[float] = []
        seconds = waiting = 0.0
        with contextlib.closing(trainer):
            trainer.start()
            trainer.advance(Votes())
            to_first_step = time.time() - psutil.Process().create_time()
            for _ in range(warmup_steps - 1):
                trainer.advance(Votes())
            while True:
                started = time.perf_counter()
                outcome = trainer.advance(Votes(stop=len(speeds) + 1 >= _LEAST_STEPS and seconds >= _LEAST_SECONDS))
                elapsed = time.perf_counter() - started
                speeds.append(trainer.examples / elapsed)
                seconds, waiting = seconds + elapsed, waiting + trainer.input_seconds
                if len(speeds) == runtime.options.steps or (runtime.options.steps is None and outcome.votes.stop):
                    break
        speed = statistics.median(speeds)
        say(f"{speed:,.2f} examples/s: the median of {len(speeds)} steps ({min(speeds):,.2f} to {max(speeds):,.2f})")
        metrics = {"loss": sum(outcome.losses.values())}
        return {
            **make_result(runtime, recipe, metrics, 0, trainer.state.progress.step, speed),
            "batch_size": recipe.batch_size,
            "seconds_to_first_step": round(to_first_step, 2),
            "input_wait_share": round(waiting / seconds, 4),
            "peak_memory_mb": peak_memory_mb(),
        }


def peak_memory_mb() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (20 if sys.platform == "darwin" else 10)
