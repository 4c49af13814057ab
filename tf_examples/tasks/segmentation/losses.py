"""Cross-entropy and the soft Dice loss."""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from tf_examples.tasks.segmentation.config import SegmentationLossSection

# The `adaptive` loss is cross-entropy until an example's Dice loss falls below this, and from then on Dice.
_ADAPTIVE_SWITCH = 0.3
# Added to both sides of Dice's fraction, so that a class which is absent and not predicted scores 1.
_DICE_SMOOTHING = 1


def segmentation_losses(
    logits: tf.Tensor,
    labels: tf.Tensor,
    settings: SegmentationLossSection,
    class_weights: Sequence[float] | None = None,
) -> dict[str, tf.Tensor]:
    """Return the terms that `settings.kind` names, with one value for each example.

    Args:
        logits: [n, *sides, classes].
        labels: The class of each pixel, or VOID, [n, *sides] or flattened.
        settings: The kind of loss.
        class_weights: What each class's pixels count in the cross-entropy, besides `settings.foreground_weight`.

    Returns:
        Some of `dice`; `ce`, which is a sum over the pixels; and `adaptive`. Each is [n].
    """
    batch_size = tf.shape(logits)[0]
    num_classes = logits.shape[-1]
    log_probabilities = tf.nn.log_softmax(tf.reshape(logits, [batch_size, -1, num_classes]))
    # A void pixel's row is all zeros.
    targets = tf.one_hot(tf.reshape(labels, [batch_size, -1]), num_classes)
    is_labelled = tf.reduce_sum(targets, -1, keepdims=True)

    weights = [1.0] + [settings.foreground_weight] * (num_classes - 1)
    if class_weights:
        weights = [weight * factor for weight, factor in zip(weights, class_weights, strict=True)]
    cross_entropy = -tf.reduce_sum(targets * weights * log_probabilities, [1, 2])
    dice = _dice_loss(targets, tf.exp(log_probabilities) * is_labelled)

    if settings.kind == "adaptive":
        mean_cross_entropy = tf.math.divide_no_nan(cross_entropy, tf.reduce_sum(is_labelled, [1, 2]))
        return {"adaptive": tf.where(dice < _ADAPTIVE_SWITCH, dice, mean_cross_entropy)}
    terms = {"dice": dice, "ce": cross_entropy}
    return {name: terms[name] for name in settings.kind.split("+")}


def _dice_loss(targets: tf.Tensor, probabilities: tf.Tensor) -> tf.Tensor:
    """One minus the mean Dice score of the classes after the background. Both inputs are [n, pixels, classes]."""
    intersections = tf.reduce_sum(targets * probabilities, 1)
    sizes = tf.reduce_sum(targets + probabilities**2, 1)
    scores = (2 * intersections + _DICE_SMOOTHING) / (sizes + _DICE_SMOOTHING)
    return 1 - tf.reduce_mean(scores[:, 1:], 1)
