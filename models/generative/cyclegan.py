"""CycleGAN (Zhu et al., 2017). Every network takes RGB in 0..255, and the generators return it."""

from __future__ import annotations

from typing import Any

import keras
from keras import KerasTensor, layers, ops

from ..layers.additive_state import AdditiveStateLayer
from ..layers.convolution import ImageShape, normalize
from ..layers.normalization import InstanceNorm
from ..registry import Weights, register, serializable, with_weights


@serializable
class ImagePool(AdditiveStateLayer):
    """Earlier fakes, for the discriminator. Calling it changes nothing; `exchange` does."""

    def __init__(self, size: int, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.size = size

    def build(self, shape: Any) -> None:
        # Below 0 where nothing is stored yet.
        self.images = self.add_weight((self.size, *shape[1:]), keras.initializers.Constant(-1), trainable=False)

    def call(self, images: Any) -> Any:
        return images

    def exchange(self, images: Any, slots: Any, swap: Any) -> Any:
        """Each image fills its slot if that is empty, or with `swap` trades places. Slots out of range do nothing."""
        chosen = ops.one_hot(slots, self.size)
        stored = ops.tensordot(chosen, self.images, 1)
        is_empty = stored[:, :1, :1, :1] < -0.5
        swap = ops.logical_and(ops.reshape(ops.logical_and(swap, slots < self.size), (-1, 1, 1, 1)), ~is_empty)
        change = ops.where(ops.logical_or(swap, is_empty), images - stored, 0.0)
        self.images.assign(self.images + ops.tensordot(ops.transpose(chosen), change, 1))
        return ops.where(swap, stored, images)


def _block(x: KerasTensor, convolution: keras.Layer, slope: float | None) -> KerasTensor:
    x = InstanceNorm()(convolution(x))
    return x if slope is None else layers.ReLU(negative_slope=slope)(x)


def _reflected(x: KerasTensor, pixels: int) -> KerasTensor:
    return ops.pad(x, [[0, 0], [pixels, pixels], [pixels, pixels], [0, 0]], "reflect")


def generator(width: int = 64, blocks: int = 9, name: str = "generator", shortcut: bool = False) -> keras.Model:
    """For images whose sides are multiples of 4. With `shortcut` it learns a change to its input, not a new image."""
    images, plain = keras.Input((None, None, 3)), {"use_bias": False, "kernel_initializer": "he_normal"}
    centred = normalize(images, [127.5] * 3, [127.5] * 3)
    x = _block(_reflected(centred, 3), layers.Conv2D(width, 7, **plain), 0.0)
    for factor in (2, 4):
        x = _block(x, layers.Conv2D(factor * width, 3, 2, "same", **plain), 0.0)
    for _ in range(blocks):
        y = _block(_reflected(x, 1), layers.Conv2D(4 * width, 3, **plain), 0.0)
        x = layers.Add()([x, _block(_reflected(y, 1), layers.Conv2D(4 * width, 3, **plain), None)])
    for factor in (2, 1):
        x = _block(x, layers.Conv2DTranspose(factor * width, 3, 2, "same", **plain), 0.0)
    x = layers.Conv2D(3, 7, dtype="float32")(_reflected(x, 3))
    x = ops.tanh(x + 1.25 * ops.cast(centred, "float32") if shortcut else x)
    return keras.Model(images, layers.Rescaling(127.5, 127.5, dtype="float32")(x), name=name)


def discriminator(width: int = 64, halvings: int = 3, name: str = "discriminator") -> keras.Model:
    """PatchGAN: a float32 score for each patch."""
    images = keras.Input((None, None, 3))
    x = layers.Conv2D(width, 4, 2, "same", kernel_initializer="he_normal")(normalize(images, [127.5] * 3, [127.5] * 3))
    x = layers.LeakyReLU(0.2)(x)
    for level in range(1, halvings + 1):
        stride = 2 if level < halvings else 1
        x = _block(
            x, layers.Conv2D(width << level, 4, stride, "same", use_bias=False, kernel_initializer="he_normal"), 0.2
        )
    return keras.Model(images, layers.Conv2D(1, 4, padding="same", dtype="float32")(x), name=name)


@register("cyclegan")
def CycleGAN(
    weights: Weights = None,
    *,
    input_shape: ImageShape = (256, 256, 3),
    width: int = 64,
    blocks: int = 9,
    halvings: int = 3,
    pool_size: int = 50,
    shortcut: bool = False,
) -> keras.Model:
    """From {a, b} to translations and their scores. The layers `to_a`, `to_b`, `judge_a` and `judge_b` are models."""
    if any(not side or side % 4 for side in input_shape[:2]):
        raise ValueError("the image's sides should be multiples of 4")
    inputs = {domain: keras.Input(tuple(input_shape), name=domain) for domain in "ab"}
    outputs = {}
    for source, target in ("ab", "ba"):
        fake = outputs[f"fake_{target}"] = generator(width, blocks, f"to_{target}", shortcut)(inputs[source])
        fake = ImagePool(pool_size, name=f"pool_{target}")(fake) if pool_size else fake
        outputs[f"score_{target}"] = discriminator(width, halvings, f"judge_{target}")(fake)
    return with_weights(keras.Model(inputs, outputs, name="cyclegan"), weights)
