"""Lets a task use any per-example Keras loss."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tf_examples.errors import UsageError


def per_example_loss(loss: Any) -> Callable[[tf.Tensor, tf.Tensor], tf.Tensor]:
    """Return a Keras loss without its reduction, since the engine reduces over all replicas itself.

    Args:
        loss: A name, a `keras.losses.Loss`, or a function of `(y_true, y_pred)`.

    Returns:
        A function from targets and outputs, [n, ...], to one float32 loss for each example, [n].
    """
    function = unreduced_loss(loss)

    def compute(targets: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        values = function(*aligned(targets, outputs))
        if values.shape.rank == 0:
            raise UsageError("loss returned one number; it should return one for each example")
        return tf.reduce_mean(values, axis=list(range(1, values.shape.rank)))

    return compute


def unreduced_loss(loss: Any) -> Callable[[tf.Tensor, tf.Tensor], tf.Tensor]:
    """Return the function behind a Keras loss, which gives a value for each example, token or pixel."""
    resolved = _resolved(loss)
    return resolved.call if isinstance(resolved, keras.losses.Loss) else resolved


def loss_name(loss: Any) -> str:
    """Return the name of a loss's function or class, in the style of `sparse_categorical_crossentropy`."""
    resolved = _resolved(loss)
    while isinstance(resolved, functools.partial):
        resolved = resolved.func
    name = resolved.__name__ if inspect.isroutine(resolved) else type(resolved).__name__
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def loss_config(loss: Any) -> dict[str, Any]:
    """Return the settings of a `keras.losses.Loss`, such as `from_logits`. A function has none."""
    resolved = _resolved(loss)
    return resolved.get_config() if isinstance(resolved, keras.losses.Loss) else {}


def loss_reduction(loss: Any) -> str:
    """Return `sum`, `mean_with_sample_weight`, or else `mean`, which all other reductions of Keras come to here."""
    resolved = _resolved(loss)
    reduction = resolved.reduction if isinstance(resolved, keras.losses.Loss) else None
    return reduction if reduction in ("sum", "mean_with_sample_weight") else "mean"


def _resolved(loss: Any) -> Any:
    try:
        return keras.losses.get(loss)
    except (ValueError, TypeError) as error:
        raise UsageError(f"loss={loss!r} is not a Keras loss") from error


def expects_probabilities(loss: Any) -> bool:
    """Return whether `loss` is one of Keras's categorical cross-entropies, without `from_logits`."""
    resolved = keras.losses.get(loss)
    if isinstance(resolved, keras.losses.CategoricalCrossentropy | keras.losses.SparseCategoricalCrossentropy):
        return not resolved.get_config()["from_logits"]
    return resolved in (keras.losses.categorical_crossentropy, keras.losses.sparse_categorical_crossentropy)


def ends_in_linear_layer(model: keras.Model) -> bool:
    """Return whether the outputs are known to be logits. What a subclassed model ends in cannot be told."""
    if not isinstance(model, keras.Function | keras.Sequential):
        return False
    last = model.layers[-1] if isinstance(model, keras.Sequential) else model.operations[-1]
    return isinstance(last, keras.layers.Dense) and last.activation is keras.activations.linear


def aligned(targets: tf.Tensor, outputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Return both as float32, shaped so that [n] against [n, 1] does not broadcast to every pair."""
    outputs = tf.cast(outputs, tf.float32)
    if outputs.shape.rank == 1:
        outputs = outputs[:, None]
    if targets.shape.rank == outputs.shape.rank - 1 and outputs.shape[-1] == 1:
        targets = targets[..., None]
    return tf.cast(targets, tf.float32), outputs
