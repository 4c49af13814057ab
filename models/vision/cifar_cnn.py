"""The LeNet-style network of DeepSpeed's CIFAR-10 example."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import keras
from keras import KerasTensor, layers

from ..convert.vision import HEAD, load_classifier
from ..layers.convolution import HALF_RANGE, ImageShape, normalize
from ..layers.experts import GateNoise, MixtureOfExperts
from ..registry import Weights
from .classifier import Top
from .presets import family

_CONV_FILTERS = (6, 16)
_DENSE_UNITS = (120, 84)


@family("cifar_cnn")
def CifarCNN(
    num_classes: int = 10,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (32, 32, 3),
    dropout: float = 0.0,
    num_experts: int | Sequence[int] = (),
    top_k: int = 1,
    capacity_factor: float | None = 1.0,
    min_capacity: int = 0,
    balance_weight: float = 0.01,
    gate_noise: GateNoise | None = None,
    residual: bool = False,
    mean: Sequence[float] = HALF_RANGE,
    std: Sequence[float] = HALF_RANGE,
    include_top: bool = True,
    pooling: str | None = None,
    features_only: bool = False,
    classifier_activation: str | None = None,
    name: str = "cifar_cnn",
) -> keras.Model:
    """Build a network of two convolutions and three dense layers. The other arguments are those of `ResNet`.

    Args:
        weights: A run folder or a Keras weights file.
        input_shape: [height, width, channels]. At another size than that of `weights`, the first dense layer is new.
        dropout: The rate of dropout after each hidden dense layer.
        num_experts: Each number puts a `MixtureOfExperts` of so many linear experts before the last dense layer.
        top_k: How many experts an image goes to, 1 or 2.
        capacity_factor: In training, an expert takes at most this many times its even share. None sets no limit.
        min_capacity: An expert has room for at least so many images.
        balance_weight: The weight of the loss that spreads the images over the experts.
        gate_noise: The router's noise in training, `rsample` or `jitter`.
        residual: Whether each mixture has a further expert that every image passes through.

    Returns:
        A model from RGB in 0..255, [batch, height, width, 3], to float32 logits, [batch, num_classes].

    Example:
        >>> model = CifarCNN(num_classes=10)
        >>> with_experts = CifarCNN(num_classes=10, num_experts=[2, 4], residual=True)
    """
    top = Top(include_top, pooling, features_only, classifier_activation)
    routing: dict[str, Any] = {
        "top_k": top_k,
        "capacity_factor": capacity_factor,
        "min_capacity": min_capacity,
        "balance_weight": balance_weight,
        "gate_noise": gate_noise,
        "residual": residual,
    }
    mixtures = _mixtures([num_experts] if isinstance(num_experts, int) else num_experts, routing)
    images = keras.Input(tuple(input_shape), name="images")
    x = normalize(images, mean, std)
    maps = {}
    for number, filters in enumerate(_CONV_FILTERS, 1):
        x = layers.Conv2D(filters, 5, activation="relu", name=f"conv{number}")(x)
        x = layers.MaxPooling2D(2, name=f"pool{number}")(x)
        maps[2**number] = x
    outputs = top.outputs(maps, lambda features: _head(features, num_classes, dropout, mixtures))
    return load_classifier(keras.Model(images, outputs, name=name), weights)


def _mixtures(counts: Sequence[int], routing: Mapping[str, Any]) -> list[MixtureOfExperts]:
    parameters = inspect.signature(MixtureOfExperts.__init__).parameters
    changed = [name for name, value in routing.items() if value != parameters[name].default]
    if changed and not counts:
        raise ValueError(f"{changed[0]} is a setting of the experts, so it needs num_experts")
    return [MixtureOfExperts(count, **routing, name=f"experts{number}") for number, count in enumerate(counts, 1)]


def _head(features: KerasTensor, num_classes: int, dropout: float, mixtures: Sequence[MixtureOfExperts]) -> KerasTensor:
    x = layers.Flatten(name="flatten")(features)
    for number, units in enumerate(_DENSE_UNITS, 1):
        x = layers.Dense(units, activation="relu", name=f"dense{number}")(x)
        if dropout:
            x = layers.Dropout(dropout, name=f"dropout{number}")(x)
    for mixture in mixtures:
        x = mixture(x)
    return layers.Dense(num_classes, dtype="float32", name=HEAD)(x)
