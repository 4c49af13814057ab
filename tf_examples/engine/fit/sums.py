"""Finds what a step adds up over its rows, among its added losses and its changes to non-trainable weights.

The replicas' sums must be added, and all else averaged. Nothing but its behaviour tells which a value is: a sum doubles
when each row is there twice.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_examples.engine.fit.build import Rehearsal
from tf_examples.engine.fit.losses import AddLossCalls
from tf_examples.engine.fit.overrides import replaceable, using

# A loss may be 0 for the first weights, which tells nothing. So the weights are moved by about this much.
_NOISE = 0.1


def find_sums(model: keras.Model, step: Callable[[Any], Any], data: Any) -> dict[str, list[Any]]:
    """Try `step` on the batch `data`, without changing anything.

    Returns:
        Under `losses`, the calls of `add_loss` that pass a sum. Under `weights`, the positions in `model.weights` of
        those that a sum is added to.
    """
    generator = np.random.default_rng(0)
    moved = []
    for weight in model.trainable_weights:
        moved.append((weight, weight.numpy() + _NOISE * generator.standard_normal(weight.shape, np.float32)))
    once = _observe(model, step, data, moved, copies=1)
    twice = _observe(model, step, keras.tree.map_structure(_twice, data), moved, copies=2)
    return {kind: [key for key in once[kind] if _doubles(once[kind][key], twice[kind].get(key))] for kind in once}


def _doubles(once: np.ndarray, twice: np.ndarray | None) -> bool:
    return twice is not None and bool(np.linalg.norm(twice - 2 * once) < np.linalg.norm(twice - once))


def _twice(tensor: Any) -> Any:
    if isinstance(tensor, tf.SparseTensor):
        return tf.sparse.concat(0, [tensor, tensor])
    return tensor if tensor is None or tensor.shape.rank == 0 else tf.concat([tensor, tensor], axis=0)


def _observe(
    model: keras.Model, step: Callable[[Any], Any], data: Any, weights: list[tuple[keras.Variable, Any]], copies: int
) -> dict[str, dict[Any, np.ndarray]]:
    calls = AddLossCalls(model)
    losses = {}

    def add_loss(plain: Callable[..., None], layer: keras.Layer, loss: Any) -> None:
        for term in keras.tree.flatten(loss):
            call = calls.count(layer)
            # A term that is traced, as inside a loop, has no value to look at.
            if not tf.is_symbolic_tensor(term):
                # One value for each row is a sum too, since Keras adds them up.
                losses[call] = np.asarray(term if term.shape.rank == 0 else tf.size(term), np.float64)
        plain(layer, loss)

    def call_loss(plain: Callable[..., Any], loss: keras.Loss, *arguments: Any, **keywords: Any) -> Any:
        """`Losses` takes care of a Keras loss that sums, so here it must not look like a sum."""
        value = plain(loss, *arguments, **keywords)
        return value / copies if loss.reduction == "sum" else value

    stand_ins = dataclasses.replace(Rehearsal().stand_ins(), add_loss=add_loss, call_loss=call_loss, assign=None)
    with replaceable(), using(stand_ins), keras.StatelessScope(weights, collect_losses=True) as scope:
        step(data)

    changes = {}
    for position, weight in enumerate(model.weights):
        value = None if weight.trainable else scope.get_current_value(weight)
        if value is not None:
            changes[position] = np.asarray(value, np.float64) - weight.numpy()
    return {"losses": losses, "weights": changes}
