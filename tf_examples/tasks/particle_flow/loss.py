"""MLPF's loss. Terms over elements are divided by the real elements, and event-level terms by the events."""

from __future__ import annotations

import math

import numpy as np
import tensorflow as tf

from tf_examples.tasks.particle_flow.config import ParticleLoss, Term
from tf_examples.tasks.particle_flow.events.columns import Y

REGRESSED = ("pt", "eta", "sin_phi", "cos_phi", "energy")
ELEMENT_TERMS = ("cls", "charge", *REGRESSED)
_MAX_JETS = 200
_SLICES = np.random.RandomState(0).normal(size=(200, 5)).astype(np.float32)
_SLICES /= np.linalg.norm(_SLICES, axis=1, keepdims=True)


def event_losses(settings: ParticleLoss, x: tf.Tensor, targets: tf.Tensor, outputs: tf.Tensor) -> dict[str, tf.Tensor]:
    """Each weighted term, summed within each event."""
    logits, charges, momenta = outputs[..., :-8], outputs[..., -8:-5], outputs[..., -5:]
    true_momenta, real = targets[..., Y.pt : Y.jet_idx], tf.cast(x[..., 0] != 0, tf.float32)
    exists = real * tf.cast(targets[..., Y.PDG] > 0, tf.float32)
    class_weights = real * x[..., 1] if settings.class_by_pt else real
    weights = exists * x[..., 1] if settings.regression_by_pt else exists

    hot = tf.one_hot(tf.cast(targets[..., Y.PDG], tf.int32), logits.shape[-1])
    wrongness = logits * (1 - 2 * hot)
    focus = tf.exp(-settings.focal_gamma * tf.nn.softplus(-wrongness))
    focal = (hot * settings.focal_alpha + (1 - hot) * (1 - settings.focal_alpha)) * focus * tf.nn.softplus(wrongness)
    signs = tf.one_hot(tf.cast(tf.clip_by_value(targets[..., Y.charge] + 1, 0, 2), tf.int32), 3)
    terms = {
        "cls": (settings.class_weight, tf.reduce_sum(focal, -1) * class_weights),
        "charge": (settings.charge_weight, tf.nn.softmax_cross_entropy_with_logits(signs, charges) * class_weights),
    }
    for column, name in enumerate(REGRESSED):
        term = getattr(settings, name)
        terms[name] = (term.weight, _distance(term, true_momenta[..., column], momenta[..., column]) * weights)
    losses = {name: weight * tf.reduce_sum(values, 1) for name, (weight, values) in terms.items() if weight}

    existence = {"soft": 1 - tf.nn.softmax(10 * logits)[..., 0], "hard": tf.cast(tf.argmax(logits, -1) > 0, tf.float32)}
    present = real * existence.get(settings.existence, 1.0)
    pair = true_momenta * real[..., None], momenta * present[..., None]
    if settings.event == "sliced_wasserstein":
        losses["event"] = settings.event_weight * _sliced_wasserstein(*pair, real)
    elif settings.event == "hist_2d":
        errors = _pt_grid(true_momenta, exists) - _pt_grid(momenta, present)
        losses["event"] = settings.event_weight * tf.sqrt(tf.reduce_mean(errors**2, 1) + 1e-12)
    elif settings.event != "none":
        jets = tf.cast(targets[..., Y.jet_idx], tf.int32)
        pts = _jet_pts(true_momenta, exists, jets), _jet_pts(momenta, present, jets)
        kind = Term(kind="squared" if settings.event == "gen_jet_mse" else "log_cosh")
        losses["event"] = settings.event_weight * tf.reduce_sum(_distance(kind, *pts), 1) / _MAX_JETS
    if settings.met:
        mets = (_length(tf.reduce_sum(_transverse(*each), 1)) for each in ((true_momenta, exists), (momenta, present)))
        losses["met"] = settings.met.weight * _distance(settings.met, *mets)
    return losses


def _distance(term: Term, true: tf.Tensor, found: tf.Tensor) -> tf.Tensor:
    error = tf.abs(found - true)
    match term.kind:
        case "squared":
            return error**2
        case "absolute":
            return error
        case "squared_log":
            return (tf.math.log1p(tf.nn.relu(found)) - tf.math.log1p(tf.nn.relu(true))) ** 2
        case "log_cosh":
            return error + tf.nn.softplus(-2 * error) - math.log(2)
    return tf.where(error < term.delta, error**2 / 2, term.delta * (error - term.delta / 2))


def _transverse(momenta: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    return momenta[..., 2:4] * (momenta[..., 0] * weights)[..., None]


def _length(vectors: tf.Tensor) -> tf.Tensor:
    return tf.sqrt(tf.reduce_sum(vectors**2, -1) + 1e-6)


def _sum_into(values: tf.Tensor, cells: tf.Tensor, count: int) -> tf.Tensor:
    """For each event, `values` summed by their cell. Those outside 0..count-1 are left out."""
    events = tf.shape(cells)[0]
    places = tf.where((cells >= 0) & (cells < count), cells + count * tf.range(events)[:, None], -1)
    return tf.reshape(tf.math.unsorted_segment_sum(values, places, events * count), [events, count, *values.shape[2:]])


def _jet_pts(momenta: tf.Tensor, weights: tf.Tensor, jets: tf.Tensor) -> tf.Tensor:
    return _length(_sum_into(_transverse(momenta, weights), jets - 1, _MAX_JETS))


def _pt_grid(momenta: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """20 x 20 cells, over eta within 6 and phi within 4."""
    shares = momenta[..., 1] / 12, tf.atan2(momenta[..., 2], momenta[..., 3]) / 8
    eta, phi = (tf.clip_by_value(tf.cast((share + 0.5) * 20, tf.int32), 0, 19) for share in shares)
    return _sum_into(momenta[..., 0] * weights, 20 * eta + phi, 400)


def _sliced_wasserstein(true: tf.Tensor, found: tf.Tensor, real: tf.Tensor) -> tf.Tensor:
    # Padding sorts to the same end of both, and cancels.
    true, found = (
        tf.sort(tf.where(real[:, None] > 0, tf.matmul(_SLICES, each, transpose_b=True), 1e9)) for each in (true, found)
    )
    return tf.reduce_mean(_length(true - found), 1)
