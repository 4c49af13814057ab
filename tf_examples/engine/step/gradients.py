"""One micro-batch's forward and backward pass on one replica. It writes no variable, so XLA can compile it."""

from __future__ import annotations

import difflib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tf_examples.engine.sync_batch_norm import contributing
from tf_examples.errors import UsageError, suggest
from tf_examples.kernels.lists import PLAIN_LISTS, Lists
from tf_examples.kernels.overrides import only_weight_gradients
from tf_examples.models.layers.additive_state import AdditiveStateLayer
from tf_examples.precision import keep_float32
from tf_examples.private_apis import all_layers, set_global_seed_generator
from tf_examples.tasks.base import Batch, Objective, Part

# The loss term that holds what layers gave to `add_loss`.
ADDED_LOSS = "added"
_LARGEST_SEED = 2**30
_SIMILARITY_OF_A_TYPO = 0.85


class SparseGradient(NamedTuple):
    """The gradient of some rows of a variable, such as the rows of an embedding table that a batch used."""

    indices: tf.Tensor
    rows: tf.Tensor

    def deduplicated(self) -> SparseGradient:
        """Return the gradient with each row once, as norms and Adam's squares need it."""
        distinct, positions = tf.unique(self.indices)
        return SparseGradient(distinct, tf.math.unsorted_segment_sum(self.rows, positions, tf.size(distinct)))

    def as_table(self, row_count: int) -> tf.Tensor:
        """Return the gradient of the whole variable, [row_count, ...]."""
        return tf.math.unsorted_segment_sum(self.rows, self.indices, row_count)

    def row_uses(self, row_count: int) -> tf.Tensor:
        """Return how often each row of the variable occurs, [row_count] float32."""
        return tf.math.unsorted_segment_sum(tf.ones_like(self.indices, tf.float32), self.indices, row_count)


class Contribution(NamedTuple):
    """What some examples add to a step. Micro-batches and replicas combine by adding.

    Attributes:
        dense: Gradients, under the variable's position in `model.weights`.
        sparse: Sparse gradients, likewise.
        row_uses: For each sparse gradient that is among the dense ones, how often each row was used.
        state_changes: What the forward pass would have added to non-trainable weights, such as batch norm's moving
            statistics.
        losses: The loss terms, already divided by the whole step's counts.
    """

    dense: dict[int, tf.Tensor]
    sparse: dict[int, SparseGradient]
    row_uses: dict[int, tf.Tensor]
    state_changes: dict[int, tf.Tensor]
    losses: dict[str, tf.Tensor]


class Divisors(NamedTuple):
    """The totals of the whole step that loss sums are divided by: its examples, and the task's own counts."""

    examples: tf.Tensor
    counts: Mapping[str, tf.Tensor]


