"""The Vision Transformer (Dosovitskiy et al., 2021)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import KerasTensor, layers, ops
from PIL import Image

from ..convert.vision import HEAD, load_classifier
from ..convert.vit import fill_vit
from ..layers.attention import TransformerBlock, normal
from ..layers.convolution import HALF_RANGE, ImageShape, normalize
from ..registry import Weights, serializable
from .classifier import Top
from .presets import family, preset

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


@family("vit")
def ViT(
    num_classes: int = 1000,
    weights: Weights = None,
    *,
    input_shape: ImageShape = (224, 224, 3),
    patch: int = 16,
    width: int = 768,
    depth: int = 12,
    heads: int = 12,
    hidden: int | None = None,
    activation: str = "gelu",
    dropout: float = 0.0,
    representation: bool = False,
    epsilon: float = 1e-6,
    mean: Sequence[float] = HALF_RANGE,
    std: Sequence[float] = HALF_RANGE,
    include_top: bool = True,
    pooling: str | None = None,
    features_only: bool = False,
    classifier_activation: str | None = None,
    name: str = "vit_b16",
) -> keras.Model:
    """Build a Vision Transformer, by default ViT-B/16. The other arguments are those of `ResNet`.

    Args:
        weights: A Hugging Face name or folder (of transformers), a run folder, or a Keras weights file. Its positions
            are interpolated to `input_shape`.
        input_shape: [height, width, channels]; by default the checkpoint's. Both sides must be multiples of `patch`.
        patch: The side of a patch, in pixels.
        width: The features of each token.
        depth: The number of Transformer blocks.
        heads: The number of attention heads.
        hidden: The width of each block's feed-forward layer. None means four times `width`.
        activation: That of the feed-forward layers, as transformers names it.
        dropout: The rate of dropout on the embeddings and in the blocks.
        representation: Whether the head starts with a dense layer with tanh, as in pre-training.
        epsilon: That of the layer norms.
        include_top: Whether the model has its head. Without it, the model returns the patches' tokens as a feature
            map, [batch, height / patch, width / patch, features].
        pooling: `avg` or `max` pools that map to [batch, features], and `token` gives the class token in its place.

    Returns:
        A model from RGB in 0..255, [batch, height, width, 3], to float32 logits, [batch, num_classes].

    Example:
        >>> model = ViTB16(weights="google/vit-base-patch16-224", input_shape=(384, 384, 3))
    """
    if any(side is None or side % patch for side in input_shape[:2]):
        raise ValueError(f"the image's sides should be multiples of the patch size, {patch}")
    top = Top(include_top, pooling, features_only, classifier_activation)
    images = keras.Input(tuple(input_shape), name="images")
    patches = layers.Conv2D(width, patch, strides=patch, name="patches")(normalize(images, mean, std))
    # A seed gives the same run only if the dropout draws its own seed before the positions are initialised.
    embedding_dropout = layers.Dropout(dropout, name="dropout")
    x = ClassTokenAndPositions(name="positions")(patches)
    x = embedding_dropout(x)
    for number in range(1, depth + 1):
        x = TransformerBlock(
            heads,
            hidden or 4 * width,
            activation=activation,
            dropout=dropout,
            hidden_dropout=dropout,
            norm_first=True,
            epsilon=epsilon,
            deviation=None,
            name=f"block{number}",
        )(x)

    last_norm = layers.LayerNormalization(epsilon=epsilon, name="last_norm")
    if top.has_head:
        outputs = top.activate(_head(last_norm(x[:, 0]), num_classes, representation))
    elif pooling == "token":
        outputs = last_norm(x[:, 0])
    else:
        grid = layers.Reshape(patches.shape[1:], name="grid")(last_norm(x[:, 1:]))
        outputs = top.features({patch: grid})
    return load_classifier(keras.Model(images, outputs, name=name), weights, fill_vit)


def _head(x: KerasTensor, num_classes: int, representation: bool) -> KerasTensor:
    if representation:
        x = layers.Dense(x.shape[-1], activation="tanh", name="representation")(x)
    return layers.Dense(num_classes, kernel_initializer=normal(_INITIAL_DEVIATION), dtype="float32", name=HEAD)(x)


_BASE = {"width": 768, "depth": 12, "heads": 12}
_LARGE = {"width": 1024, "depth": 24, "heads": 16}

# ViT-Base with patches of 16 px. It takes the arguments of `ViT`.
ViTB16 = preset(ViT, "vit_b16", "ViTB16", {"patch": 16, **_BASE})
# ViT-Base with patches of 32 px. It takes the arguments of `ViT`.
ViTB32 = preset(ViT, "vit_b32", "ViTB32", {"patch": 32, **_BASE})
# ViT-Large with patches of 16 px. It takes the arguments of `ViT`.
ViTL16 = preset(ViT, "vit_l16", "ViTL16", {"patch": 16, **_LARGE})
# ViT-Large with patches of 32 px. It takes the arguments of `ViT`.
ViTL32 = preset(ViT, "vit_l32", "ViTL32", {"patch": 32, **_LARGE})
