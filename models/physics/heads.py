"""MLPF's output heads: class and charge logits, then pt, eta, sin phi, cos phi and energy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import keras
from keras import KerasTensor, layers, ops

from ..registry import serializable
from .blocks import feed_forward
from .schemas import Schema

HEADS = ("id", "charge", "pt", "eta", "phi", "energy")
MOMENTA = ("direct", "pt_correction", "relative")


@serializable
class Particles(keras.Layer):
    """Joins `[x, *heads]`, as corrections to the measured columns. Padding gives zeros, and NaN stays NaN."""

    def __init__(self, momentum: str, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        if momentum not in MOMENTA:
            raise ValueError(f"momentum should be one of {', '.join(MOMENTA)}, not {momentum!r}")
        self.momentum = momentum

    def build(self, shapes: Any) -> None:
        if self.momentum == "relative":
            # Starts as the measurement itself. A track's corrections can then stay far smaller than a cluster's.
            self.gains = self.add_weight((2, 5), "zeros", name="gains")

    def call(self, inputs: list[Any]) -> Any:
        x, classes, charge, pt, eta, phi, energy = inputs
        if self.momentum == "relative":
            gains = ops.where(x[..., :1] == 1, self.gains[0], self.gains[1])
            changes = ops.concatenate([pt[..., :1], eta / 10, phi / 10, energy], axis=-1) * gains
            eta, phi = changes[..., 1:2], changes[..., 2:4]
            pt, energy = x[..., 1:2] * (1 + changes[..., :1]), x[..., 5:6] * changes[..., 4:]
        else:
            pt = x[..., 1:2] * pt[..., :1] + pt[..., 1:] if self.momentum == "pt_correction" else pt[..., :1]
        angles = [ops.clip(x[..., 2:3] + eta, -7, 7), ops.clip(x[..., 3:5] + phi, -1, 1)]
        joined = ops.concatenate([classes, charge, ops.abs(pt), *angles, ops.abs(x[..., 5:6] + energy)], axis=-1)
        return ops.where(x[..., :1] != 0, joined, 0.0)


def output_heads(
    x: KerasTensor,
    identity: KerasTensor,
    regression: KerasTensor,
    schema: Schema,
    *,
    widths: Sequence[int] | Mapping[str, Sequence[int]] = (128,),
    activation: str = "elu",
    dropout: float = 0.1,
    layer_norm: bool = True,
    use_classes: bool = True,
    momentum: str = "direct",
) -> KerasTensor:
    """`widths` are the hidden layers of every head, or of each of HEADS."""

    def head(name: str, outputs: int, *parts: KerasTensor) -> KerasTensor:
        hidden = widths[name] if isinstance(widths, Mapping) else widths
        joined = layers.Concatenate(name=f"head_{name}_inputs")(list(parts)) if len(parts) > 1 else parts[0]
        return feed_forward(joined, [*hidden, outputs], f"head_{name}", activation, dropout)

    if isinstance(widths, Mapping) and set(widths) != set(HEADS):
        raise ValueError(f"heads.widths should have the keys {', '.join(HEADS)}")
    identity = layers.LayerNormalization(name="id_norm")(identity) if layer_norm else identity
    classes = head("id", len(schema.classes), identity)
    known = [ops.stop_gradient(classes)] if use_classes else []
    some, both = [identity, *known], [identity, *known, regression, *known]
    others = [head("charge", 3, identity), head("pt", 2, *both), head("eta", 1, *some), head("phi", 2, *some)]
    return Particles(momentum, name="particles")([x, classes, *others, head("energy", 1, *both)])
