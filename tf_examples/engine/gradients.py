"""One micro-batch's forward and backward pass on one replica. It writes no variable, so it can be compiled."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import keras
import tensorflow as tf
from keras.src.backend.common.global_state import set_global_attribute

from tf_examples.engine.state import State
from tf_examples.engine.sync_batch_norm import contributing
from tf_examples.models.layers.additive_state import AdditiveStateLayer
from tf_examples.private_apis import all_layers
from tf_examples.tasks.base import Batch, Task

# The term that holds what layers gave to `add_loss`.
ADDED_LOSS = "added"


class Contribution(NamedTuple):
    """Sums, so that micro-batches and replicas combine by adding. Keys are positions in `model.weights`."""

    dense: dict[int, tf.Tensor]
    # (row numbers, rows), which combine by joining.
    sparse: dict[int, tuple[tf.Tensor, tf.Tensor]]
    # What the forward pass would have added to weights such as batch norm's moving statistics.
    changes: dict[int, tf.Tensor]
    losses: dict[str, tf.Tensor]


class Divisors(NamedTuple):
    """Totals over the whole step."""

    examples: tf.Tensor
    counts: Mapping[str, tf.Tensor]


class Gradients:
    def __init__(self, state: State, task: Task) -> None:
        self.state, self.task = state, task
        model = state.model
        self.positions = {id(weight): index for index, weight in enumerate(model.weights)}
        stores = [layer for layer in all_layers(model) if isinstance(layer, AdditiveStateLayer)]
        self.additive = {id(weight) for layer in stores for weight in layer.weights}
        # Stands in for the generator that unseeded `keras.random` calls share.
        self.shared_generator = keras.random.SeedGenerator(0)
        self.random_states = [v for v in model.variables if v.name == "seed_generator_state"]
        self.random_states.append(self.shared_generator.state)

    def __call__(self, batch: Batch, seed: tf.Tensor, divisors: Divisors, loss_scale: tf.Tensor) -> Contribution:
        model = self.state.model
        rows = tf.reduce_sum(batch["weight"])
        share = rows / divisors.examples
        # Every generator's state is derived from `seed`, which differs between steps, replicas and micro-batches.
        states = tf.random.stateless_uniform([len(self.random_states), 2], seed, 0, 2**30, tf.int32)
        seeded = [(v, tf.cast(state, v.dtype)) for v, state in zip(self.random_states, tf.unstack(states), strict=True)]
        groups = list(dict.fromkeys(trained.part.terms for trained in self.state.parts))

        set_global_attribute("global_seed_generator", self.shared_generator)
        with tf.GradientTape(persistent=len(groups) > 1) as tape:
            with keras.StatelessScope(seeded, collect_losses=True) as scope, contributing(tf.minimum(rows, 1.0)):
                sums = self.task.losses(model, batch, True)
            losses = {
                name: tf.math.divide_no_nan(tf.cast(total, tf.float32), divisors.counts.get(name, divisors.examples))
                for name, total in sums.items()
            }
            if scope.losses:
                losses[ADDED_LOSS] = share * tf.add_n([tf.reduce_sum(tf.cast(x, tf.float32)) for x in scope.losses])
            targets = [loss_scale * tf.add_n([losses[name] for name in terms or losses]) for terms in groups]
        set_global_attribute("global_seed_generator", None)

        result = Contribution({}, {}, {}, losses)
        for terms, target in zip(groups, targets, strict=True):
            variables = [v for t in self.state.parts if t.part.terms == terms for v in t.part.variables]
            for variable, gradient in zip(variables, tape.gradient(target, [v.value for v in variables]), strict=True):
                if isinstance(gradient, tf.IndexedSlices):
                    result.sparse[self.positions[id(variable)]] = (gradient.indices, gradient.values)
                elif gradient is not None:
                    result.dense[self.positions[id(variable)]] = gradient
        for weight in model.non_trainable_weights:
            if (updated := scope.get_current_value(weight)) is not None:
                change = tf.cast(updated, tf.float32) - tf.cast(weight.value, tf.float32)
                # Statistics are averaged. A weight whose replicas each write their own part asks for the sum.
                factor = tf.minimum(rows, 1.0) if id(weight) in self.additive else share
                result.changes[self.positions[id(weight)]] = tf.math.multiply_no_nan(change, factor)
        return result


def add(first: Contribution, second: Contribution) -> Contribution:
    def summed(one: dict, other: dict) -> dict:
        return tf.nest.map_structure(tf.add, one, other)

    joined = tf.nest.map_structure(lambda *rows: tf.concat(rows, 0), first.sparse, second.sparse)
    return Contribution(
        summed(first.dense, second.dense),
        joined,
        summed(first.changes, second.changes),
        summed(first.losses, second.losses),
    )


def merge_rows(numbers: tf.Tensor, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """A sparse gradient with each row once, as norms and Adam's squares need it."""
    distinct, where = tf.unique(numbers)
    return distinct, tf.math.unsorted_segment_sum(rows, where, tf.size(distinct))
