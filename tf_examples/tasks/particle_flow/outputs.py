"""Turns the outputs of either generation of model into particles, for evaluation and prediction alike."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeAlias

import keras
import tensorflow as tf

from tf_examples.models.physics.columns import OUTPUT_CHARGE_LOGITS, OUTPUT_CLASS_LOGITS, OUTPUT_MOMENTUM
from tf_examples.tasks.particle_flow.events.columns import Element

# The graph network and the transformer give one tensor. The attention network gives `bid`, `id` and `momentum`.
Outputs: TypeAlias = tf.Tensor | Mapping[str, tf.Tensor]


def is_attention_network(model: keras.Model) -> bool:
    """Return whether a model has the outputs of `mlpf_attention`."""
    return isinstance(model.output, Mapping)


def predicted_particles(elements: tf.Tensor, outputs: Outputs) -> tf.Tensor:
    """Choose each element's class and charge, and return [events, elements, 7] in the columns of `Particle`.

    The attention network predicts no charge, so that column is 0.
    """
    if isinstance(outputs, Mapping):
        classes = tf.argmax(outputs["bid"], axis=-1) * tf.argmax(outputs["id"], axis=-1)
        charges = tf.zeros_like(classes)
        momenta = momenta_in_gev(elements, outputs["momentum"])
        everything = tf.concat([outputs["bid"], outputs["id"], momenta], axis=-1)
    else:
        classes = tf.argmax(outputs[..., OUTPUT_CLASS_LOGITS], axis=-1)
        charges = tf.argmax(outputs[..., OUTPUT_CHARGE_LOGITS], axis=-1) - 1
        momenta = outputs[..., OUTPUT_MOMENTUM]
        everything = outputs
    choices = tf.cast(tf.stack([classes, charges], axis=-1), tf.float32)
    # A logit that is not finite makes its whole row NaN, so that it cannot pass for "no particle".
    zero_or_nan = 0 * tf.reduce_sum(everything, axis=-1, keepdims=True)
    return tf.concat([choices, momenta], axis=-1) + zero_or_nan


def momenta_in_gev(elements: tf.Tensor, momentum: tf.Tensor) -> tf.Tensor:
    """Undo the two logarithms in the attention network's `momentum`, [events, elements, 5]."""
    log_pt_ratio, eta, sin_phi, cos_phi, log_energy_ratio = tf.unstack(momentum, axis=-1)
    pt = tf.exp(log_pt_ratio) * elements[..., Element.pt]
    energy = tf.exp(log_energy_ratio) * elements[..., Element.energy]
    return tf.stack([pt, eta, sin_phi, cos_phi, energy], axis=-1)


def class_probabilities(outputs: Outputs) -> tf.Tensor:
    """Return each class's probability, [events, elements, classes]. Class 0 is that of there being no particle."""
    if not isinstance(outputs, Mapping):
        return tf.nn.softmax(outputs[..., OUTPUT_CLASS_LOGITS])
    absent, present = tf.split(tf.nn.softmax(outputs["bid"]), 2, axis=-1)
    return tf.concat([absent, present * tf.nn.softmax(outputs["id"][..., 1:])], axis=-1)
