"""MLPF's loss: terms for each element's class, charge and momentum, and terms that compare whole events."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_examples.errors import UsageError
from tf_examples.models.physics.columns import OUTPUT_CHARGE_LOGITS, OUTPUT_CLASS_LOGITS, OUTPUT_MOMENTUM
from tf_examples.tasks.particle_flow.config import ParticleLoss, Term
from tf_examples.tasks.particle_flow.events.columns import (
    NO_PARTICLE,
    PADDING,
    PARTICLE_MOMENTUM,
    Element,
    Momentum,
    Particle,
)
from tf_examples.tasks.particle_flow.outputs import Outputs, momenta_in_gev

_SIN_COS_PHI = slice(Momentum.sin_phi, Momentum.cos_phi + 1)
_CHARGES = 3
# The logits are multiplied by this for `existence: soft`, which brings the probabilities close to 0 and 1.
_EXISTENCE_SHARPNESS = 10
_MAX_JETS = 200

# `hist_2d` has this many cells along eta and along phi, which cover these ranges around 0.
_GRID_CELLS = 20
_GRID_ETA_RANGE = 12
_GRID_PHI_RANGE = 8

_WASSERSTEIN_SLICES = 200
# Padding is given this value, so that it sorts to the same end for the truth and the prediction, and cancels.
_SORTS_LAST = 1e9


class _Particles(NamedTuple):
    """`momenta` [events, elements, 5] in the columns of `Momentum`, and the `weights` with which they count."""

    momenta: tf.Tensor
    weights: tf.Tensor


def check_loss(settings: ParticleLoss, is_attention: bool) -> None:
    """Refuse a setting for a head or a term that the model does not have."""
    if settings.presence_weight and not is_attention:
        raise UsageError("loss.presence_weight is for mlpf_attention; this model has no such head")
    if settings.charge_weight and is_attention:
        raise UsageError("mlpf_attention predicts no charge, so loss.charge_weight must be 0; use an attention_ recipe")
    if settings.focal_alpha != ParticleLoss().focal_alpha and is_attention:
        raise UsageError("loss.focal_alpha is not for mlpf_attention, whose focal loss weights all classes alike")


def loss_counts(elements: tf.Tensor, targets: tf.Tensor, is_attention: bool) -> dict[str, tf.Tensor]:
    """Return each event's share, [events], of what the terms of single elements are divided by.

    That is the number of real elements. For the attention network's momentum it is the number of true particles.
    """
    is_real, has_particle = _real_and_with_particle(elements, targets)
    real_elements = tf.reduce_sum(is_real, axis=1)
    if not is_attention:
        return dict.fromkeys(("cls", "charge", *Momentum.__members__), real_elements)
    particles = tf.reduce_sum(has_particle, axis=1)
    return {"presence": real_elements, "cls": real_elements, **dict.fromkeys(Momentum.__members__, particles)}


def event_losses(
    settings: ParticleLoss, elements: tf.Tensor, targets: tf.Tensor, outputs: Outputs
) -> dict[str, tf.Tensor]:
    """Compute each term of the loss for each event.

    Args:
        settings: The terms and their weights.
        elements: The model's input, [events, elements, features].
        targets: The particles to learn, in the columns of `Particle`.
        outputs: The model's output.

    Returns:
        Each term in use, weighted and summed over the event's elements, [events].
    """
    is_real, has_particle = _real_and_with_particle(elements, targets)
    measured_pt = elements[..., Element.pt]
    class_weights = is_real * measured_pt if settings.class_by_pt else is_real
    momentum_weights = has_particle * measured_pt if settings.regression_by_pt else has_particle

    if isinstance(outputs, Mapping):
        errors = _attention_errors(settings, elements, targets, outputs)
        momenta = momenta_in_gev(elements, outputs["momentum"])
        existence = _existence(settings.existence, outputs["bid"])
    else:
        errors = _graph_errors(settings, targets, outputs)
        momenta = outputs[..., OUTPUT_MOMENTUM]
        existence = _existence(settings.existence, outputs[..., OUTPUT_CLASS_LOGITS])

    losses = {}
    for name, weight in _term_weights(settings).items():
        if weight:
            element_weights = momentum_weights if name in Momentum.__members__ else class_weights
            losses[name] = weight * tf.reduce_sum(errors[name] * element_weights, axis=1)

    true = _Particles(targets[..., PARTICLE_MOMENTUM], has_particle)
    predicted = _Particles(momenta, is_real * existence)
    if settings.event != "none":
        losses["event"] = settings.event_weight * _event_loss(settings.event, true, predicted, targets, is_real)
    if settings.met:
        losses["met"] = settings.met.weight * _regression_loss(settings.met, _missing_pt(true), _missing_pt(predicted))
    return losses


def _real_and_with_particle(elements: tf.Tensor, targets: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Return 1 or 0 for whether each element is real, and for whether it also has a true particle."""
    is_real = tf.cast(elements[..., Element.elemtype] != PADDING, tf.float32)
    return is_real, is_real * tf.cast(targets[..., Particle.PDG] > NO_PARTICLE, tf.float32)


