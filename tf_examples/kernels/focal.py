"""The fast path of the focal loss. Its op is in `csrc/convnet_focal.h`."""

from __future__ import annotations

import tensorflow as tf

from tf_examples.kernels import native
from tf_examples.kernels.derivatives import second_gradients
from tf_examples.kernels.native import Target
from tf_examples.kernels.overrides import FastPath
from tf_examples.models.detection.focal_loss import FocalLoss, focal_losses


def fast_focal_loss(layer: FocalLoss, target: Target) -> FastPath | None:
    """Return the fast path of the focal loss, which is one pass over the logits each way."""
    ops = native.load("convnet", target)
    if not ops:
        return None

    def call(logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        return ops.examples_focal_loss(logits, labels, layer.alpha, layer.gamma)

    return FastPath("native focal loss", call)


@tf.RegisterGradient("ExamplesFocalLoss")
def _gradient(op: tf.Operation, dy: tf.Tensor) -> tuple[tf.Tensor, None]:
    run = native.loaded("convnet").examples_focal_loss_grad
    return run(*op.inputs, dy, op.get_attr("alpha"), op.get_attr("gamma")), None


@tf.RegisterGradient("ExamplesFocalLossGrad")
def _second_gradient(op: tf.Operation, upstream: tf.Tensor) -> tuple[tf.Tensor, None, tf.Tensor]:
    logits, labels, dy = op.inputs

    def losses(logits: tf.Tensor) -> tf.Tensor:
        return focal_losses(logits, labels, op.get_attr("alpha"), op.get_attr("gamma"))

    dlogits, ddy = second_gradients(losses, [logits], dy, [upstream])
    return dlogits, None, ddy
