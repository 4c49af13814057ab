"""Optimizers whose state can be split among the replicas, as in stage 1 of ZeRO (Rajbhandari et al., 2020)."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tf_examples.optimizers.base import Gradient, GradientPairs, Optimizer, apply_constraint, variables_by_kind
from tf_examples.optimizers.settings import OptimizerSettings, is_vector


@dataclass(frozen=True)
class Shards:
    """Cuts the elements of a tensor into equal runs, one for each replica. Zeros fill up the last ones.

    Attributes:
        count: The number of replicas. With 1, tensors stay as they are.
        replica_id: Returns the number of the replica that calls it.
    """

    count: int = 1
    replica_id: Callable[[], int] = int

    def size(self, shape: Sequence[int]) -> int:
        """Return the number of elements in each shard of a tensor of this shape."""
        return math.ceil(math.prod(shape) / self.count)

    def own(self, whole: tf.Tensor | tf.IndexedSlices | keras.Variable) -> tf.Tensor:
        """Return this replica's shard of a tensor, [size]."""
        tensor = tf.convert_to_tensor(whole)
        if self.count == 1:
            return tensor
        size = self.size(tensor.shape)
        start = self.replica_id() * size
        elements = tf.reshape(tensor, [-1])[start : start + size]
        return tf.pad(elements, [[0, size - elements.shape[0]]])


UNSHARDED = Shards()


class FusedRule(NamedTuple):
    """An update that one native op applies to all weights, as `kernels/csrc/dense_updates.h` has it.

    Attributes:
        name: The rule's name there.
        slots: The kinds of slot that it takes, in its order.
        scalars: Given the rate and the momentum, returns the numbers that it takes, in its order.
    """

    name: str
    slots: Sequence[str]
    scalars: Callable[[tf.Tensor, tf.Tensor], Sequence[Any]]


class ShardableOptimizer(Optimizer):
    """An update in two halves: `direction` advances the slots, and `move` changes the weights.

    With shards, each replica finds the direction of its own elements, and the engine gathers those between the halves.

    Attributes:
        shards: Which elements this replica keeps the slots of.
        fused_rule: The same update as a native op, or None if there is none for these settings.
    """

    fused_rule: FusedRule | None = None

    def __init__(
        self,
        settings: OptimizerSettings,
        keras_optimizer: keras.optimizers.Optimizer,
        variables: Sequence[keras.Variable],
        shards: Shards,
    ) -> None:
        def add_shard(reference_variable: keras.Variable, name: str, initializer: str = "zeros") -> keras.Variable:
            shape = [shards.size(reference_variable.shape)]
            return keras_optimizer.add_variable(shape, initializer, reference_variable.dtype, name=name)

        if shards.count > 1:
            keras_optimizer.add_variable_from_reference = add_shard
        super().__init__(settings, keras_optimizer, variables)
        self.shards = shards
        self._slots = variables_by_kind(keras_optimizer)
        self._native_ops: Any = None

    def use_native_ops(self, ops: Any) -> str | None:
        if self.fused_rule is None or self.shards.count > 1:
            return None
        self._native_ops = ops
        return f"native {type(self).__name__}"

    def apply(
        self, gradients: GradientPairs, rate: tf.Tensor, clip_factor: tf.Tensor, momentum: tf.Tensor | None = None
    ) -> None:
        momentum = self.momentum_or(momentum)
        fused = []
        others = []
        for variable, gradient in gradients:
            if self._native_ops and variable.dtype == "float32":
                fused.append((variable, gradient))
            else:
                others.append((variable, self.clipped(gradient, clip_factor)))
        if fused:
            self._update_natively(fused, rate, clip_factor, momentum)
        if others:
            self.update_each(others, rate, momentum)
        for variable, _ in gradients:
            apply_constraint(variable)

    def update_each(self, gradients: GradientPairs, rate: tf.Tensor, momentum: tf.Tensor) -> None:
        """Update one variable after another, from clipped gradients."""
        for variable, gradient in gradients:
            self.update_whole(variable, gradient, rate, momentum)

    def _update_natively(
        self, gradients: GradientPairs, rate: tf.Tensor, clip_factor: tf.Tensor, momentum: tf.Tensor
    ) -> None:
        rule = self.fused_rule
        assert rule is not None, "`use_native_ops` has checked"
        variables = [variable for variable, _ in gradients]
        self._native_ops.examples_update(
            [variable.value.handle for variable in variables],
            [tf.convert_to_tensor(gradient) for _, gradient in gradients],
            [self.slot(kind, variable).value.handle for kind in rule.slots for variable in variables],
            clip_factor,
            tf.stack(rule.scalars(rate, momentum)),
            rule=rule.name,
            decays=[0.0 if self.decays_through_l2 else self.settings.decay_for(variable) for variable in variables],
            is_vector=[is_vector(variable) for variable in variables],
        )

    def update_whole(self, variable: keras.Variable, gradient: Gradient, rate: tf.Tensor, momentum: tf.Tensor) -> None:
        """Take both halves at once, without shards. An optimizer that has a fused op uses it here."""
        rate = tf.cast(rate, variable.dtype)
        self.move(variable, self.direction(variable, gradient, rate, tf.cast(momentum, variable.dtype)), rate)

    def direction(
        self, variable: keras.Variable, gradient: Gradient, rate: tf.Tensor, momentum: tf.Tensor
    ) -> tf.Tensor:
        """Advance this replica's slots of a variable, and return its shard of the direction.

        Args:
            variable: The whole variable, which stays as it is.
            gradient: Its whole gradient, clipped.
            rate: The learning rate, a scalar of the variable's type.
            momentum: This step's momentum, likewise.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a `direction` method")

    def move(self, variable: keras.Variable, direction: tf.Tensor, rate: tf.Tensor) -> None:
        """Change a variable, given its whole direction. By default the direction is what is subtracted."""
        variable.value.assign_sub(direction)

    def momentum_or(self, scheduled: tf.Tensor | None) -> tf.Tensor:
        """Return the schedule's momentum, or else the optimizer's own."""
        return tf.constant(self.momentum or 0.0, tf.float32) if scheduled is None else scheduled

    def slot(self, kind: str, variable: keras.Variable) -> keras.Variable:
        """Return one slot of a variable. `kind` is the last word of the slot's name, such as `momentum`."""
        return self._slots[kind][self.index_of(variable)]

    def moving_average(self, kind: str, variable: keras.Variable, value: tf.Tensor, decay: tf.Tensor) -> tf.Tensor:
        """Move a slot towards `value`, keeping the share `decay` of what it holds, and return the new average."""
        slot = self.slot(kind, variable)
        before = tf.convert_to_tensor(slot)
        average = before + (value - before) * (1 - decay)
        slot.value.assign(average)
        return average
