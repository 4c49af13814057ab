"""The focal loss of a detector's anchors. Its native op is in `csrc/convnet_focal.h`."""

from __future__ import annotations

import tensorflow as tf

from tf_examples.kernels import native
from tf_examples.kernels.derivatives import second_gradients


def focal_losses(logits: tf.Tensor, labels: tf.Tensor, alpha: float, gamma: float) -> tf.Tensor:
    """Return each anchor's binary cross-entropies, weighted as in RetinaNet and summed over the classes.

    Args:
        logits: [batch, anchors, classes].
        labels: Each anchor's true class, or a negative number for none, [batch, anchors].
        alpha: The weight of the true class. The others have one minus this.
        gamma: The exponent, which makes easy anchors count less.

    Returns:
        The losses, [batch, anchors].

    Example:
        >>> focal_losses(tf.zeros([1, 2, 3]), tf.constant([[2, -1]]), alpha=0.25, gamma=2.0).shape
        TensorShape([1, 2])
    """
    if logits.dtype == tf.float32 and _follows_native_layers(logits):
        return native.loaded("convnet").examples_focal_loss(logits, tf.cast(labels, tf.int32), alpha, gamma)
    return _plainly(logits, labels, alpha, gamma)


def _follows_native_layers(logits: tf.Tensor) -> bool:
    """If so, the graph is for the CPU, and is neither compiled by XLA nor exported."""
    return tf.is_symbolic_tensor(logits) and any(op.type == "ExamplesLayer" for op in logits.graph.get_operations())


def _plainly(logits: tf.Tensor, labels: tf.Tensor, alpha: float, gamma: float) -> tf.Tensor:
    is_true_class = tf.cast(labels, tf.int32)[..., None] == tf.range(logits.shape[2])
    wrong_logits = tf.where(is_true_class, -logits, logits)
    entropies = tf.nn.softplus(wrong_logits)
    # The chance of the wrong answer is raised to gamma through its logarithm, since a power has no gradient at 0.
    log_wrong = wrong_logits - entropies
    balance = tf.where(is_true_class, float(alpha), 1.0 - alpha)
    return tf.reduce_sum(entropies * balance * tf.exp(gamma * log_wrong), 2)


@tf.RegisterGradient("ExamplesFocalLoss")
def _gradient(op: tf.Operation, dy: tf.Tensor) -> tuple[tf.Tensor, None]:
    run = native.loaded("convnet").examples_focal_loss_grad
    return run(*op.inputs, dy, op.get_attr("alpha"), op.get_attr("gamma")), None


@tf.RegisterGradient("ExamplesFocalLossGrad")
def _second_gradient(op: tf.Operation, upstream: tf.Tensor) -> tuple[tf.Tensor, None, tf.Tensor]:
    logits, labels, dy = op.inputs

    def losses(logits: tf.Tensor) -> tf.Tensor:
        return _plainly(logits, labels, op.get_attr("alpha"), op.get_attr("gamma"))

    dlogits, ddy = second_gradients(losses, [logits], dy, [upstream])
    return dlogits, None, ddy