def _term_weights(settings: ParticleLoss) -> dict[str, float]:
    weights = {"presence": settings.presence_weight, "cls": settings.class_weight, "charge": settings.charge_weight}
    return weights | {column.name: term.weight for column, term in _momentum_terms(settings).items()}


# The terms of single elements. Each error is [events, elements].


def _graph_errors(settings: ParticleLoss, targets: tf.Tensor, outputs: tf.Tensor) -> dict[str, tf.Tensor]:
    """The terms of the graph network and the transformer, whose momenta are in GeV."""
    class_logits = outputs[..., OUTPUT_CLASS_LOGITS]
    return {
        "cls": _focal_loss(targets[..., Particle.PDG], class_logits, settings.focal_alpha, settings.focal_gamma),
        "charge": _charge_loss(targets[..., Particle.charge], outputs[..., OUTPUT_CHARGE_LOGITS]),
        **_momentum_errors(settings, targets[..., PARTICLE_MOMENTUM], outputs[..., OUTPUT_MOMENTUM]),
    }


def _attention_errors(
    settings: ParticleLoss, elements: tf.Tensor, targets: tf.Tensor, outputs: Mapping[str, tf.Tensor]
) -> dict[str, tf.Tensor]:
    """The terms of the attention network, which learns pt and energy as logarithms of a ratio to the element's."""
    classes = tf.cast(targets[..., Particle.PDG], tf.int32)
    has_particle = classes > NO_PARTICLE
    class_error = _cross_entropy(classes, outputs["id"])
    # The floor keeps the gradient finite where the class is certain and gamma is under 1.
    chance_of_error = tf.maximum(1 - tf.exp(-class_error), 1e-12)

    pt, eta, sin_phi, cos_phi, energy = tf.unstack(targets[..., PARTICLE_MOMENTUM], axis=-1)
    log_pt_ratio = _log_ratio(pt, elements[..., Element.pt])
    log_energy_ratio = _log_ratio(energy, elements[..., Element.energy])
    wanted = tf.stack([log_pt_ratio, eta, sin_phi, cos_phi, log_energy_ratio], axis=-1)
    errors = _momentum_errors(settings, wanted, outputs["momentum"])
    # Where the ratio does not exist, upstream takes the element's own pt for the target's.
    importance = tf.sqrt(tf.nn.relu(tf.exp(log_pt_ratio) * elements[..., Element.pt]))
    return {
        **errors,
        "pt": errors["pt"] * importance,
        "energy": errors["energy"] * importance,
        "presence": _cross_entropy(tf.cast(has_particle, tf.int32), outputs["bid"]),
        "cls": tf.where(has_particle, chance_of_error**settings.focal_gamma * class_error, 0.0),
    }


def _log_ratio(true: tf.Tensor, measured: tf.Tensor) -> tf.Tensor:
    log_ratio = tf.math.log(true / measured)
    return tf.where(tf.math.is_finite(log_ratio), log_ratio, 0.0)


