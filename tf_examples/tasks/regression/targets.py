"""Tells classes from numbers, in order to choose a loss and metrics where the user gave none."""

from __future__ import annotations

from typing import Any, Literal

import keras
import numpy as np
import tensorflow as tf

from tf_examples.tasks.shared.keras_losses import aligned, loss_config, loss_name
from tf_examples.tasks.shared.outputs import Output

# `indices` and `one_hot` choose one class of several. `binary` says yes or no to each value of the output.
TargetKind = Literal["indices", "one_hot", "binary", "numbers"]

_SUM_TOLERANCE = 1e-3


def kind_of_targets(targets: np.ndarray, output: Output, loss: Any) -> TargetKind:
    """Judge by some examples' targets, [n, ...], by the model's output, and by the loss if there is one."""
    name = "" if loss is None else loss_name(loss)
    width = output.shape[-1] if output.shape else 1
    has_one_target_each = targets.ndim == len(output.shape) or targets.shape[-1] == 1
    if "sparse_categorical" in name:
        return "indices"
    if width and width > 1 and has_one_target_each:
        return "indices" if are_whole(targets) and targets.max() < width else "numbers"
    is_one_hot = width != 1 and are_distributions(targets)
    if "categorical" in name or (is_one_hot and output.last_operation == "Softmax"):
        return "one_hot"
    if not np.isin(targets, (0, 1)).all():
        return "numbers"
    if "binary" in name or output.last_operation == "Sigmoid":
        return "binary"
    if loss is not None:
        return "numbers"
    return "one_hot" if is_one_hot else "binary"


def are_whole(targets: np.ndarray) -> bool:
    """Return whether all targets are whole numbers."""
    return targets.dtype != object and bool(np.all(targets == np.round(targets.astype(np.float64))))


def are_distributions(targets: np.ndarray) -> bool:
    """Return whether the last axis holds one-hot or soft labels."""
    return bool(np.all(targets >= 0) and np.allclose(targets.sum(axis=-1), 1, atol=_SUM_TOLERANCE))


def usual_loss(kind: TargetKind, output: Output) -> keras.losses.Loss | None:
    """Return the cross-entropy that suits the targets, or None if they are not classes."""
    from_logits = not output.gives_probabilities
    if kind == "indices":
        return keras.losses.SparseCategoricalCrossentropy(from_logits=from_logits)
    if kind == "one_hot":
        return keras.losses.CategoricalCrossentropy(from_logits=from_logits)
    return keras.losses.BinaryCrossentropy(from_logits=from_logits) if kind == "binary" else None


def gives_logits(output: Output, loss: Any) -> bool:
    """Return whether a binary output says yes above 0, and not above one half."""
    return loss_config(loss).get("from_logits", False) and not output.gives_probabilities


def class_indices(kind: TargetKind, targets: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
    """Return the class of each example, token or pixel, as int32."""
    targets, outputs = aligned(targets, outputs)
    if kind == "one_hot":
        return tf.argmax(targets, axis=-1, output_type=tf.int32)
    if targets.shape.rank == outputs.shape.rank and targets.shape[-1] == 1:
        targets = targets[..., 0]
    return tf.cast(tf.round(targets), tf.int32)


def are_right(kind: TargetKind, targets: tf.Tensor, outputs: tf.Tensor, are_logits: bool) -> tf.Tensor:
    """Return the share of right answers for each example, token or pixel, as float32."""
    if kind != "binary":
        chosen = tf.argmax(outputs, axis=-1, output_type=tf.int32)
        return tf.cast(tf.equal(chosen, class_indices(kind, targets, outputs)), tf.float32)
    targets, outputs = aligned(targets, outputs)
    says_yes = outputs > (0.0 if are_logits else 0.5)
    return tf.reduce_mean(tf.cast(tf.equal(says_yes, targets > 0.5), tf.float32), axis=-1)
