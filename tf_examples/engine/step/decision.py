"""Whether a step is finite, how far it is clipped, and the next loss scale.

The device decides, so the host need not wait. It decides from reduced values, so every replica decides alike.
"""

from __future__ import annotations

import collections
from typing import Any, NamedTuple

import tensorflow as tf

from tf_examples.engine.step.gradients import Contribution, weight_positions
from tf_examples.engine.step.state import State

_LOWEST_LOSS_SCALE = 1.0
_HIGHEST_LOSS_SCALE = 2.0**24


class LossScale(NamedTuple):
    """What the loss is multiplied by, and the steps applied since that last changed. It is 1 except in fp16."""

    factor: Any
    steady_steps: Any


class Decision(NamedTuple):
    """Float32 scalars, in which 1 and 0 stand for yes and no.

    Attributes:
        is_finite: Whether the step is applied.
        overflowed: Whether it is skipped only because the scaled gradient overflowed, which a smaller scale mends.
        gradient_norm: The norm of the whole gradient, before clipping.
        clip_factors: What each part's gradient is multiplied by, in the order of `State.parts`.
        loss_scale: That of the next step.
    """

    is_finite: Any
    overflowed: Any
    gradient_norm: Any
    clip_factors: list[Any]
    loss_scale: LossScale


def decide(total: Contribution, loss_scale: LossScale, state: State) -> Decision:
    """Return the decision on a step, given its completed gradient and the loss scale that it was computed with."""
    norms = _gradient_norms(total, state)
    gradient_norm = state.lists.norm(list(norms.values()))
    state_change_norm = state.lists.norm(list(total.state_changes.values()))
    loss_is_finite = tf.math.is_finite(tf.add_n([*total.losses.values(), state_change_norm]))
    is_finite = loss_is_finite & tf.math.is_finite(gradient_norm)
    overflowed = loss_is_finite & ~is_finite & (loss_scale.factor > _LOWEST_LOSS_SCALE)

    clip_factors = []
    for optimized in state.parts:
        limit = optimized.settings.optimizer.clip_norm
        clip_factors.append(limit / tf.maximum(norms[optimized.part.name], limit) if limit else tf.constant(1.0))
    if state.scales_loss:
        loss_scale = _next_loss_scale(loss_scale, is_finite, overflowed, state.growth_steps)
    return Decision(
        tf.cast(is_finite, tf.float32), tf.cast(overflowed, tf.float32), gradient_norm, clip_factors, loss_scale
    )


def _next_loss_scale(scale: LossScale, is_finite: tf.Tensor, overflowed: tf.Tensor, growth_steps: int) -> LossScale:
    """It is halved after an overflow, and doubled after `growth_steps` steps without one."""
    steady_steps = tf.where(is_finite, scale.steady_steps + 1, 0.0)
    grows = steady_steps >= growth_steps
    factor = tf.where(grows, tf.minimum(scale.factor * 2, _HIGHEST_LOSS_SCALE), scale.factor)
    factor = tf.where(overflowed, tf.maximum(scale.factor / 2, _LOWEST_LOSS_SCALE), factor)
    return LossScale(factor, tf.where(grows, 0.0, steady_steps))


def _gradient_norms(total: Contribution, state: State) -> dict[str, tf.Tensor]:
    """Under each part's name, so that its thawed variables are clipped together with its others."""
    positions = weight_positions(state.model)
    gradients = total.dense | {position: gradient.rows for position, gradient in total.sparse.items()}
    by_part: dict[str, list[tf.Tensor]] = collections.defaultdict(list)
    for optimized in state.parts:
        own_positions = [positions[id(variable)] for variable in optimized.part.variables]
        by_part[optimized.part.name] += [gradients[position] for position in own_positions if position in gradients]
    return {name: state.lists.norm(tensors) for name, tensors in by_part.items()}