class GradientFunction:
    """Computes the `Contribution` of a batch.

    Args:
        model: The built model.
        objective: Supplies the losses.
        parts: The variables that train.
        keeps_sparse: Whether an embedding's gradient holds only the rows that were used. Their number differs from
            step to step, so a compiler would compile again each time, and a card would wait for the host to learn it.
        lists: Does the arithmetic on the non-trainable weights.
    """

    def __init__(
        self,
        model: keras.Model,
        objective: Objective,
        parts: Sequence[Part],
        keeps_sparse: bool,
        lists: Lists = PLAIN_LISTS,
    ) -> None:
        self._lists = lists
        self._keeps_sparse = keeps_sparse
        self._model = model
        self._objective = objective
        self._positions = weight_positions(model)
        # Parts that are trained by the same loss terms share one backward pass.
        self._variables_by_terms: dict[tuple[str, ...] | None, list[keras.Variable]] = {}
        for part in parts:
            terms = tuple(part.terms) if part.terms else None
            self._variables_by_terms.setdefault(terms, []).extend(part.variables)
        self._additive_weights = additive_weight_ids(model)
        # This stands in for the generator that unseeded `keras.random` calls share.
        self._shared_generator = keras.random.SeedGenerator(0)
        self._generator_states = [*generator_states(model), self._shared_generator.state]

    def __call__(self, batch: Batch, seed: tf.Tensor, divisors: Divisors, loss_scale: tf.Tensor) -> Contribution:
        """Run the forward and the backward pass.

        Args:
            batch: One replica's micro-batch.
            seed: For dropout, [2] int32. It differs between steps, replicas and micro-batches.
            divisors: The totals over all replicas and micro-batches.
            loss_scale: What the gradients are multiplied by, a scalar.
        """
        with keep_float32():
            real_rows = tf.reduce_sum(batch["weight"])
            share_of_step = real_rows / divisors.examples
            has_real_rows = tf.minimum(real_rows, 1.0)
        seeded_states = self._seeded_states(seed)

        set_global_seed_generator(self._shared_generator)
        try:
            with tf.GradientTape(persistent=len(self._variables_by_terms) > 1) as tape, only_weight_gradients():
                # The scope records what layers assign, and leaves the variables as they are.
                with keras.StatelessScope(seeded_states, collect_losses=True) as scope, contributing(has_real_rows):
                    loss_sums = self._objective.losses(self._model, batch, True)
                self._check_terms(loss_sums, divisors)
                with keep_float32():
                    losses = _divided(loss_sums, divisors)
                    if scope.losses:
                        losses[ADDED_LOSS] = share_of_step * sum_of_added_losses(scope.losses)
                    scaled_losses = {
                        terms: loss_scale * tf.add_n([losses[name] for name in terms or losses])
                        for terms in self._variables_by_terms
                    }
        finally:
            set_global_seed_generator(None)

        dense = {}
        sparse = {}
        for terms, variables in self._variables_by_terms.items():
            gradients = tape.gradient(scaled_losses[terms], [variable.value for variable in variables])
            for variable, gradient in zip(variables, gradients, strict=True):
                position = self._positions[id(variable)]
                if isinstance(gradient, tf.IndexedSlices):
                    sparse[position] = SparseGradient(gradient.indices, gradient.values)
                elif gradient is not None:
                    # Under inputs of any length a gradient may lose its static shape, which the buckets go by.
                    gradient.set_shape(variable.shape)
                    dense[position] = gradient
        with keep_float32():
            state_changes = self._state_changes(scope, share_of_step, has_real_rows)
            contribution = Contribution(dense, sparse, {}, state_changes, losses)
            return contribution if self._keeps_sparse else self._with_whole_tables(contribution)

    def _with_whole_tables(self, contribution: Contribution) -> Contribution:
        weights = self._model.weights
        tables = {}
        row_uses = {}
        for position, gradient in contribution.sparse.items():
            tables[position] = gradient.as_table(weights[position].shape[0])
            row_uses[position] = gradient.row_uses(weights[position].shape[0])
        return contribution._replace(dense=contribution.dense | tables, sparse={}, row_uses=row_uses)

    def _check_terms(self, loss_sums: Any, divisors: Divisors) -> None:
        """Name the usual mistakes in a task, which would otherwise give a wrong loss or an error from deep inside."""
        task = self._objective.class_name()
        if not isinstance(loss_sums, Mapping) or not loss_sums:
            raise UsageError(
                f'{task}.losses should return a dictionary, such as {{"loss": weighted_sum(errors, batch)}}'
            )
        for name, total in loss_sums.items():
            if tf.convert_to_tensor(total).shape.rank:
                raise UsageError(f"{task}.losses: `{name}` should be one sum over the batch; see weighted_sum")
        for terms in self._variables_by_terms:
            for name in terms or ():
                if name not in (*loss_sums, ADDED_LOSS):
                    raise UsageError(f"{task}.parts: there is no loss term {name}; {suggest(name, loss_sums)}")
        # A task may count a term that its settings have turned off, so only a near miss is taken for a mistake.
        uncounted_terms = loss_sums.keys() - divisors.counts.keys()
        for name in divisors.counts.keys() - loss_sums.keys():
            similar = difflib.get_close_matches(name, uncounted_terms, n=1, cutoff=_SIMILARITY_OF_A_TYPO)
            if similar:
                raise UsageError(f"{task}.counts: there is no loss term {name}; did you mean {similar[0]}?")

    def _seeded_states(self, seed: tf.Tensor) -> list[tuple[keras.Variable, tf.Tensor]]:
        """A state for each random generator, derived from `seed`. So dropout needs nothing from a checkpoint."""
        states = tf.random.stateless_uniform([len(self._generator_states), 2], seed, 0, _LARGEST_SEED, tf.int32)
        pairs = zip(self._generator_states, tf.unstack(states), strict=True)
        return [(variable, tf.cast(state, variable.dtype)) for variable, state in pairs]

    def _state_changes(
        self, scope: keras.StatelessScope, share_of_step: tf.Tensor, has_real_rows: tf.Tensor
    ) -> dict[int, tf.Tensor]:
        """Weighted so that their sum over the step is a mean for statistics, and a plain sum for stores."""
        changed = [
            weight for weight in self._model.non_trainable_weights if scope.get_current_value(weight) is not None
        ]
        changes: dict[int, tf.Tensor] = {}
        for is_additive, factor in ((False, share_of_step), (True, has_real_rows)):
            weights = [weight for weight in changed if (id(weight) in self._additive_weights) == is_additive]
            old = [tf.cast(weight.value, tf.float32) for weight in weights]
            new = [tf.cast(scope.get_current_value(weight), tf.float32) for weight in weights]
            positions = [self._positions[id(weight)] for weight in weights]
            changes.update(zip(positions, self._lists.changes(old, new, factor), strict=True))
        return changes


