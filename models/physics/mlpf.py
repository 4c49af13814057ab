"""Machine-learned particle flow (Pata et al., 2024): [events, elements, features] to a particle for each element.

Rows whose first column is 0 are padding. The output's columns are those of `heads.output_heads`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import keras
from keras import KerasTensor, layers, ops

from ..registry import Weights, register, with_weights
from .blocks import GraphMessages, KernelAttention, feed_forward
from .heads import output_heads
from .inputs import Directions, ElementFeatures, NeighbourSums
from .schemas import schema_named


def _start(schema: str, scaled: bool) -> tuple[KerasTensor, KerasTensor, KerasTensor]:
    x = keras.Input((None, schema_named(schema).features), name="x")
    mask = ops.cast(ops.not_equal(x[..., :1], 0), "float32")
    return x, mask, ElementFeatures(schema, scaled, name="features")(x)


@register("mlpf", "mlpf_gnn_dense")
def GnnDense(
    weights: Weights = None,
    *,
    schema: str = "clic",
    width: int = 256,
    encoder_width: int | None = None,
    encoder_activation: str = "gelu",
    encoder_dropout: float = 0.0,
    id_blocks: int = 6,
    regression_blocks: int = 6,
    distance_widths: Sequence[int] = (64, 64, 64, 128),
    distance_activation: str | None = "elu",
    activation: str = "elu",
    layer_norm: bool = True,
    dropout: float = 0.0,
    concatenate: bool = False,
    skip_connection: bool = False,
    graph: Mapping[str, Any] | None = None,
    heads: Mapping[str, Any] | None = None,
    scale_inputs: bool = False,
    geometry: bool = False,
) -> keras.Model:
    """The defaults are the published CLIC network. `graph` goes to `GraphMessages`, and `heads` to `output_heads`.

    Not in the paper: `scale_inputs`, `geometry` (see `Directions` and `NeighbourSums`), and `momentum="relative"`.
    """
    x, mask, features = _start(schema, scale_inputs)
    graph, directions = dict(graph or {}), []
    if geometry:
        directions = [Directions(schema, name="directions")(x)]
        sums = NeighbourSums(graph.get("bin_size", 256), graph.get("max_bins", 200), name="neighbours")(
            [x, *directions]
        )
        features = layers.Concatenate(name="all_features")([features, sums])
    widths = [encoder_width or width] * 2
    encoded = feed_forward(features, widths, "encoder", encoder_activation, encoder_dropout, encoder_activation)

    def stack(name: str, depth: int) -> KerasTensor:
        h, outputs = encoded, [features] if skip_connection else []
        for block in (f"{name}_{number}" for number in range(depth)):
            u = layers.LayerNormalization(epsilon=1e-6, name=f"{block}_norm")(h) if layer_norm else h
            points = feed_forward(u, distance_widths, f"{block}_distance", activation, dropout, distance_activation)
            v = GraphMessages(width, **graph, name=f"{block}_graph")([u, mask, points, *directions])
            v = layers.Dropout(dropout, name=f"{block}_dropout")(v) if dropout else v
            h = v if concatenate else layers.Add(name=f"{block}_add")([h, v])
            outputs.append(v)
        return layers.Concatenate(name=f"{name}_joined")(outputs) if concatenate and len(outputs) > 1 else h

    stacks = stack("id", id_blocks), stack("regression", regression_blocks)
    particles = output_heads(x, *stacks, schema_named(schema), **heads or {})
    return with_weights(keras.Model(x, particles, name="mlpf_gnn_dense"), weights)


@register("mlpf_transformer")
def ParticleTransformer(
    weights: Weights = None,
    *,
    schema: str = "clic",
    width: int = 32,
    attention_heads: int = 8,
    random_features: int = 32,
    encoder_blocks: int = 3,
    id_blocks: int = 2,
    regression_blocks: int = 2,
    heads: Mapping[str, Any] | None = None,
) -> keras.Model:
    """The kernel-attention network. The defaults are those of the tuned CLIC run."""
    x, mask, features = _start(schema, True)

    def stack(h: KerasTensor, name: str, depth: int) -> KerasTensor:
        for number in range(depth):
            y = layers.LayerNormalization(name=f"{name}_{number}_norm")(h)
            queries = [h] if number or name == "encoder" else []
            seen = KernelAttention(attention_heads, random_features, name=f"{name}_{number}_attention")(
                [y, mask, *queries]
            )
            h = layers.LayerNormalization(name=f"{name}_{number}_mixed")(y + seen)
            h = feed_forward(h, [width, width], f"{name}_{number}_dense", "elu")
        return h

    encoded = stack(feed_forward(features, [width, width], "encoder_inputs", "elu"), "encoder", encoder_blocks)
    stacks = stack(encoded, "id", id_blocks), stack(encoded, "regression", regression_blocks)
    particles = output_heads(x, *stacks, schema_named(schema), **heads or {})
    return with_weights(keras.Model(x, particles, name="mlpf_transformer"), weights)
