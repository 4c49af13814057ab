"""MLPF's last layer, which makes particles from the measured elements and the heads' outputs."""

from __future__ import annotations

from typing import Any

import keras
from keras import ops

from ..registry import serializable
from . import columns

MOMENTUM_MODES = ("direct", "pt_correction", "relative")
_MAX_ETA = 7

# The pt head has two outputs. Only `pt_correction` reads the second.
_PT_VALUE = slice(0, 1)
_PT_OFFSET = slice(1, 2)

# `relative` has a gain for each of five changes, in one row for tracks and one for all other elements.
_GAINS_SHAPE = (2, 5)
_TRACK_GAINS = 0
_OTHER_GAINS = 1
_PT_CHANGE = slice(0, 1)
_ETA_CHANGE = slice(1, 2)
_PHI_CHANGE = slice(2, 4)
_ENERGY_CHANGE = slice(4, 5)
# Angles are measured better than energies, so they are changed in smaller steps.
_ANGLE_DAMPING = 10


@serializable
class Particles(keras.Layer):
    """Joins the heads' outputs into one float32 row for each element. Padding gives zeros, and NaN stays NaN.

    It is called on `[elements, class_logits, charge_logits, pt, eta, phi, energy]`. The last three heads are always
    corrections to what the element measured.

    Args:
        momentum: How pt is found. With `direct` the head gives it. With `pt_correction` the head gives a factor and
            an offset for the measured pt. With `relative` pt and energy are changed by a share of the measured
            values, and every change has a learned gain that starts at 0.
    """

    def __init__(self, momentum: str, **kwargs: Any) -> None:
        kwargs["dtype"] = "float32"
        super().__init__(**kwargs)
        if momentum not in MOMENTUM_MODES:
            raise ValueError(f"momentum should be one of {', '.join(MOMENTUM_MODES)}, not {momentum!r}")
        self.momentum = momentum

    def build(self, shapes: Any) -> None:
        if self.momentum == "relative":
            # The model starts as the measurement itself. A track's changes can stay far smaller than a cluster's.
            self.gains = self.add_weight(_GAINS_SHAPE, "zeros", name="gains")

    def call(self, inputs: list[Any]) -> Any:
        elements, class_logits, charge_logits, pt_head, eta_change, phi_change, energy_change = inputs
        element_type = elements[..., columns.ELEMENT_TYPE]

        if self.momentum == "direct":
            pt = pt_head[..., _PT_VALUE]
        elif self.momentum == "pt_correction":
            pt = elements[..., columns.PT] * pt_head[..., _PT_VALUE] + pt_head[..., _PT_OFFSET]
        else:
            gains = ops.where(element_type == columns.TRACK, self.gains[_TRACK_GAINS], self.gains[_OTHER_GAINS])
            heads = [pt_head[..., _PT_VALUE], eta_change / _ANGLE_DAMPING, phi_change / _ANGLE_DAMPING, energy_change]
            changes = ops.concatenate(heads, axis=-1) * gains
            pt = elements[..., columns.PT] * (1 + changes[..., _PT_CHANGE])
            eta_change = changes[..., _ETA_CHANGE]
            phi_change = changes[..., _PHI_CHANGE]
            energy_change = elements[..., columns.ENERGY] * changes[..., _ENERGY_CHANGE]

        eta = ops.clip(elements[..., columns.ETA] + eta_change, -_MAX_ETA, _MAX_ETA)
        sin_cos_phi = ops.clip(elements[..., columns.SIN_COS_PHI] + phi_change, -1, 1)
        energy = ops.abs(elements[..., columns.ENERGY] + energy_change)
        particles = ops.concatenate([class_logits, charge_logits, ops.abs(pt), eta, sin_cos_phi, energy], axis=-1)
        return ops.where(element_type != columns.PADDING, particles, 0.0)
