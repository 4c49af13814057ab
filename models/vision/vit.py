"""The Vision Transformer (Dosovitskiy et al., 2021)."""

from __future__ import annotations

import math
from typing import Any

import keras
import numpy as np
from keras import layers, ops
from PIL import Image

from ..convert.locate import locate
from ..convert.preprocessing import pixel_scale
from ..convert.tensors import Tensors, read_settings, run_arguments
from ..convert.vision import HEAD, load_classifier
from ..layers.attention import TransformerBlock, normal
from ..layers.convolution import ImageShape, normalize
from ..registry import Constructor, Weights, register, serializable


@serializable
class ClassTokenAndPositions(keras.Layer):
    """From a grid of patches to a sequence."""

    def build(self, shape: Any) -> None:
        self.grid = tuple(shape[1:3])
        self.token = self.add_weight((1, 1, shape[3]), "zeros", name="token")
        self.positions = self.add_weight((1, 1 + math.prod(self.grid), shape[3]), normal(0.02), name="positions")

    def call(self, patches: Any) -> Any:
        x = ops.reshape(patches, (-1, math.prod(self.grid), patches.shape[-1]))
        return ops.concatenate([ops.zeros_like(x[:, :1]) + self.token, x], axis=1) + self.positions

    def resized(self, positions: np.ndarray) -> np.ndarray:
        """Stored positions of another square grid, interpolated to this one."""
        side = math.isqrt(positions.shape[1] - 1)
        if positions.shape[1] == self.positions.shape[1] or side**2 != positions.shape[1] - 1:
            return positions
        planes = positions[0, 1:].T.reshape(-1, side, side)
        resized = (Image.fromarray(plane).resize(self.grid[::-1], Image.Resampling.BICUBIC) for plane in planes)
        grid = [np.asarray(plane).ravel() for plane in resized]
        return np.concatenate([positions[:, :1], np.transpose(grid)[None]], 1)

    def load_own_variables(self, store: Any) -> None:
        self.token.assign(store["0"])
        self.positions.assign(self.resized(np.asarray(store["1"])))


def _from_hub(model: keras.Model, tensors: Tensors) -> str:
    root = "vit." if "vit.embeddings.cls_token" in tensors else ""
    embeddings = model.get_layer("positions")
    tensors.fill(model.get_layer("patches"), f"{root}embeddings.patch_embeddings.projection")
    tensors.assign(embeddings.token, f"{root}embeddings.cls_token")
    tensors.assign(embeddings.positions, f"{root}embeddings.position_embeddings", embeddings.resized)
    for number, block in enumerate(layer for layer in model.layers if isinstance(layer, TransformerBlock)):
        (attention,) = block.attentions
        parts = {f"attention.attention.{name}": getattr(attention, name) for name in ("query", "key", "value")}
        parts |= {
            "attention.output.dense": attention.out,
            "intermediate.dense": block.expand,
            "output.dense": block.contract,
        }
        for name, layer in {**parts, "layernorm_before": block.norms[0], "layernorm_after": block.norms[1]}.items():
            tensors.fill(layer, f"{root}encoder.layer.{number}.{name}")
    tensors.fill(model.get_layer("last_norm"), f"{root}layernorm")
    if f"{root}pooler.dense.weight" in tensors:
        tensors.fill(model.get_layer("representation"), f"{root}pooler.dense")
    return "classifier"


def _checkpoint_arguments(weights: Weights) -> dict[str, Any]:
    if weights is None:
        return {}
    if not (config := read_settings(path := locate(weights))):
        return {key: value for key, value in run_arguments(path).items() if key in ("epsilon", "representation")}
    tensors = Tensors.open(path)
    pooled = any(f"{root}pooler.dense.weight" in tensors for root in ("", "vit."))
    return {"epsilon": config.get("layer_norm_eps", 1e-6), "representation": pooled}


def _preset(name: str, usual_patch: int, large: bool, *aliases: str) -> Constructor:
    usual_width, usual_depth, usual_heads = (1024, 24, 16) if large else (768, 12, 12)

    def construct(
        num_classes: int = 1000,
        weights: Weights = None,
        *,
        input_shape: ImageShape = (224, 224, 3),
        patch: int = usual_patch,
        width: int = usual_width,
        depth: int = usual_depth,
        heads: int = usual_heads,
        hidden: int | None = None,
        dropout: float = 0.0,
        representation: bool = False,
        epsilon: float = 1e-6,
        mean: tuple[float, ...] = (127.5,) * 3,
        std: tuple[float, ...] = (127.5,) * 3,
    ) -> keras.Model:
        if any(side is None or side % patch for side in input_shape[:2]):
            raise ValueError(f"the image's sides should be multiples of the patch size, {patch}")
        scale, own = pixel_scale(weights, mean, std), {"epsilon": epsilon, "representation": representation}
        own |= _checkpoint_arguments(weights)
        images = keras.Input(tuple(input_shape), name="images")
        x = layers.Conv2D(width, patch, strides=patch, name="patches")(normalize(images, **scale))
        x = layers.Dropout(dropout, name="dropout")(ClassTokenAndPositions(name="positions")(x))
        for number in range(depth):
            options: dict[str, Any] = {"dropout": dropout, "hidden_dropout": dropout, "epsilon": own["epsilon"]}
            options |= {"norm_first": True, "deviation": None, "name": f"block{number + 1}"}
            x = TransformerBlock(heads, hidden or 4 * width, **options)(x)
        x = layers.LayerNormalization(epsilon=own["epsilon"], name="last_norm")(x[:, 0])
        x = layers.Dense(width, "tanh", name="representation")(x) if own["representation"] else x
        logits = layers.Dense(num_classes, kernel_initializer=normal(0.02), dtype="float32", name=HEAD)(x)
        return load_classifier(keras.Model(images, logits, name=name), weights, _from_hub, **scale, **own)

    construct.__name__ = construct.__qualname__ = "ViT" + name[4:].upper()
    construct.__doc__ = f"{construct.__name__}: RGB in 0..255 to float32 logits. Loaded positions follow `input_shape`."
    return register(name, *aliases)(construct)


ViTB16 = _preset("vit_b16", 16, False, "vit")
ViTB32 = _preset("vit_b32", 32, False)
ViTL16 = _preset("vit_l16", 16, True)
ViTL32 = _preset("vit_l32", 32, True)
