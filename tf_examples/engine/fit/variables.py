"""Keeps a model's non-trainable variables the same on all replicas, though each changes them from its own rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_examples import private_apis
from tf_examples.engine.fit.replica import Replica
from tf_examples.engine.step.gradients import generator_states

_LARGEST_SEED = 2**30


def write(variable: keras.Variable, value: Any, replica: Replica) -> None:
    """Assign to this replica's own copy. tf.distribute would combine the replicas' values by a rule of its own."""
    copy = private_apis.copies_of(variable)[replica.local_number]
    copy.assign(tf.cast(value, copy.dtype))


def add_total(before: tf.Tensor, change: tf.Tensor) -> tf.Tensor:
    """Add a float32 `change`, which has been summed over the replicas, to a value of any dtype."""
    return before + tf.cast(change if before.dtype.is_floating else tf.round(change), before.dtype)


class Variables:
    """The non-trainable variables in one replica's step: statistics, counters, and the states of random generators.

    Args:
        replica: The replica.
        model: The model.
        summed: The `id` of each weight whose changes are added up over the replicas, and not averaged.
        shared_generator: The generator of `keras.random` calls that are given no seed.
    """

    def __init__(
        self, replica: Replica, model: keras.Model, summed: set[int], shared_generator: keras.random.SeedGenerator
    ) -> None:
        self._replica = replica
        self._additive = summed
        self._before = {id(weight): tf.convert_to_tensor(weight.value) for weight in model.non_trainable_weights}
        self._changed: dict[int, keras.Variable] = {}
        self._generators = [*generator_states(model), shared_generator.state]
        self._seeds = [tf.convert_to_tensor(state.value) for state in self._generators]
        # For this step each generator gets a state of its own, so that the replicas' dropout masks differ.
        for state, seed in zip(self._generators, self._seeds, strict=True):
            choices = tf.random.stateless_uniform([replica.strategy.replicas, 2], seed, 0, _LARGEST_SEED, tf.int32)
            write(state, choices[replica.number], replica)

    def assign(self, plain: Any, variable: keras.Variable, value: Any) -> Any:
        """Stands in for `keras.Variable.assign`."""
        if id(variable) in self._before:
            self._changed[id(variable)] = variable
        if len(private_apis.copies_of(variable)) == 1:
            return plain(variable, value)
        write(variable, value, self._replica)
        return value

    def own_changes(self) -> list[tf.Tensor]:
        """Return this replica's changes, weighted so that they add up to a mean for statistics and a sum for stores."""
        changes = []
        for key, variable in self._changed.items():
            change = tf.cast(variable.value, tf.float32) - tf.cast(self._before[key], tf.float32)
            weight = self._replica.present if key in self._additive else self._replica.share
            changes.append(tf.math.multiply_no_nan(change, weight))
        return changes

    def write_totals(self, changes: Sequence[tf.Tensor]) -> None:
        """Take `own_changes`, summed over the replicas, and move the generators on by one step."""
        for (key, variable), change in zip(self._changed.items(), changes, strict=True):
            write(variable, add_total(self._before[key], change), self._replica)
        for state, seed in zip(self._generators, self._seeds, strict=True):
            write(state, seed + tf.constant([0, 1], seed.dtype), self._replica)
