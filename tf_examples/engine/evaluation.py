"""Scores a split exactly: each example counts once, on any number of replicas."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np
import safetensors.numpy
import tensorflow as tf

from tf_examples.console import progress_bar
from tf_examples.data.source import Arrays, Source, Stream
from tf_examples.engine.feed import evaluation_feed
from tf_examples.engine.runtime import Runtime
from tf_examples.errors import Stopped
from tf_examples.tasks.base import KEEP, Batch, Rows, Task, Totals


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, float]
    examples: int
    examples_per_second: float


class Evaluator:
    def __init__(
        self,
        model: keras.Model,
        task: Task,
        source: Source | Stream,
        batch_size: int,
        runtime: Runtime,
        substitutes: Sequence[tuple[keras.Variable, keras.Variable]] = (),
    ) -> None:
        """`substitutes` are values to use in place of the model's own weights, such as their moving averages."""
        self._task, self._runtime = task, runtime
        self._feed, self._batches = evaluation_feed(source, batch_size, task, runtime.strategy)
        self._totals: Totals | None = None

        def score(batch: Batch) -> tuple[Batch, Batch]:
            with keras.StatelessScope(list(substitutes)):
                scores = task.score(model, batch)
            examples = tf.reduce_sum(batch["weight"])
            counts = task.counts(batch)
            sums = {
                "examples": examples,
                **{f"loss/{name}": total for name, total in scores.losses.items()},
                **{f"count/{name}": counts.get(name, examples) for name in scores.losses},
                **{f"task/{name}": total for name, total in scores.sums.items()},
            }
            return sums, dict(scores.rows)

        compiled = (
            tf.function(score, jit_compile=True, autograph=False) if runtime.jit and task.compiles_score else score
        )
        self._score = tf.function(
            lambda batches: runtime.strategy.run(compiled, batches), input_signature=[self._feed.specs], autograph=False
        )

    def run(self, when: str, stop: threading.Event | None = None) -> Evaluation:
        """Raises Stopped, on every rank, if `stop` is set on one."""
        runtime = self._runtime
        sums: Arrays = {}
        rows: Arrays = {}
        runtime.expect(f"the evaluation {when}", slow=True)
        started = time.perf_counter()
        with progress_bar(self._batches, "evaluating", "batch") as bar:
            for number, batches in enumerate(self._feed):
                for replica, (batch, (batch_sums, batch_rows)) in enumerate(
                    zip(batches, self._score(batches), strict=True)
                ):
                    for name, value in batch_sums.items():
                        sums[name] = np.asarray(sums.get(name, 0.0) + value.numpy().astype(np.float64))
                    if batch_rows:
                        real = (batch["weight"].numpy() > 0) & np.asarray(batch_rows.pop(KEEP, True))
                        for name, value in {**batch_rows, "index": batch["index"]}.items():
                            rows[f"{number}.{replica}/{name}"] = value.numpy()[real]
                if runtime.strategy.any(stop is not None and stop.is_set()):
                    raise Stopped()
                runtime.expect(f"the evaluation {when}", slow=runtime.jit and not self._feed.has_fixed_shapes)
                bar.update()
        seconds = time.perf_counter() - started

        runtime.watchdog.expect(f"computing the metrics {when}")
        all_sums = [safetensors.numpy.load(part) for part in runtime.strategy.gather(safetensors.numpy.save(sums))]
        all_rows = runtime.strategy.gather(safetensors.numpy.save(rows))
        sums = {name: np.sum([part[name] for part in all_sums], axis=0) for name in sums}
        examples = round(float(sums["examples"]))

        def compute() -> dict[str, float]:
            self._totals = Totals(examples, _section(sums, "task/"), _rows(all_rows))
            counts = _section(sums, "count/")
            terms = {
                f"loss/{name}": total / counts[name] for name, total in _section(sums, "loss/").items() if counts[name]
            }
            metrics = {
                **self._task.metrics(self._totals),
                "loss": sum(terms.values()),
                **(terms if len(counts) > 1 else {}),
            }
            return {name: float(value) for name, value in metrics.items()}

        metrics = runtime.from_chief(compute)
        examples = round(metrics.pop("examples", examples))
        return Evaluation(metrics, examples, examples / seconds)

    def report(self, folder: Path | None) -> None:
        """Let the task present the latest evaluation, on rank 0."""
        if self._totals:
            self._task.report(self._totals, folder)


def is_finite(evaluation: Evaluation) -> bool:
    return math.isfinite(evaluation.metrics["loss"])


def _section(arrays: Arrays, prefix: str) -> Arrays:
    return {name.removeprefix(prefix): value for name, value in arrays.items() if name.startswith(prefix)}


def _rows(parts: list[bytes]) -> Rows:
    batches: dict[tuple[int, str], Arrays] = {}
    for rank, part in enumerate(parts):
        for key, value in safetensors.numpy.load(part).items():
            batch, _, name = key.partition("/")
            batches.setdefault((rank, batch), {})[name] = value
    return Rows(list(batches.values()))
