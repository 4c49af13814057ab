"""CycleGAN (Zhu et al., 2017). Every network takes RGB in 0..255, and the generators return it."""

from __future__ import annotations

from typing import Any

import keras
from keras import KerasTensor, layers, ops

from ..convert.cyclegan import load_cyclegan
from ..convert.load_report import LoadReport, set_load_report
from ..convert.locate import Source, locate
from ..convert.stored_arguments import checkpoint_decides
from ..convert.tensors import run_arguments
from ..layers.additive_state import AdditiveStateLayer
from ..layers.convolution import ImageShape, normalize
from ..layers.normalization import InstanceNorm
from ..registry import Weights, register, serializable

# The two sets of images, and each direction of translation as (source, target).
DOMAINS = ("a", "b")
DIRECTIONS = (("a", "b"), ("b", "a"))

# The names of the model's layers, by the domain of the images that they make, score or keep. Stored runs hold these
# names, which is why a discriminator's is `judge`.
GENERATOR_NAMES = {"a": "to_a", "b": "to_b"}
DISCRIMINATOR_NAMES = {"a": "judge_a", "b": "judge_b"}
POOL_NAMES = {"a": "pool_a", "b": "pool_b"}

# What a run decides, with the values that it has unless its recipe names others.
_USUAL_SIZE = {"width": 64, "blocks": 9, "halvings": 3, "shortcut": False}
_MID_GREY = 127.5
# A generator halves its images twice.
_SIDE_MULTIPLE = 4
# With this gain, tanh gives back nearly the input itself.
_SHORTCUT_GAIN = 1.25
_LEAKY_SLOPE = 0.2
# No pixel is negative, so this marks the slots of a pool that hold nothing yet.
_EMPTY = -1


def _stored_arguments(weights: Source) -> dict[str, Any]:
    recipe = run_arguments(locate(weights))
    if recipe.get("name") != "cyclegan":
        return {}
    return {key: recipe.get(key, usual) for key, usual in _USUAL_SIZE.items()}


@register("cyclegan")
@checkpoint_decides(_stored_arguments)
def CycleGAN(
    weights: Weights = None,
    *,
    input_shape: ImageShape = (256, 256, 3),
    width: int = 64,
    blocks: int = 9,
    halvings: int = 3,
    pool_size: int = 50,
    shortcut: bool = False,
    name: str = "cyclegan",
) -> keras.Model:
    """Build CycleGAN: a generator for each direction, and a discriminator for each domain.

    Args:
        weights: A run folder or weights file of this model. A run decides the size of the networks.
        input_shape: The (height, width, channels) of the training images, which need not be that of `weights`. The
            sides are multiples of 4.
        width: The channels of each network's first convolution.
        blocks: The residual blocks of a generator.
        halvings: How many times a discriminator halves its images.
        pool_size: How many earlier fakes are kept for each discriminator. 0 means no pool.
        shortcut: Whether a generator learns a change to its input, and not a new image.
        name: The model's Keras name.

    Returns:
        A model from the images `a` and `b` to their translations, `fake_b` and `fake_a`, and those fakes' scores,
        `score_b` and `score_a`. Its layers `to_a` and `to_b` are the generators, and `judge_a` and `judge_b` the
        discriminators. Each is a model of its own.

    Example:
        >>> model = CycleGAN(weights="horse2zebra_run")
        >>> zebras = model.get_layer("to_b")(horses)
    """
    if any(not side or side % _SIDE_MULTIPLE for side in input_shape[:2]):
        raise ValueError(f"the image's sides should be multiples of {_SIDE_MULTIPLE}")
    inputs = {domain: keras.Input(tuple(input_shape), name=domain) for domain in DOMAINS}
    channels = inputs["a"].shape[-1]
    outputs = {}
    for source, target in DIRECTIONS:
        fake = generator(width, blocks, GENERATOR_NAMES[target], shortcut, channels)(inputs[source])
        outputs[f"fake_{target}"] = fake
        if pool_size:
            fake = ImagePool(pool_size, name=POOL_NAMES[target])(fake)
        outputs[f"score_{target}"] = discriminator(width, halvings, DISCRIMINATOR_NAMES[target], channels)(fake)
    model = keras.Model(inputs, outputs, name=name)
    if weights is None:
        return model

    def with_channels(count: int) -> keras.Model:
        shape = (*input_shape[:2], count)
        return CycleGAN(weights, input_shape=shape, width=width, blocks=blocks, halvings=halvings, pool_size=0)

    load_cyclegan(model, weights, with_channels)
    set_load_report(model, LoadReport(_stored_arguments(weights)))
    return model


