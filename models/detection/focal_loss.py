"""The focal loss of a detector's anchors (Lin et al., 2017)."""

from __future__ import annotations

from typing import Any

import keras
from keras import ops


class FocalLoss(keras.Layer):
    """Gives each anchor's binary cross-entropies, weighted as in RetinaNet and summed over the classes.

    It is called on float32 logits, [batch, anchors, classes], and int32 labels, [batch, anchors], and gives the losses,
    [batch, anchors]. A negative label means that no class is true. It is a layer so that it can have a fast path.

    Args:
        alpha: The weight of the true class. The others have one minus this.
        gamma: The exponent, which makes easy anchors count less.

    Example:
        >>> losses = FocalLoss(alpha=0.25, gamma=2.0)(logits, labels)
    """

    def __init__(self, alpha: float, gamma: float) -> None:
        super().__init__(dtype="float32", name="focal_loss")
        self.alpha = alpha
        self.gamma = gamma
        self.built = True

    def call(self, logits: Any, labels: Any) -> Any:
        return focal_losses(logits, labels, self.alpha, self.gamma)


def focal_losses(logits: Any, labels: Any, alpha: float, gamma: float) -> Any:
    """Do the work of `FocalLoss`."""
    is_true_class = labels[..., None] == ops.arange(logits.shape[-1], dtype="int32")
    wrong_logits = ops.where(is_true_class, -logits, logits)
    entropies = ops.softplus(wrong_logits)
    # The chance of the wrong answer is raised to gamma through its logarithm, since a power has no gradient at 0.
    log_wrong = wrong_logits - entropies
    balance = ops.where(is_true_class, float(alpha), 1.0 - alpha)
    return ops.sum(entropies * (balance * ops.exp(gamma * log_wrong)), axis=-1)