def additive_weight_ids(model: keras.Model) -> set[int]:
    """Return the `id` of each weight whose changes are added up over the replicas, and not averaged."""
    found: set[int] = set()
    for layer in all_layers(model):
        if isinstance(layer, AdditiveStateLayer):
            found.update(id(weight) for weight in layer.weights)
    return found


def generator_states(model: keras.Model) -> list[keras.Variable]:
    """Return the states of the random generators in a model, such as those of its dropout layers."""
    return [variable for variable in model.variables if variable.name == "seed_generator_state"]


def sum_of_added_losses(losses: Sequence[tf.Tensor]) -> tf.Tensor:
    """Return the float32 sum of what layers gave to `add_loss` for one batch."""
    return tf.add_n([tf.reduce_sum(tf.cast(loss, tf.float32)) for loss in losses])


def weight_positions(model: keras.Model) -> dict[int, int]:
    """Return each weight's position in `model.weights`, under the weight's `id`."""
    return {id(weight): position for position, weight in enumerate(model.weights)}


def add_contributions(first: Contribution, second: Contribution) -> Contribution:
    """Combine two micro-batches. Sparse gradients are joined, and the rest is added."""
    with keep_float32():
        return Contribution(
            dense=tf.nest.map_structure(tf.add, first.dense, second.dense),
            sparse=tf.nest.map_structure(lambda *tensors: tf.concat(tensors, 0), first.sparse, second.sparse),
            row_uses=tf.nest.map_structure(tf.add, first.row_uses, second.row_uses),
            state_changes=tf.nest.map_structure(tf.add, first.state_changes, second.state_changes),
            losses=tf.nest.map_structure(tf.add, first.losses, second.losses),
        )


def _divided(loss_sums: Mapping[str, tf.Tensor], divisors: Divisors) -> dict[str, tf.Tensor]:
    return {
        name: tf.math.divide_no_nan(tf.cast(total, tf.float32), divisors.counts.get(name, divisors.examples))
        for name, total in loss_sums.items()
    }
