"""The `fused_mlp` family: an input encoding and then a narrow MLP, as in tiny-cuda-nn."""

from __future__ import annotations

import os
from collections.abc import Sequence

import keras

from ..registry import Weights, register, with_weights
from .tiny_cuda_nn import Config, encoding_from_config, network_from_config, read_config


@register("fused_mlp")
def FieldNetwork(
    units: int = 3,
    weights: Weights = None,
    *,
    input_shape: Sequence[int] = (2,),
    encoding: Config | None = None,
    network: Config | None = None,
    config: Config | str | os.PathLike[str] | None = None,
    include_top: bool = True,
    name: str = "fused_mlp",
) -> keras.Model:
    """Build an encoding that is followed by a `FusedMLP`.

    Args:
        units: The number of outputs.
        weights: A weights file or a run to load. None leaves the weights random.
        input_shape: The shape of one example. Its last axis holds the coordinates or the features.
        encoding: The `encoding` section of tiny-cuda-nn's JSON. Without one, the inputs go straight to the MLP.
        network: The `network` section of that JSON. Without one, the MLP has five hidden layers of width 128.
        config: The whole JSON object, or the path of its file. It takes the place of `encoding` and `network`.
        include_top: Whether the MLP follows. Without it the model returns the encoding, such as the features of a
            trained hash grid. `weights` are those of a whole model either way.
        name: The model's Keras name.

    Returns:
        A model from [batch, ..., inputs] to float32 [batch, ..., units].

    Example:
        >>> encoding = {"otype": "HashGrid", "n_levels": 8}
        >>> model = FieldNetwork(3, encoding=encoding, network={"n_neurons": 64, "n_hidden_layers": 2})
        >>> model(np.array([[0.5, 0.25]])).shape
        (1, 3)
    """
    if config is not None:
        sections = read_config(config)
        encoding = sections.get("encoding")
        network = sections.get("network")

    if not include_top and not encoding:
        raise ValueError("include_top=False returns the encoding, and there is none")

    inputs = keras.Input(tuple(input_shape), name="inputs")
    x = inputs
    if encoding:
        input_count = input_shape[-1]
        if encoding.get("n_dims_to_encode", input_count) != input_count:
            raise ValueError(f"encoding.n_dims_to_encode should be the number of inputs, {input_count}")
        x = encoding_from_config(encoding)(x)
    outputs = keras.ops.cast(network_from_config(network or {}, units)(x), "float32")
    model = with_weights(keras.Model(inputs, outputs, name=name), weights)
    return model if include_top else keras.Model(inputs, x, name=name)
