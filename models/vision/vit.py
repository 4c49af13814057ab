"""The Vision Transformer (Dosovitskiy et al., 2021)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import layers, ops
from PIL import Image

from ..convert.preprocessing import pixel_scale
from ..convert.vision import HEAD, load_classifier
from ..convert.vit import fill_vit, vit_arguments
from ..layers.attention import TransformerBlock, normal
from ..layers.convolution import HALF_RANGE, ImageShape, normalize
from ..registry import Weights, register, serializable

_INITIAL_DEVIATION = 0.02


@serializable
class ClassTokenAndPositions(keras.Layer):
    """Turns a grid of patches into a sequence that starts with a class token, and adds learned positions.

    It takes [batch, rows, columns, width] and returns [batch, 1 + rows * columns, width].
    """

    def build(self, shape: Any) -> None:
        """Create the class token, and a position for it and for each patch."""
        _, rows, columns, width = shape
        self.grid = (rows, columns)
        self.token = self.add_weight((1, 1, width), "zeros", name="token")
        self.positions = self.add_weight((1, 1 + rows * columns, width), normal(_INITIAL_DEVIATION), name="positions")

    def call(self, patches: Any) -> Any:
        """Return the sequence."""
        sequence = ops.reshape(patches, (-1, math.prod(self.grid), patches.shape[-1]))
        token_of_each_image = ops.zeros_like(sequence[:, :1]) + self.token
        return ops.concatenate([token_of_each_image, sequence], axis=1) + self.positions

    def resize_positions(self, stored: np.ndarray) -> np.ndarray:
        """Interpolate the positions of another square grid, [1, 1 + patches, width], to this layer's grid."""
        patch_count = stored.shape[1] - 1
        side = math.isqrt(patch_count)
        if patch_count == math.prod(self.grid) or side**2 != patch_count:
            return stored
        rows, columns = self.grid
        channels = []
        for plane in stored[0, 1:].T.reshape(-1, side, side):
            resized = Image.fromarray(plane).resize((columns, rows), Image.Resampling.BICUBIC)
            channels.append(np.asarray(resized).ravel())
        patch_positions = np.stack(channels, axis=-1)[None]
        return np.concatenate([stored[:, :1], patch_positions], axis=1)

    def load_own_variables(self, store: Any) -> None:
        """Load weights that may have been stored for another image size."""
        self.token.assign(store["0"])
        self.positions.assign(self.resize_positions(np.asarray(store["1"])))


def _build_vit(
    name: str,
    *,
    num_classes: int,
    weights: Weights,
    input_shape: ImageShape,
    patch: int,
    width: int,
    depth: int,
    heads: int,
    hidden: int | None,
    dropout: float,
    representation: bool,
    epsilon: float,
    mean: Sequence[float],
    std: Sequence[float],
) -> keras.Model:
    if any(side is None or side % patch for side in input_shape[:2]):
        raise ValueError(f"the image's sides should be multiples of the patch size, {patch}")
    scale = pixel_scale(weights, mean, std)
    stored = vit_arguments(weights)
    epsilon = stored.get("epsilon", epsilon)
    representation = stored.get("representation", representation)

    images = keras.Input(tuple(input_shape), name="images")
    x = normalize(images, scale["mean"], scale["std"])
    x = layers.Conv2D(width, patch, strides=patch, name="patches")(x)
    # A seed gives the same run only if the dropout draws its own seed before the positions are initialised.
    embedding_dropout = layers.Dropout(dropout, name="dropout")
    x = ClassTokenAndPositions(name="positions")(x)
    x = embedding_dropout(x)
    for number in range(1, depth + 1):
        x = TransformerBlock(
            heads,
            hidden or 4 * width,
            dropout=dropout,
            hidden_dropout=dropout,
            norm_first=True,
            epsilon=epsilon,
            deviation=None,
            name=f"block{number}",
        )(x)

    class_token = x[:, 0]
    x = layers.LayerNormalization(epsilon=epsilon, name="last_norm")(class_token)
    if representation:
        x = layers.Dense(width, activation="tanh", name="representation")(x)
    logits = layers.Dense(num_classes, kernel_initializer=normal(_INITIAL_DEVIATION), dtype="float32", name=HEAD)(x)

    model = keras.Model(images, logits, name=name)
    adopted = {**scale, "epsilon": epsilon, "representation": representation}
    return load_classifier(model, weights, fill_vit, arguments=adopted)