def _cross_entropy(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    return tf.nn.softmax_cross_entropy_with_logits(tf.one_hot(labels, logits.shape[-1]), logits)


def _momentum_errors(settings: ParticleLoss, true: tf.Tensor, predicted: tf.Tensor) -> dict[str, tf.Tensor]:
    true_columns = tf.unstack(true, axis=-1)
    predicted_columns = tf.unstack(predicted, axis=-1)
    return {
        column.name: _regression_loss(term, true_columns[column], predicted_columns[column])
        for column, term in _momentum_terms(settings).items()
    }


def _focal_loss(classes: tf.Tensor, logits: tf.Tensor, alpha: float, gamma: float) -> tf.Tensor:
    """The sigmoid focal loss, summed over the classes."""
    is_true_class = tf.one_hot(tf.cast(classes, tf.int32), logits.shape[-1])
    logit_of_error = logits * (1 - 2 * is_true_class)
    cross_entropy = tf.nn.softplus(logit_of_error)
    # This is the probability of the error to the power of gamma, in a form whose gradient is always finite.
    focus = tf.exp(-gamma * tf.nn.softplus(-logit_of_error))
    balance = is_true_class * alpha + (1 - is_true_class) * (1 - alpha)
    return tf.reduce_sum(balance * focus * cross_entropy, axis=-1)


def _charge_loss(charges: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    labels = tf.cast(tf.clip_by_value(charges + 1, 0, _CHARGES - 1), tf.int32)
    return _cross_entropy(labels, logits)


def _momentum_terms(settings: ParticleLoss) -> dict[Momentum, Term]:
    return {
        Momentum.pt: settings.pt,
        Momentum.eta: settings.eta,
        Momentum.sin_phi: settings.sin_phi,
        Momentum.cos_phi: settings.cos_phi,
        Momentum.energy: settings.energy,
    }


def _regression_loss(term: Term, true: tf.Tensor, predicted: tf.Tensor) -> tf.Tensor:
    if term.kind == "squared_log":
        return (tf.math.log1p(tf.nn.relu(predicted)) - tf.math.log1p(tf.nn.relu(true))) ** 2
    error = tf.abs(predicted - true)
    if term.kind == "squared":
        return error**2
    if term.kind == "absolute":
        return error
    if term.kind == "log_cosh":
        return error + tf.nn.softplus(-2 * error) - math.log(2)
    return tf.where(error < term.delta, error**2 / 2, term.delta * (error - term.delta / 2))


# The terms of whole events.


def _existence(mode: str, class_logits: tf.Tensor) -> tf.Tensor | float:
    """Return how much each predicted particle counts."""
    if mode == "soft":
        return 1 - tf.nn.softmax(_EXISTENCE_SHARPNESS * class_logits)[..., NO_PARTICLE]
    if mode == "hard":
        return tf.cast(tf.argmax(class_logits, axis=-1) > NO_PARTICLE, tf.float32)
    return 1.0


def _event_loss(
    kind: str, true: _Particles, predicted: _Particles, targets: tf.Tensor, is_real: tf.Tensor
) -> tf.Tensor:
    if kind == "sliced_wasserstein":
        true_slices = _sorted_slices(true.momenta * is_real[..., None], is_real)
        predicted_slices = _sorted_slices(predicted.momenta * predicted.weights[..., None], is_real)
        return tf.reduce_mean(_length(true_slices - predicted_slices), axis=1)
    if kind == "hist_2d":
        errors = _pt_grid(true) - _pt_grid(predicted)
        return tf.sqrt(tf.reduce_mean(errors**2, axis=1) + 1e-12)
    # A predicted particle is put into the jet of its element's true particle.
    jets = tf.cast(targets[..., Particle.jet_idx], tf.int32)
    term = Term(kind="squared" if kind == "gen_jet_mse" else "log_cosh")
    errors = _regression_loss(term, _jet_pts(true, jets), _jet_pts(predicted, jets))
    return tf.reduce_sum(errors, axis=1) / _MAX_JETS


def _sorted_slices(momenta: tf.Tensor, is_real: tf.Tensor) -> tf.Tensor:
    """Project the momenta onto fixed random directions, and sort them along each: [events, slices, elements]."""
    directions = np.random.RandomState(0).normal(size=(_WASSERSTEIN_SLICES, len(Momentum))).astype(np.float32)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    projected = tf.matmul(directions, momenta, transpose_b=True)
    return tf.sort(tf.where(is_real[:, None] > 0, projected, _SORTS_LAST))


def _pt_grid(particles: _Particles) -> tf.Tensor:
    """Return the pt in each cell of a grid over eta and phi, [events, cells]."""
    momenta = particles.momenta
    phi = tf.atan2(momenta[..., Momentum.sin_phi], momenta[..., Momentum.cos_phi])
    cells = _GRID_CELLS * _grid_cell(momenta[..., Momentum.eta], _GRID_ETA_RANGE) + _grid_cell(phi, _GRID_PHI_RANGE)
    return _sum_by_group(momenta[..., Momentum.pt] * particles.weights, cells, _GRID_CELLS**2)


def _grid_cell(values: tf.Tensor, extent: float) -> tf.Tensor:
    cell = tf.cast((values / extent + 0.5) * _GRID_CELLS, tf.int32)
    return tf.clip_by_value(cell, 0, _GRID_CELLS - 1)


def _jet_pts(particles: _Particles, jets: tf.Tensor) -> tf.Tensor:
    """Return each jet's pt, [events, jets]. `jets` counts from 1, with 0 for a particle outside all jets."""
    return _length(_sum_by_group(_transverse_vectors(particles), jets - 1, _MAX_JETS))


def _missing_pt(particles: _Particles) -> tf.Tensor:
    return _length(tf.reduce_sum(_transverse_vectors(particles), axis=1))


def _transverse_vectors(particles: _Particles) -> tf.Tensor:
    weighted_pt = particles.momenta[..., Momentum.pt] * particles.weights
    return particles.momenta[..., _SIN_COS_PHI] * weighted_pt[..., None]


def _length(vectors: tf.Tensor) -> tf.Tensor:
    return tf.sqrt(tf.reduce_sum(vectors**2, axis=-1) + 1e-6)


def _sum_by_group(values: tf.Tensor, groups: tf.Tensor, count: int) -> tf.Tensor:
    """Sum [events, elements, ...] into [events, count, ...]. Groups outside 0 to `count - 1` are left out."""
    events = tf.shape(groups)[0]
    is_inside = (groups >= 0) & (groups < count)
    segments = tf.where(is_inside, groups + count * tf.range(events)[:, None], -1)
    sums = tf.math.unsorted_segment_sum(values, segments, events * count)
    return tf.reshape(sums, [events, count, *values.shape[2:]])
