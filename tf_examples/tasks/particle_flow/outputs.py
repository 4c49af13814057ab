"""Turns the model's outputs into particles, for evaluation and prediction alike."""

from __future__ import annotations

import tensorflow as tf

from tf_examples.models.physics.columns import OUTPUT_CHARGE_LOGITS, OUTPUT_CLASS_LOGITS, OUTPUT_MOMENTUM


def predicted_particles(outputs: tf.Tensor) -> tf.Tensor:
    """Choose each element's class and charge, and return [events, elements, 7] in the columns of `Particle`."""
    classes = tf.argmax(outputs[..., OUTPUT_CLASS_LOGITS], axis=-1)
    charges = tf.argmax(outputs[..., OUTPUT_CHARGE_LOGITS], axis=-1) - 1
    choices = tf.cast(tf.stack([classes, charges], axis=-1), tf.float32)
    particles = tf.concat([choices, outputs[..., OUTPUT_MOMENTUM]], axis=-1)
    # A logit that is not finite makes its whole row NaN, so that it cannot pass for "no particle".
    zero_or_nan = 0 * tf.reduce_sum(outputs, axis=-1, keepdims=True)
    return particles + zero_or_nan
