"""Scores a split exactly: each example counts once, on any number of replicas."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import keras
import numpy as np
import safetensors.numpy
import tensorflow as tf

from tf_examples.console import progress_bar
from tf_examples.data.source import Arrays, Source, Stream
from tf_examples.engine.evaluation.keras_metrics import KerasMetrics
from tf_examples.engine.feed import count_evaluation_batches, evaluation_feed
from tf_examples.engine.runtime import Runtime
from tf_examples.engine.setup.model import BuiltModel
from tf_examples.engine.step.gradients import ADDED_LOSS, sum_of_added_losses
from tf_examples.errors import Stopped, UsageError
from tf_examples.kernels.overrides import staying_in_process
from tf_examples.tasks.base import KEEP, Batch, Rows, Scores, Totals
from tf_examples.tasks.shared.outputs import ONLY_OUTPUT

# The sums of an evaluation share one dictionary, under these prefixes.
_LOSS = "loss/"
_COUNT = "count/"
_TASK = "task/"
_EXAMPLES = "examples"


@dataclass(frozen=True)
class Evaluation:
    """The result of one pass over the evaluation split.

    Attributes:
        metrics: The task's metrics, then the user's Keras metrics, then `loss` and its terms.
        examples: How many examples were scored.
        examples_per_second: The speed of the pass.
        totals: What the metrics were computed from. Only rank 0 has them.
    """

    metrics: dict[str, float]
    examples: int
    examples_per_second: float
    totals: Totals | None


class Scorer(Protocol):
    """An `Evaluator`, or its like for a model that has its own step."""

    def run(self, when: str, stop: threading.Event | None = None) -> Evaluation:
        """Score the whole split."""


class _BatchScores(NamedTuple):
    """What the graph returns for one batch. `pairs` has the targets and predictions for Keras metrics."""

    sums: Batch
    rows: Batch
    pairs: Batch


class Evaluator:
    """Evaluates a model, as often as it is asked to.

    Args:
        built: The model, its input pipeline and its task.
        source: The split to score.
        batch_size: The batch of each replica.
        runtime: The started job.
        keras_metrics: The user's own metrics.
        substitutes: Pairs of a weight and the value to use in its place, such as its moving average.
    """

    def __init__(
        self,
        built: BuiltModel,
        source: Source | Stream,
        batch_size: int,
        runtime: Runtime,
        keras_metrics: KerasMetrics,
        substitutes: Sequence[tuple[keras.Variable, keras.Variable]] = (),
    ) -> None:
        self._model = built.model
        self._pipeline = built.pipeline
        self._task = built.task
        self._runtime = runtime
        self._keras_metrics = keras_metrics
        self._substitutes = list(substitutes)
        self._feed = evaluation_feed(source, batch_size, built.pipeline, runtime.strategy)
        self._batch_count = count_evaluation_batches(source, batch_size, runtime.strategy)

        score_batch = self._score_batch
        if runtime.jit and built.task.compiles_score:
            score_batch = tf.function(score_batch, jit_compile=True, autograph=False)
        self._score_on_replicas = tf.function(
            lambda batches: runtime.strategy.run(score_batch, batches),
            input_signature=[self._feed.specs],
            autograph=False,
        )

    def check_keras_metrics(self) -> None:
        """Try the user's metrics on one batch, so that one that cannot work is refused before training."""
        if self._keras_metrics:
            batches = next(iter(self._feed))
            self._update_keras_metrics(batches, self._score_on_replicas(batches))

    def run(self, when: str, stop: threading.Event | None = None) -> Evaluation:
        """Score the whole split.

        Args:
            when: Words for messages, such as "at step 100".
            stop: If this is set on any rank, every rank raises `Stopped`.
        """
        runtime = self._runtime
        activity = f"the evaluation {when}"
        sums: Arrays = {}
        row_batches: list[Arrays] = []
        self._keras_metrics.reset()

        runtime.expect(activity, slow=True)
        started = time.perf_counter()
        with progress_bar(self._batch_count, "evaluating", "batch") as bar:
            for batches in self._feed:
                all_scores = self._score_on_replicas(batches)
                for batch, scores in zip(batches, all_scores, strict=True):
                    _add_to(sums, scores.sums)
                    if scores.rows:
                        row_batches.append(_kept_rows(scores.rows, batch))
                if self._keras_metrics:
                    self._update_keras_metrics(batches, all_scores)
                if runtime.strategy.any(stop is not None and stop.is_set()):
                    raise Stopped()
                runtime.expect(activity, slow=runtime.jit and not self._feed.has_fixed_shapes)
                bar.update()
        seconds = time.perf_counter() - started

        runtime.watchdog.expect(f"computing the metrics {when}")
        sums_by_rank = self._gather([sums])
        sums = {name: np.sum([rank_sums[name] for rank_sums in sums_by_rank], axis=0) for name in sums}
        totals = Totals(round(float(sums[_EXAMPLES])), _with_prefix(sums, _TASK), Rows(self._gather(row_batches)))
        metrics = runtime.from_chief(lambda: self._metrics(totals, sums))
        examples = round(metrics.pop(_EXAMPLES, totals.examples))
        return Evaluation(metrics, examples, examples / seconds, totals if runtime.strategy.is_chief else None)

    def _score_batch(self, batch: Batch) -> _BatchScores:
        batch = self._pipeline.finished(batch, training=False)
        with keras.StatelessScope(self._substitutes, collect_losses=True) as scope, staying_in_process():
            scores = self._task.score(self._model, batch)
        examples = tf.reduce_sum(batch["weight"])
        counts = self._task.counts(batch)
        sums = {_EXAMPLES: examples}
        for term, total in scores.losses.items():
            sums[_LOSS + term] = total
            sums[_COUNT + term] = counts.get(term, examples)
        if scope.losses:
            sums[_LOSS + ADDED_LOSS] = tf.math.multiply_no_nan(self._added_loss(batch), examples)
            sums[_COUNT + ADDED_LOSS] = examples
        sums |= {_TASK + name: total for name, total in scores.sums.items()}

        pairs = self._pairs(scores) if self._keras_metrics else {}
        return _BatchScores(sums, dict(scores.rows), pairs)

    def _pairs(self, scores: Scores) -> Batch:
        """What `KerasMetrics.update` takes."""
        by_output = scores.by_output
        if scores.targets is not None and scores.predictions is not None:
            predictions = tf.cast(scores.predictions, tf.float32)
            by_output = {ONLY_OUTPUT: {"targets": scores.targets, "predictions": predictions}}
        if not by_output:
            raise UsageError(
                f"{type(self._task).__name__} takes no Keras metrics, because its `score` returns no "
                "`targets` and `predictions`; compute the metric in a Task's `metrics` instead"
            )
        pairs: Batch = {}
        for output, parts in by_output.items():
            pairs |= {f"{output}/{name}": tensor for name, tensor in parts.items()}
        return pairs

    def _added_loss(self, batch: Batch) -> tf.Tensor:
        """What layers give to `add_loss`. They see no weights, so the model is run on the real rows alone."""
        real_rows = tf.maximum(1, tf.math.count_nonzero(batch["weight"], dtype=tf.int32))
        with keras.StatelessScope(self._substitutes, collect_losses=True) as scope:
            self._task.losses(self._model, {key: values[:real_rows] for key, values in batch.items()}, False)
        return sum_of_added_losses(scope.losses)

    def _update_keras_metrics(self, batches: list[Batch], all_scores: list[_BatchScores]) -> None:
        """Rank 0 sees every example, so a metric is exact even if its state is not a sum."""
        own = [_kept_rows(scores.pairs, batch) for batch, scores in zip(batches, all_scores, strict=True)]
        gathered = self._gather(own)
        self._runtime.from_chief(lambda: self._keras_metrics.update(gathered))

    def _gather(self, dictionaries: list[Arrays]) -> list[Arrays]:
        """The dictionaries of all ranks, in rank order."""
        strategy = self._runtime.strategy
        if strategy.world.size == 1:
            return dictionaries
        flat: Arrays = {}
        for number, arrays in enumerate(dictionaries):
            flat |= {f"{number}/{name}": array for name, array in arrays.items()}
        gathered: dict[tuple[int, int], Arrays] = {}
        for rank, serialized in enumerate(strategy.gather(safetensors.numpy.save(flat))):
            for key, array in safetensors.numpy.load(serialized).items():
                number_text, _, name = key.partition("/")
                gathered.setdefault((rank, int(number_text)), {})[name] = array
        return [gathered[key] for key in sorted(gathered)]

    def _metrics(self, totals: Totals, sums: Arrays) -> dict[str, float]:
        counts = _with_prefix(sums, _COUNT)
        loss_sums = _with_prefix(sums, _LOSS)
        terms = {_LOSS + term: total / counts[term] for term, total in loss_sums.items() if counts[term]}
        users = self._keras_metrics.results()
        first = users if self._keras_metrics.come_first else {}
        metrics = {**first, **self._task.metrics(totals), **users, "loss": sum(terms.values())}
        if len(counts) > 1:
            metrics |= terms
        return {name: float(value) for name, value in metrics.items()}


def _add_to(sums: Arrays, batch_sums: Batch) -> None:
    """In float64, so that a long evaluation loses no precision."""
    for name, value in batch_sums.items():
        sums[name] = np.asarray(sums.get(name, 0.0) + value.numpy().astype(np.float64))


def _kept_rows(rows: Batch, batch: Batch) -> Arrays:
    """The rows of real examples that the task wants to keep, with their `index`."""
    kept = (batch["weight"].numpy() > 0) & np.asarray(rows.get(KEEP, True))
    columns = {**rows, "index": batch["index"]}
    return {name: column.numpy()[kept] for name, column in columns.items() if name != KEEP}


def _with_prefix(arrays: Arrays, prefix: str) -> Arrays:
    return {name.removeprefix(prefix): value for name, value in arrays.items() if name.startswith(prefix)}
