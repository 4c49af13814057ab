"""What every image classifier can return: logits, probabilities, its last features, or a pyramid of features."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import keras
from keras import KerasTensor, layers

# Feature maps, [batch, height / stride, width / stride, channels], by their stride.
FeatureMaps = dict[int, KerasTensor]

_STRIDE_PREFIX = "stride"
_POOLING_LAYERS = {"avg": layers.GlobalAveragePooling2D, "max": layers.GlobalMaxPooling2D}


@dataclass(frozen=True)
class Top:
    """The arguments that choose a classifier's outputs. `ResNet` describes them."""

    include_top: bool
    pooling: str | None
    features_only: bool
    classifier_activation: str | None

    def __post_init__(self) -> None:
        if self.pooling and (self.include_top or self.features_only):
            raise ValueError("pooling needs include_top=False, and does not go with features_only")
        if self.classifier_activation and not self.has_head:
            raise ValueError(
                "classifier_activation needs the head, which include_top=False and features_only leave out"
            )

    @property
    def has_head(self) -> bool:
        """Whether the model ends in the layers that classify."""
        return self.include_top and not self.features_only

    def outputs(
        self, maps: Mapping[int, KerasTensor], head: Callable[[KerasTensor], KerasTensor]
    ) -> KerasTensor | dict[str, KerasTensor]:
        """Return the model's outputs. `head` builds the layers from the last of `maps` to the logits."""
        if self.has_head:
            return self.activate(head(maps[max(maps)]))
        return self.features(maps)

    def features(self, maps: Mapping[int, KerasTensor]) -> KerasTensor | dict[str, KerasTensor]:
        """Return the outputs of a model that has no head."""
        if self.features_only:
            return {f"{_STRIDE_PREFIX}{stride}": features for stride, features in maps.items()}
        last_map = maps[max(maps)]
        if self.pooling is None:
            return last_map
        if self.pooling not in _POOLING_LAYERS:
            raise ValueError(f"pooling should be avg, max or None, not {self.pooling!r}")
        return _POOLING_LAYERS[self.pooling](name="pool")(last_map)

    def activate(self, logits: KerasTensor) -> KerasTensor:
        """Apply `classifier_activation`, if there is one."""
        if self.classifier_activation is None:
            return logits
        return layers.Activation(self.classifier_activation, dtype="float32", name="predictions")(logits)


def feature_pyramid(model: keras.Model) -> FeatureMaps:
    """Return the feature maps of a classifier, to build further layers on.

    Args:
        model: A classifier that was built with `features_only=True`.

    Returns:
        Its symbolic outputs by their stride, the finest first. Each is [batch, height / stride, width / stride,
        channels].

    Example:
        >>> encoder = ResNet18(features_only=True)
        >>> scores = keras.layers.Conv2D(2, 1)(feature_pyramid(encoder)[8])
        >>> model = keras.Model(encoder.input, scores)
    """
    outputs = model.output
    if not isinstance(outputs, Mapping):
        raise ValueError(f"{model.name} has no pyramid of features; build it with features_only=True")
    maps = {int(name.removeprefix(_STRIDE_PREFIX)): features for name, features in outputs.items()}
    return {stride: maps[stride] for stride in sorted(maps)}
