"""What the engine needs from an optimizer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

import keras
import tensorflow as tf

from tf_examples.optimizers.settings import OptimizerSettings
from tf_examples.private_apis import variable_index


class TableGradient(NamedTuple):
    """A sparse gradient in a fixed shape: the whole table's `values`, and which rows were used, [rows] bool."""

    values: tf.Tensor
    is_used: tf.Tensor


Gradient: TypeAlias = tf.Tensor | tf.IndexedSlices | TableGradient
GradientPairs = Sequence[tuple[keras.Variable, Gradient]]
# Every Keras optimizer has one variable of each of these kinds. Those of any other kind are slots.
COUNTER_KINDS = ("iteration", "rate")


class Optimizer:
    """Applies gradients that are already reduced over all replicas.

    A subclass writes `update`, which each replica runs on its own copy of the variables, or else all of `apply`. It
    never calls a Keras optimizer's `apply` on a replica, because that would reduce the gradients a second time.

    Attributes:
        settings: The recipe's `optimizer` section.
        keras_optimizer: Holds the slots and the step count, which checkpoints save.
        decays_through_l2: Whether `weight_decay` is an L2 term, which the engine adds to the gradient before it clips.
            If not, `update` applies the decay.
        runs_on_each_replica: Whether `apply` is called on each replica, or once for all replicas of a process.
        has_own_schedule: Whether the optimizer computes its rate, and takes none from the recipe.
        momentum: The momentum that a schedule may replace, or None if there is no such thing.
        skips_unused_rows: Whether a row that a batch did not use differs from one with a zero gradient. Where
            shapes must be fixed, such an optimizer gets a `TableGradient`, and any other a plain tensor.
    """

    decays_through_l2: ClassVar[bool] = False
    runs_on_each_replica: ClassVar[bool] = True
    has_own_schedule = False
    momentum: float | None = None
    skips_unused_rows = False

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

    def apply(
        self, gradients: GradientPairs, rate: tf.Tensor, clip_factor: tf.Tensor, momentum: tf.Tensor | None = None
    ) -> None:
        """Update the variables by one step.

        Args:
            gradients: Each variable with its gradient.
            rate: The learning rate, a scalar.
            clip_factor: What to multiply the gradients by in order to keep to `clip_norm`, a scalar.
            momentum: What the schedule puts in the place of `self.momentum`, if anything.
        """
        for variable, gradient in gradients:
            self.update(variable, self.clipped(gradient, clip_factor), rate)
            apply_constraint(variable)

    def update(self, variable: keras.Variable, gradient: Gradient, rate: tf.Tensor) -> None:
        """Update one variable and its slots."""
        raise NotImplementedError(f"{type(self).__name__} needs an `update` method")

    def count_step(self, is_applied: tf.Tensor | bool = True) -> None:
        """Advance the step count, unless the step was skipped. This is called once in each process, after `apply`."""
        iterations = self.keras_optimizer.iterations
        iterations.assign_add(tf.cast(is_applied, iterations.dtype))

    def use_native_ops(self, ops: Any) -> str | None:
        """Switch to one of these compiled CPU ops, if there is one for this optimizer. Return its name."""
        return None

    def finalize(self) -> None:
        """Give the variables their final values, after the last step."""

    def clipped(self, gradient: Gradient, clip_factor: tf.Tensor) -> Gradient:
        """Return the gradient scaled to keep to `clip_norm`."""
        if not self.settings.clip_norm:
            return gradient
        if isinstance(gradient, TableGradient):
            return TableGradient(self.clipped(gradient.values, clip_factor), gradient.is_used)
        return tf.math.scalar_mul(tf.cast(clip_factor, gradient.dtype), gradient)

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


def variables_by_kind(optimizer: keras.optimizers.Optimizer) -> dict[str, list[keras.Variable]]:
    """Return an optimizer's own variables under the last word of their names, such as `momentum` or `iteration`."""
    # Keras's versions interleave the kinds of slot differently, but keep the order within a kind.
    by_kind: dict[str, list[keras.Variable]] = {}
    for variable in optimizer.variables:
        kind = variable.name.rpartition("_")[2]
        if kind.isdecimal():
            kind = "variable"  # Keras numbers the unnamed variables of the whole process
        by_kind.setdefault(kind, []).append(variable)
    return by_kind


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