def generator(
    width: int = 64, blocks: int = 9, name: str = "generator", shortcut: bool = False, image_channels: int = 3
) -> keras.Model:
    """Build a residual generator, for images of any size whose sides are multiples of 4. See `CycleGAN`."""
    images = keras.Input((None, None, image_channels))
    centred = _centre(images)
    x = _relu(_conv_norm(_reflect(centred, 3), width, 7))
    for channels in (2 * width, 4 * width):
        x = _relu(_conv_norm(x, channels, 3, stride=2, padding="same"))

    for _ in range(blocks):
        residual = _relu(_conv_norm(_reflect(x, 1), 4 * width, 3))
        residual = _conv_norm(_reflect(residual, 1), 4 * width, 3)
        x = layers.Add()([x, residual])

    for channels in (2 * width, width):
        x = layers.Conv2DTranspose(channels, 3, 2, "same", use_bias=False, kernel_initializer="he_normal")(x)
        x = _relu(InstanceNorm()(x))

    x = layers.Conv2D(image_channels, 7, dtype="float32")(_reflect(x, 3))
    if shortcut:
        x = x + _SHORTCUT_GAIN * ops.cast(centred, "float32")
    translated = layers.Rescaling(_MID_GREY, _MID_GREY, dtype="float32")(ops.tanh(x))
    return keras.Model(images, translated, name=name)


def discriminator(
    width: int = 64, halvings: int = 3, name: str = "discriminator", image_channels: int = 3
) -> keras.Model:
    """Build a PatchGAN, which gives each patch a float32 score: 1 for real, 0 for fake. See `CycleGAN`."""
    images = keras.Input((None, None, image_channels))
    x = layers.Conv2D(width, 4, 2, "same", kernel_initializer="he_normal")(_centre(images))
    x = layers.LeakyReLU(_LEAKY_SLOPE)(x)
    for level in range(1, halvings + 1):
        stride = 2 if level < halvings else 1
        x = _conv_norm(x, width * 2**level, 4, stride=stride, padding="same")
        x = _relu(x, _LEAKY_SLOPE)
    scores = layers.Conv2D(1, 4, padding="same", dtype="float32")(x)
    return keras.Model(images, scores, name=name)


def _centre(images: KerasTensor) -> KerasTensor:
    """From 0..255 to -1..1."""
    return normalize(images, [_MID_GREY], [_MID_GREY])


def _reflect(x: KerasTensor, pixels: int) -> KerasTensor:
    return ops.pad(x, [[0, 0], [pixels, pixels], [pixels, pixels], [0, 0]], "reflect")


def _conv_norm(x: KerasTensor, channels: int, kernel: int, stride: int = 1, padding: str = "valid") -> KerasTensor:
    x = layers.Conv2D(channels, kernel, stride, padding, use_bias=False, kernel_initializer="he_normal")(x)
    return InstanceNorm()(x)


def _relu(x: KerasTensor, negative_slope: float = 0.0) -> KerasTensor:
    return layers.ReLU(negative_slope=negative_slope)(x)


@serializable
class ImagePool(AdditiveStateLayer):
    """Keeps earlier fakes, so that a discriminator does not forget them (Shrivastava et al., 2017).

    Calling the layer returns its input and changes nothing. Training calls `exchange`.

    Args:
        size: The number of slots, each of which holds one image.
    """

    def __init__(self, size: int, **kwargs: Any) -> None:
        kwargs["dtype"] = "float32"
        super().__init__(**kwargs)
        self.size = size

    def build(self, shape: Any) -> None:
        self.images = self.add_weight((self.size, *shape[1:]), keras.initializers.Constant(_EMPTY), trainable=False)

    def call(self, images: Any) -> Any:
        return images

    def exchange(self, images: Any, slots: Any, swap: Any) -> Any:
        """Store each image whose slot is empty, and swap some of the others for what their slots hold.

        Args:
            images: New fakes, [batch, height, width, 3].
            slots: A different slot for each image, [batch]. An image whose slot is out of range passes through.
            swap: Whether each image trades places with the one in its slot, [batch].

        Returns:
            `images`, with the old image in place of each one that was swapped.
        """
        slot_matrix = ops.one_hot(slots, self.size)
        stored = ops.tensordot(slot_matrix, self.images, 1)
        is_empty = stored[:, :1, :1, :1] < _EMPTY / 2
        may_swap = ops.reshape(ops.logical_and(swap, slots < self.size), (-1, 1, 1, 1))
        is_swapped = ops.logical_and(may_swap, ~is_empty)
        change = ops.where(ops.logical_or(is_swapped, is_empty), images - stored, 0.0)
        self.images.assign(self.images + ops.tensordot(ops.transpose(slot_matrix), change, 1))
        return ops.where(is_swapped, stored, images)
