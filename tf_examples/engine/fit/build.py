"""Creates the variables that Keras would create in the first step, so that ranks can share them and restore them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import keras
import tensorflow as tf

from tf_examples import private_apis
from tf_examples.distributed.strategies.base import Strategy
from tf_examples.engine.fit.losses import average_of_own_rows
from tf_examples.engine.fit.overrides import StandIns, replaceable, using
from tf_examples.errors import UsageError


@dataclass
class Rehearsal:
    """What a step was seen to do, when it was traced without being run.

    Attributes:
        updates: Each optimizer that it calls, with the variables of its first call, under the optimizer's `id`.
        adds_losses: Whether any layer calls `add_loss`.
        assigned: The `id` of each variable that it assigns to.
    """

    updates: dict[int, tuple[keras.Optimizer, list[keras.Variable]]] = field(default_factory=dict)
    adds_losses: bool = False
    assigned: set[int] = field(default_factory=set)

    @property
    def optimizers(self) -> list[keras.Optimizer]:
        """The optimizers, in the order in which the step calls them."""
        return [optimizer for optimizer, _ in self.updates.values()]

    def stand_ins(self) -> StandIns:
        """Return stand-ins that take notes, and skip the backward pass and the update."""
        return StandIns(
            add_loss=self._add_loss,
            gradient=_zero_gradients,
            apply=self._apply,
            apply_gradients=self._apply_gradients,
            assign=self._assign,
            average_loss=lambda _, *arguments, **keywords: average_of_own_rows(*arguments, **keywords),
            create_variable=_create_at_once,
        )

    def _add_loss(self, plain: Callable[..., None], layer: keras.Layer, loss: Any) -> None:
        self.adds_losses = True
        plain(layer, loss)

    def _assign(self, plain: Callable[..., Any], variable: keras.Variable, value: Any) -> Any:
        self.assigned.add(id(variable))
        if variable.synchronization != "on_read":
            return plain(variable, value)
        # tf.distribute lets only replicas add to a metric, and a rehearsal has none.
        return private_apis.copies_of(variable)[0].assign(tf.cast(value, variable.dtype))

    def may_have_sums(self, model: keras.Model) -> bool:
        """Return whether the step adds a loss, or changes a weight other than batch norm's means."""
        for layer in private_apis.all_layers(model):
            if isinstance(layer, keras.layers.BatchNormalization):
                self.assigned -= {id(weight) for weight in layer.weights}
        return self.adds_losses or any(id(weight) in self.assigned for weight in model.non_trainable_weights)

    def _apply(self, _: Any, optimizer: keras.Optimizer, grads: Any, trainable_variables: Any = None) -> None:
        self.updates.setdefault(id(optimizer), (optimizer, list(trainable_variables or ())))

    def _apply_gradients(self, _: Any, optimizer: keras.Optimizer, grads_and_vars: Iterable[tuple[Any, Any]]) -> None:
        self._apply(None, optimizer, None, [variable for _, variable in grads_and_vars])


def rehearse(model: keras.Model, step: Callable[[Any], Any], data: Any, strategy: Strategy) -> Rehearsal:
    """Build the layers, metrics and optimizers that `step` uses on the batch `data`. No weight changes."""
    rehearsal = Rehearsal()

    def rehearse_step() -> None:
        with using(rehearsal.stand_ins()):
            step(data)

    with strategy.scope(), replaceable():
        if model.run_eagerly:
            with _restoring(model.non_trainable_variables):
                rehearse_step()
        else:
            tf.function(rehearse_step, autograph=False).get_concrete_function()
        for optimizer, variables in rehearsal.updates.values():
            if not optimizer.built:
                private_apis.bind_to_current_strategy(optimizer)
                optimizer.build(variables)
    _require_copy_on_each_device(model, strategy)
    return rehearsal


def _zero_gradients(_: Any, tape: tf.GradientTape, target: Any, sources: Any, *more: Any, **options: Any) -> Any:
    return keras.tree.map_structure(keras.ops.zeros_like, sources)


def _create_at_once(
    plain: Callable[..., None], variable: keras.Variable, initializer: Any, *more: Any, **options: Any
) -> None:
    """A graph that creates variables is traced twice, and cannot give them a copy on each device."""
    with contextlib.nullcontext() if tf.is_symbolic_tensor(initializer) else tf.init_scope():
        plain(variable, initializer, *more, **options)


@contextlib.contextmanager
def _restoring(variables: Sequence[keras.Variable]) -> Iterator[None]:
    values = [variable.numpy() for variable in variables]
    yield
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


def _require_copy_on_each_device(model: keras.Model, strategy: Strategy) -> None:
    for variable in (*model.variables, *model.metrics_variables):
        copies = len(private_apis.copies_of(variable))
        if copies < len(strategy.devices):
            raise UsageError(
                f"{variable.path} is on one device, and the mirrored strategy has {len(strategy.devices)}; "
                "build and compile the model after tf_examples.init()"
            )
        if copies > len(strategy.devices):
            raise UsageError(
                "the model was built in a tf.distribute scope of your own; take that out, and call "
                f"tf_examples.init(num_devices={copies}) in its place"
            )
