"""What the engine needs from an optimizer."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeAlias

import keras
import tensorflow as tf

from tf_examples.optimizers.settings import OptimizerSettings
from tf_examples.private_apis import variable_index

Gradient: TypeAlias = tf.Tensor | tf.IndexedSlices
GradientPairs = Sequence[tuple[keras.Variable, Gradient]]


class Optimizer(abc.ABC):
    """Applies gradients that are already reduced over all replicas.

    The built-in optimizers write `update`, which each replica runs on its own copy of the variables. They never call a
    Keras optimizer's `apply` there, because it would reduce the gradients a second time.

    Attributes:
        settings: The recipe's `optimizer` section.
        keras_optimizer: Holds the slots and the step count, which checkpoints save.
        decays_through_l2: Whether `weight_decay` is an L2 term, which the engine adds to the gradient before it clips.
            If not, `update` applies the decay.
        runs_on_each_replica: Whether `apply` is called on each replica, or once for all replicas of a process.
    """

    decays_through_l2: ClassVar[bool] = False
    runs_on_each_replica: ClassVar[bool] = True

    def __init__(
        self,
        settings: OptimizerSettings,
        keras_optimizer: keras.optimizers.Optimizer,
        variables: Sequence[keras.Variable],
    ) -> None:
        self.settings: Any = settings
        self.keras_optimizer = keras_optimizer
        if not keras_optimizer.built:
            keras_optimizer.build(list(variables))

    def apply(self, gradients: GradientPairs, rate: tf.Tensor, clip_factor: tf.Tensor) -> None:
        """Update the variables by one step.

        Args:
            gradients: Each variable with its gradient.
            rate: The learning rate, a scalar.
            clip_factor: What to multiply the gradients by in order to keep to `clip_norm`, a scalar.
        """
        for variable, gradient in gradients:
            self.update(variable, self.clipped(gradient, clip_factor), rate)
            apply_constraint(variable)

    @abc.abstractmethod
    def update(self, variable: keras.Variable, gradient: Gradient, rate: tf.Tensor) -> None:
        """Update one variable and its slots."""

    def count_step(self) -> None:
        """Advance the step count. This is called once in each process, after `apply`."""
        self.keras_optimizer.iterations.assign_add(1)

    def use_native_ops(self, load_ops: Callable[[], Any]) -> str | None:
        """Switch to a compiled CPU op, if there is one and `load_ops` does not return None. Return its name."""
        return None

    def own_rate(self) -> float | None:
        """Return the rate of the next step, if the optimizer follows a schedule of its own."""
        return None

    def finalize(self) -> None:  # noqa: B027
        """Give the variables their final values, after the last step."""

    def clipped(self, gradient: Gradient, clip_factor: tf.Tensor) -> Gradient:
        """Return the gradient scaled to keep to `clip_norm`."""
        return tf.math.scalar_mul(clip_factor, gradient) if self.settings.clip_norm else gradient

    def index_of(self, variable: keras.Variable) -> int:
        """Return the position of a variable in the lists of slots."""
        return variable_index(self.keras_optimizer, variable)


class Slots(keras.optimizers.Optimizer):
    """Holds the slots of an update rule that Keras lacks. `slots[name][i]` belongs to variable i."""

    def __init__(self, *names: str) -> None:
        super().__init__(learning_rate=0.0)
        self._slot_names = names

    def build(self, variables: Sequence[keras.Variable]) -> None:
        super().build(variables)
        self.slots = {}
        for name in self._slot_names:
            self.slots[name] = [self.add_variable_from_reference(variable, name) for variable in variables]


def apply_constraint(variable: keras.Variable) -> None:
    """Project a variable back onto its Keras constraint, if it has one."""
    if variable.constraint is not None:
        variable.assign(variable.constraint(variable))


def read_rows(variable: keras.Variable, indices: tf.Tensor) -> tf.Tensor:
    """Return some rows of a variable."""
    return tf.gather(variable.value, indices)


def write_rows(variable: keras.Variable, indices: tf.Tensor, rows: tf.Tensor) -> None:
    """Replace some rows of this replica's copy of a variable."""
    tf.raw_ops.ResourceScatterUpdate(resource=variable.value.handle, indices=indices, updates=rows)
