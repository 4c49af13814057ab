"""Auxiliary heads: further classifiers on a network's middle layers, which count in the training loss alone."""

from __future__ import annotations

from typing import Any

import keras
from keras import ops

from ..registry import serializable


@serializable
class StackHeads(keras.Layer):
    """Takes a list of logits, each [batch, classes], of which the main head's are first.

    It returns them all in training, [batch, heads, classes], and otherwise the main head's alone.

    Args:
        auxiliary_weight: How much the loss of each auxiliary head counts, where the main head's counts 1.
    """

    def __init__(self, auxiliary_weight: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.auxiliary_weight = auxiliary_weight

    def call(self, logits: list[Any], training: bool | None = None) -> Any:
        return ops.stack(logits, axis=1) if training else logits[0]

    def compute_output_shape(self, shapes: list[Any]) -> Any:
        return shapes[0]


@serializable
class AuxiliaryClassifier(keras.Model):
    """A functional model with a `StackHeads` layer. Keras's `fit` applies the compiled loss to each head."""

    @property
    def auxiliary_weight(self) -> float:
        """How much the loss of each auxiliary head counts."""
        (stack,) = [layer for layer in self.layers if isinstance(layer, StackHeads)]
        return stack.auxiliary_weight

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
    ) -> Any:
        """Return the main head's loss and the regularisation, plus the weighted loss of each auxiliary head."""
        main, *auxiliary = split_heads(y_pred)
        loss = super().compute_loss(x, y, main, sample_weight, training)
        for outputs in auxiliary:
            # Each call adds the regularisation, which should count once.
            head_loss = super().compute_loss(x, y, outputs, sample_weight, training) - sum(self.losses)
            loss = loss + self.auxiliary_weight * head_loss
        return loss

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> dict[str, Any]:
        """Score the main head."""
        return super().compute_metrics(x, y, split_heads(y_pred)[0], sample_weight)


def split_heads(outputs: Any) -> list[Any]:
    """Return what an `AuxiliaryClassifier` gave as one [batch, classes] for each head, the main one first."""
    if len(outputs.shape) == 2:
        return [outputs]
    return [outputs[:, head] for head in range(outputs.shape[1])]
