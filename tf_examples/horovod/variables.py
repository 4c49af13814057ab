"""Gives every rank one rank's variables."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

import keras
import tensorflow as tf

from tf_examples.errors import UsageError
from tf_examples.horovod.arguments import global_process_set, require_all_ranks
from tf_examples.horovod.collectives import broadcast, require_rank, without_autograph
from tf_examples.horovod.objects import allgather_object

Variable: TypeAlias = keras.Variable | tf.Variable

# Each message costs a round trip, so small variables share one.
_VALUES_PER_MESSAGE = 1 << 24


@without_autograph
def broadcast_variables(
    variables: Iterable[Variable], root_rank: int, process_set: object = global_process_set, inplace: bool = False
) -> None:
    """Give the variables on every rank the values that they have on `root_rank`.

    The states of Keras's seed generators are left out. They are among `model.variables` since Keras 3, and sharing
    them would make every rank draw the same dropout masks.

    Args:
        variables: Keras or TensorFlow variables, in the same order on every rank.
        root_rank: The rank whose values are kept.
        process_set: Must be `global_process_set`.
        inplace: Whether each variable travels alone, which needs the least memory.

    Example:
        hvd.broadcast_variables(model.variables, root_rank=0)
        hvd.broadcast_variables(optimizer.variables, root_rank=0)
    """
    require_all_ranks(process_set)
    require_rank(root_rank)
    shared = [variable for variable in variables if variable.name != "seed_generator_state"]
    if tf.executing_eagerly() and not match_on_all_ranks(shared):
        raise UsageError(
            "the ranks cannot share variables that differ in number, shape or dtype; build the model and the "
            "optimizer on every rank first"
        )
    for batch in _batches(shared, 0 if inplace else _VALUES_PER_MESSAGE):
        flat = tf.concat([tf.reshape(variable, [-1]) for variable in batch], axis=0)
        received = broadcast(flat, root_rank, name="variables")
        parts = tf.split(received, [math.prod(variable.shape) for variable in batch])
        for variable, part in zip(batch, parts, strict=True):
            variable.assign(tf.reshape(part, variable.shape))


def match_on_all_ranks(variables: Sequence[Variable]) -> bool:
    """Return whether every rank has variables of these shapes and dtypes. This is a collective."""
    layout = [(list(variable.shape), tf.as_dtype(variable.dtype).name) for variable in variables]
    return all(theirs == layout for theirs in allgather_object(layout))


def identity_of(variable: Variable | tf.Tensor) -> int:
    """Return a key that is the same for a Keras variable and for the TensorFlow variable inside it."""
    return id(variable.value if isinstance(variable, keras.Variable) else variable)


def _batches(variables: Sequence[Variable], most_values: int) -> Iterator[list[Variable]]:
    """Yield runs of variables of one dtype. A run has at most `most_values` values, or else one variable."""
    batch: list[Variable] = []
    values = 0
    for variable in variables:
        own_values = math.prod(variable.shape)
        if batch and (values + own_values > most_values or tf.as_dtype(variable.dtype) != batch[0].dtype):
            yield batch
            batch = []
            values = 0
        batch.append(variable)
        values += own_values
    if batch:
        yield batch
