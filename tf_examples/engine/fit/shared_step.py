"""A model's `train_step` or `test_step` on one replica of several, from top to bottom."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from tf_examples import private_apis
from tf_examples.engine.fit import gradients
from tf_examples.engine.fit.gradients import Gradient
from tf_examples.engine.fit.losses import AddedLoss, Losses
from tf_examples.engine.fit.metrics import Metrics, all_metrics
from tf_examples.engine.fit.overrides import StandIns, using
from tf_examples.engine.fit.replica import Replica
from tf_examples.engine.fit.variables import Variables
from tf_examples.engine.sync_batch_norm import contributing

Logs = dict[str, Any]


@dataclass(frozen=True)
class StepFunction:
    """A model's step, and what is known of it.

    Attributes:
        model: The model.
        call: Its `train_step` or its `test_step`.
        is_keras_own: Whether that is the step that `keras.Model` defines.
        summed_losses: The calls of `add_loss` that pass a sum over the batch.
        summed_weights: The `id` of each non-trainable weight that a sum over the batch is added to.
        generator: The generator of `keras.random` calls that are given no seed.
    """

    model: keras.Model
    call: Callable[[Any], Logs]
    is_keras_own: bool
    summed_losses: set[AddedLoss]
    summed_weights: set[int]
    generator: keras.random.SeedGenerator


class SharedStep:
    """Traces one replica's step. It must be used inside `overrides.replaceable` and the strategy's `run`.

    Args:
        function: The step.
        replica: The replica.
        metric_values: The value of each metric's variables before the step, under the variable's `id`.
    """

    def __init__(self, function: StepFunction, replica: Replica, metric_values: Mapping[int, tf.Tensor]) -> None:
        self._function = function
        self._model = function.model
        self._replica = replica
        self._variables = Variables(replica, self._model, function.summed_weights, function.generator)
        self._metrics = Metrics(replica, all_metrics(self._model), metric_values)
        self._losses = Losses(replica, self._model, function.summed_losses)

    def run(self, data: Any, jit: bool) -> Logs:
        """Take the step on this replica's rows, and return the logs of the whole batch."""
        logs = self._keras_step(data, jit) if self._function.is_keras_own else self._users_step(data)
        self._metrics.keep_on_first_device()
        return logs

    def _keras_step(self, data: Any, jit: bool) -> Logs:
        """Keras's step ends on its update. So the update can wait, and one collective outside XLA carries it all."""
        trained: list[keras.Variable] = []

        def forward_and_backward(data: Any) -> list[Gradient]:
            held: list[Gradient] = []

            def hold(_: Any, optimizer: keras.Optimizer, grads_and_vars: Iterable[tuple[Any, Any]]) -> None:
                held[:], trained[:] = zip(*grads_and_vars, strict=True)

            with self._standing_in(apply_gradients=hold):
                self._function.call(data)
            return held

        self._replica.inside_xla = jit
        own = (tf.function(forward_and_backward, jit_compile=True, autograph=False) if jit else forward_and_backward)(
            data
        )
        self._replica.inside_xla = False

        whole = gradients.whole_gradients(
            self._replica, own, self._finish(gradients.own_dense_terms(self._replica, own))
        )
        if trained:
            gradients.once_in_process(lambda: self._model.optimizer.apply_gradients(zip(whole, trained, strict=True)))
        return self._model.get_metrics_result()

    def _users_step(self, data: Any) -> Logs:
        """The user's step may go on after an update, as a GAN's does. So each gradient is summed when it is taken."""
        with self._standing_in(
            gradient=functools.partial(gradients.tape_gradient, self._replica),
            apply=_update_once,
            apply_gradients=_update_once,
            metric_result=self._metrics.result,
        ):
            logs = self._function.call(data)

        values = keras.tree.flatten(logs)
        from_metrics = {id(result) for result in self._metrics.results}
        own = [position for position, value in enumerate(values) if _is_number(value) and id(value) not in from_metrics]
        means = [tf.reduce_mean(tf.cast(values[position], tf.float32)) for position in own]
        for position, total in zip(own, self._finish([self._replica.weighted(mean) for mean in means]), strict=True):
            values[position] = total
        return keras.tree.pack_sequence_as(logs, values)

    def _finish(self, terms: list[tf.Tensor]) -> list[tf.Tensor]:
        """Sum the metrics and the changes of state over the replicas. `terms` travel along, and their sums return."""
        own = (terms, self._metrics.own_sums(), self._variables.own_changes())
        sums, metric_sums, changes = tf.nest.pack_sequence_as(own, self._replica.all_sum(tf.nest.flatten(own)))
        self._metrics.add_sums(metric_sums)
        self._metrics.write_totals()
        self._variables.write_totals(changes)
        return sums

    @contextlib.contextmanager
    def _standing_in(self, **more: Any) -> Iterator[None]:
        stand_ins = StandIns(
            call_loss=self._losses.call,
            reduce_loss=self._losses.reduce,
            add_loss=self._losses.add,
            average_loss=self._losses.average,
            update_metric=self._metrics.update,
            assign=self._variables.assign,
            **more,
        )
        # Keras keeps this generator for each thread, and the mirrored strategy starts new threads.
        private_apis.set_global_seed_generator(self._function.generator)
        with using(stand_ins), contributing(self._replica.present, self._replica.share):
            yield


def _update_once(plain: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    def update() -> Any:
        with using(StandIns()):
            return plain(*arguments, **keywords)

    return gradients.once_in_process(update)


def _is_number(value: Any) -> bool:
    return isinstance(value, tf.Tensor) and value.dtype != tf.string
