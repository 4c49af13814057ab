"""Scores a model that has its own step."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections.abc import Iterator
from unittest import mock

import keras
import tensorflow as tf

from tf_examples.data.source import Arrays, Source, Stream
from tf_examples.distributed.strategies.base import Strategy
from tf_examples.distributed.world import World
from tf_examples.engine.evaluation.evaluator import Evaluation
from tf_examples.engine.feed import evaluation_feed, one_example
from tf_examples.engine.fit import batches
from tf_examples.engine.fit.metrics import all_metrics
from tf_examples.engine.own_step.setup import create_step, leaves_of, numbers_in, with_loss_first
from tf_examples.engine.runtime import Runtime
from tf_examples.engine.same_batches import same_on_every_rank
from tf_examples.engine.setup.model import BuiltModel
from tf_examples.errors import Stopped
from tf_examples.private_apis import global_seed_generator
from tf_examples.tasks.base import Rows, Totals

_ROUNDING = 1e-6


class OwnStepEvaluator:
    """Runs `test_step` over a split. A model that has none that fits is scored by its `train_step`, without updates.

    Args:
        built: The model and its input pipeline.
        source: The split to score.
        batch_size: The batch of each replica.
        runtime: The started job.
    """

    def __init__(self, built: BuiltModel, source: Source | Stream, batch_size: int, runtime: Runtime) -> None:
        strategy = runtime.strategy
        self._model = built.model
        self._runtime = runtime
        self._is_stream = isinstance(source, Stream)
        # `Step` divides each batch among the replicas.
        alone = Strategy(World(), strategy.devices[:1])
        self._feed = evaluation_feed(source, batch_size * strategy.replicas, built.pipeline, alone)
        self._uses_train_step = not _has_fitting_test_step(built.model)
        example = runtime.together(lambda: one_example(source, 0, built.pipeline, alone, training=False))
        self._step = create_step(built.model, self._uses_train_step, example, runtime)

    def run(self, when: str, stop: threading.Event | None = None) -> Evaluation:
        """As `Evaluator.run`."""
        strategy = self._runtime.strategy
        started = time.perf_counter()
        examples = 0
        sums: dict[str, float] = {}
        all_rows = same_on_every_rank(self._read(), strategy) if self._is_stream else self._read()
        self._runtime.expect(f"the evaluation {when}", slow=True)
        self._model.reset_metrics()
        with self._without_updates() if self._uses_train_step else contextlib.nullcontext():
            for number, rows in enumerate(all_rows):
                batch = batches.Batch([tf.constant(leaf) for leaf in leaves_of(rows)])
                logs = numbers_in(self._step(batch, number))
                examples += batch.rows
                sums = {name: sums.get(name, 0.0) + batch.rows * value for name, value in logs.items()}
                if strategy.any(stop is not None and stop.is_set()):
                    raise Stopped()
            totals = numbers_in({"metrics": [metric.result() for metric in all_metrics(self._model)]})

        # What comes from a Keras metric already covers every batch. Any other value is the latest batch's alone.
        metrics = {}
        for name, value in logs.items():
            is_total = any(math.isclose(value, total, rel_tol=_ROUNDING) for total in totals.values())
            metrics[name] = value if is_total else sums[name] / examples
        metrics = strategy.exchange(with_loss_first(metrics))[0]
        speed = examples / (time.perf_counter() - started)
        return Evaluation(metrics, examples, speed, Totals(examples, {}, Rows([])) if strategy.is_chief else None)

    def _read(self) -> Iterator[Arrays]:
        for (batch,) in self._feed:
            is_real = batch["weight"].numpy() > 0
            yield {key: values.numpy()[is_real] for key, values in batch.items()}

    @contextlib.contextmanager
    def _without_updates(self) -> Iterator[None]:
        """A step may also write to batch norm's statistics, or to a moving average of its own."""
        variables = [*self._model.variables, global_seed_generator().state]
        values = [variable.numpy() for variable in variables]
        with contextlib.ExitStack() as patches:
            for optimizer in self._step.optimizers:
                patches.enter_context(mock.patch.object(optimizer, "apply", lambda *_, **__: None))
            try:
                yield
            finally:
                for variable, value in zip(variables, values, strict=True):
                    variable.assign(value)


def _has_fitting_test_step(model: keras.Model) -> bool:
    """Keras's own `test_step` knows only the compiled loss, and updates none of the trackers that a model lists."""
    kind = type(model)
    if kind.test_step is not keras.Model.test_step or kind.train_step is keras.Model.train_step:
        return True
    has_loss = model.loss is not None or kind.compute_loss is not keras.Model.compute_loss
    return has_loss and kind.call is not keras.Model.call and kind.metrics is keras.Model.metrics
