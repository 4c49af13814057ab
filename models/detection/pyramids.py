"""Feature pyramids: the same features at several strides."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from keras import KerasTensor, layers

# A feature map for each level. Level n has stride 2**n.
Pyramid = dict[int, KerasTensor]


def strides_of(pyramid: Pyramid) -> list[int]:
    """Return the stride of each level, in pixels."""
    return [2**level for level in pyramid]


def named_by_stride(strides: Sequence[float], maps: Iterable[KerasTensor]) -> dict[str, KerasTensor]:
    """Return feature maps under the keys that a classifier's pyramid has: `stride8`, `stride16` and so on."""
    return {f"stride{stride:g}": features for stride, features in zip(strides, maps, strict=True)}


def check_image_sides(input_shape: Sequence[int | None], level: int) -> None:
    """Raise ValueError unless the image's height and width are fixed, and halve evenly down to `level`."""
    stride = 2**level
    if any(not side or side % stride for side in input_shape[:2]):
        raise ValueError(f"the image's sides should be multiples of {stride}")


def batch_norm(x: KerasTensor, name: str) -> KerasTensor:
    """Apply the batch norm of pyramids and heads, as the layer `<name>_bn`."""
    return layers.BatchNormalization(momentum=0.9, name=f"{name}_bn")(x)


def feature_pyramid(features: Pyramid, bottom_level: int, width: int) -> Pyramid:
    """Build a feature pyramid network (Lin et al., 2017), in which each level adds the enlarged level above it.

    Args:
        features: The backbone's outputs.
        bottom_level: The finest level to make.
        width: The channels of every level.

    Returns:
        The levels from `bottom_level` to the backbone's last, in that order.
    """
    pyramid = {}
    above = None
    for level in reversed(range(bottom_level, max(features) + 1)):
        x = layers.Conv2D(width, 1, name=f"head_fpn{level}_lateral")(features[level])
        if above is not None:
            x = layers.Add()([x, layers.UpSampling2D()(above)])
        pyramid[level] = layers.Conv2D(width, 3, padding="same", name=f"head_fpn{level}")(x)
        above = x
    return {level: pyramid[level] for level in sorted(pyramid)}
