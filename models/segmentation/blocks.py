"""What the segmentation models share."""

from __future__ import annotations

from collections.abc import Sequence

from keras import KerasTensor, layers

from ..layers.convolution import conv_bn


def check_sides(sides: Sequence[int | None], multiple: int, remainder: int = 0) -> None:
    """Raise ValueError unless each side that is fixed leaves `remainder` when it is divided by `multiple`."""
    if all(side is None or side % multiple == remainder for side in sides):
        return
    plus = f", plus {remainder}" if remainder else ""
    raise ValueError(f"the sides should be multiples of {multiple}{plus}")


def conv_block(
    x: KerasTensor, widths: Sequence[int], name: str, *, batch_norm: bool, padding: str = "same"
) -> KerasTensor:
    """Apply a 3 x 3 convolution and a ReLU for each of `widths`. With `batch_norm`, the padding is always `same`."""
    for number, width in enumerate(widths, 1):
        if batch_norm:
            x = conv_bn(x, width, 3, name=f"{name}_{number}")
        else:
            x = layers.Conv2D(
                width, 3, padding=padding, activation="relu", kernel_initializer="he_normal", name=f"{name}_{number}"
            )(x)
    return x