@register("vit_b16", "vit")
def ViTB16(
    num_classes: int = 1000,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (224, 224, 3),
    patch: int = 16,
    width: int = 768,
    depth: int = 12,
    heads: int = 12,
    hidden: int | None = None,
    dropout: float = 0.0,
    representation: bool = False,
    epsilon: float = 1e-6,
    mean: Sequence[float] = HALF_RANGE,
    std: Sequence[float] = HALF_RANGE,
) -> keras.Model:
    """Build ViT-Base with patches of 16 px.

    Args:
        num_classes: The number of logits. If a checkpoint has another number, the head stays new.
        weights: A Hugging Face name or folder (of transformers), a run folder, or a Keras weights file. Its positions
            are interpolated to `input_shape`, and it decides `representation`, `epsilon`, `mean` and `std`.
        input_shape: [height, width, 3]. Both sides must be multiples of `patch`.
        patch: The side of a patch, in pixels.
        width: The features of each token.
        depth: The number of Transformer blocks.
        heads: The number of attention heads.
        hidden: The width of each block's feed-forward layer. None means four times `width`.
        dropout: The rate of dropout on the embeddings and in the blocks.
        representation: Whether a dense layer with tanh comes before the head, as in pre-training.
        epsilon: That of the layer norms.
        mean: What is subtracted from each channel.
        std: What each channel is then divided by.

    Returns:
        A model from RGB in 0..255, [batch, height, width, 3], to float32 logits, [batch, num_classes].

    Example:
        >>> model = ViTB16(weights="google/vit-base-patch16-224", input_shape=(384, 384, 3))
    """
    return _build_vit(
        "vit_b16",
        num_classes=num_classes,
        weights=weights,
        input_shape=input_shape,
        patch=patch,
        width=width,
        depth=depth,
        heads=heads,
        hidden=hidden,
        dropout=dropout,
        representation=representation,
        epsilon=epsilon,
        mean=mean,
        std=std,
    )


@register("vit_b32")
def ViTB32(
    num_classes: int = 1000,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (224, 224, 3),
    patch: int = 32,
    width: int = 768,
    depth: int = 12,
    heads: int = 12,
    hidden: int | None = None,
    dropout: float = 0.0,
    representation: bool = False,
    epsilon: float = 1e-6,
    mean: Sequence[float] = HALF_RANGE,
    std: Sequence[float] = HALF_RANGE,
) -> keras.Model:
    """Build ViT-Base with patches of 32 px. The arguments and the result are those of `ViTB16`."""
    return _build_vit(
        "vit_b32",
        num_classes=num_classes,
        weights=weights,
        input_shape=input_shape,
        patch=patch,
        width=width,
        depth=depth,
        heads=heads,
        hidden=hidden,
        dropout=dropout,
        representation=representation,
        epsilon=epsilon,
        mean=mean,
        std=std,
    )


@register("vit_l16")
def ViTL16(
    num_classes: int = 1000,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (224, 224, 3),
    patch: int = 16,
    width: int = 1024,
    depth: int = 24,
    heads: int = 16,
    hidden: int | None = None,
    dropout: float = 0.0,
    representation: bool = False,
    epsilon: float = 1e-6,
    mean: Sequence[float] = HALF_RANGE,
    std: Sequence[float] = HALF_RANGE,
) -> keras.Model:
    """Build ViT-Large with patches of 16 px. The arguments and the result are those of `ViTB16`."""
    return _build_vit(
        "vit_l16",
        num_classes=num_classes,
        weights=weights,
        input_shape=input_shape,
        patch=patch,
        width=width,
        depth=depth,
        heads=heads,
        hidden=hidden,
        dropout=dropout,
        representation=representation,
        epsilon=epsilon,
        mean=mean,
        std=std,
    )


@register("vit_l32")
def ViTL32(
    num_classes: int = 1000,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (224, 224, 3),
    patch: int = 32,
    width: int = 1024,
    depth: int = 24,
    heads: int = 16,
    hidden: int | None = None,
    dropout: float = 0.0,
    representation: bool = False,
    epsilon: float = 1e-6,
    mean: Sequence[float] = HALF_RANGE,
    std: Sequence[float] = HALF_RANGE,
) -> keras.Model:
    """Build ViT-Large with patches of 32 px. The arguments and the result are those of `ViTB16`."""
    return _build_vit(
        "vit_l32",
        num_classes=num_classes,
        weights=weights,
        input_shape=input_shape,
        patch=patch,
        width=width,
        depth=depth,
        heads=heads,
        hidden=hidden,
        dropout=dropout,
        representation=representation,
        epsilon=epsilon,
        mean=mean,
        std=std,
    )
