"""The Transformer (Vaswani et al., 2017, as Tensor2Tensor has it) and T5 (Raffel et al., 2020).

Inputs are `source_ids`, `source_mask` and `target_ids`, which start with 0. The output is the logits of each next word.
"""

from __future__ import annotations

import math
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from ..convert.locate import WeightsError, locate
from ..convert.tensors import Tensors, is_hub_layout, read_settings, run_arguments
from ..layers.attention import HIDDEN, RootMeanSquareNorm, TransformerBlock
from ..registry import Constructor, Weights, register, serializable, with_weights

_BUCKETS, _FARTHEST = 32, 128
_T5_KEYS = {
    "vocab_size": "vocab_size",
    "width": "d_model",
    "depth": "num_layers",
    "heads": "num_heads",
    "hidden": "d_ff",
    "head_size": "d_kv",
}


def _buckets(both_ways: bool) -> np.ndarray:
    """T5's bucket for each offset of a key from its query, from -_FARTHEST on."""
    offsets, count = np.arange(-_FARTHEST, _FARTHEST + 1), _BUCKETS // (1 + both_ways)
    distances, exact = np.abs(offsets) if both_ways else np.maximum(-offsets, 0), count // 2
    far = exact + (
        np.log(np.maximum(distances, 1) / exact) / math.log(_FARTHEST / exact) * (count - exact) + 1e-6
    ).astype(int)
    return (
        np.where(distances < exact, distances, np.minimum(far, count - 1)) + count * (both_ways & (offsets > 0))
    ).astype(np.int32)


@serializable
class EncoderDecoder(keras.Layer):
    """`call` is for training. `encode` and `step` are for generating, with the keys and values kept between steps."""

    def __init__(
        self,
        vocab_size: int,
        width: int,
        depth: int,
        heads: int,
        hidden: int,
        dropout: float,
        inner_dropout: float,
        head_size: int | None = None,
        t5: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.width, self.t5, policy = width, t5, self.dtype_policy
        initializer = keras.initializers.RandomNormal(stddev=1 if t5 else width**-0.5)
        self.words = layers.Embedding(vocab_size, width, initializer, dtype=policy)
        self.dropout = layers.Dropout(dropout, dtype=policy)
        options: dict[str, Any] = {
            "norm_first": True,
            "epsilon": 1e-6,
            "deviation": None,
            "head_size": head_size,
            "t5": t5,
            "dtype": policy,
        }
        self.encoder, self.decoder = (
            [
                TransformerBlock(heads, hidden, "relu", dropout, inner_dropout, inner_dropout, cross=cross, **options)
                for _ in range(depth)
            ]
            for cross in (False, True)
        )
        self.norms = [
            (RootMeanSquareNorm if t5 else layers.LayerNormalization)(epsilon=1e-6, dtype=policy) for _ in range(2)
        ]
        self.offsets = [layers.Embedding(_BUCKETS, heads, dtype="float32") for _ in range(2 * t5)]
        for layer in (self.words, *self.encoder, *self.decoder, *self.norms, *self.offsets):
            layer.build((None, None, width))
        self.built = True

    def _embed(self, ids: Any, places: Any, training: bool | None) -> Any:
        x = self.words(ids)
        if not self.t5:
            half = self.width // 2
            angles = ops.cast(places, "float32")[:, None] * np.exp(-np.log(1e4) * np.arange(half) / (half - 1)).astype(
                np.float32
            )
            x = x * self.width**0.5 + ops.cast(ops.concatenate([ops.sin(angles), ops.cos(angles)], -1), x.dtype)
        return self.dropout(x, training=training)

    def _offset_bias(self, queries: Any, keys: Any, decoding: bool) -> Any:
        offsets = keys[None] - queries[:, None]
        bias = ops.cast(offsets > 0, "float32") * (HIDDEN if decoding else 0.0)
        if self.t5:
            nearby = ops.maximum(ops.minimum(offsets, _FARTHEST), -_FARTHEST) + _FARTHEST
            buckets = ops.take(ops.convert_to_tensor(_buckets(not decoding)), nearby)
            return (bias + ops.transpose(self.offsets[decoding](buckets), (2, 0, 1)))[None]
        return bias[None, None]

    def encode(self, ids: Any, mask: Any, training: bool | None = False) -> tuple[list[Any], Any]:
        """The source's keys and values for each decoder block, and the bias that hides its padding."""
        places, padding = (
            ops.arange(ops.shape(ids)[1], dtype="int32"),
            ops.cast(mask == 0, "float32")[:, None, None] * HIDDEN,
        )
        x, bias = (
            self._embed(ids, places, training),
            padding + self._offset_bias(places, places, False) if self.t5 else padding,
        )
        for block in self.encoder:
            x = block(x, bias, training=training)
        x = self.norms[0](x)
        x = self.dropout(x, training=training) if self.t5 else x
        return [block.attentions[1].keys_and_values(x) for block in self.decoder], padding

    def step(self, ids: Any, start: Any, past: Any, seen: Any, padding: Any, training: bool | None = False) -> Any:
        """The logits after `ids`, which stand from place `start` on, and each block's keys and values so far."""
        keys = ops.arange(start + ops.shape(ids)[1], dtype="int32")
        x, bias, present = self._embed(ids, keys[start:], training), self._offset_bias(keys[start:], keys, True), []
        for number, block in enumerate(self.decoder):
            x, own = block.advance(x, bias, past[number] if past else None, seen[number], padding, training)
            present.append(own)
        x = self.norms[1](x)
        x = self.dropout(x, training=training) * self.width**-0.5 if self.t5 else x
        return ops.cast(ops.einsum("blw,vw->blv", x, ops.cast(self.words.embeddings, x.dtype)), "float32"), present

    def call(self, inputs: list[Any], training: bool | None = None) -> Any:
        source, mask, target = inputs
        return self.step(target, 0, None, *self.encode(source, mask, training), training)[0]

    def compute_output_spec(self, inputs: list[Any], training: bool | None = None) -> Any:
        return keras.KerasTensor((None, None, self.words.input_dim))


def _load_t5(core: EncoderDecoder, tensors: Tensors) -> None:
    tensors.fill(core.words, "shared")
    for side, (name, blocks) in enumerate((("encoder", core.encoder), ("decoder", core.decoder))):
        tensors.fill(core.offsets[side], f"{name}.block.0.layer.0.SelfAttention.relative_attention_bias")
        tensors.fill(core.norms[side], f"{name}.final_layer_norm")
        for number, block in enumerate(blocks):
            parts = {f"{place}.layer_norm": norm for place, norm in enumerate(block.norms)}
            parts |= {f"{side + 1}.DenseReluDense.wi": block.expand, f"{side + 1}.DenseReluDense.wo": block.contract}
            for kind, own in zip(("0.SelfAttention", "1.EncDecAttention"), block.attentions, strict=False):
                parts |= {
                    f"{kind}.{key}": layer
                    for key, layer in zip("qkvo", (own.query, own.key, own.value, own.out), strict=True)
                }
            for part, layer in parts.items():
                tensors.fill(layer, f"{name}.block.{number}.layer.{part}")
    # Old files hold an offset table that nothing ever read, and some hold copies of the shared one.
    tensors.finish(r"EncDecAttention\.relative_attention_bias|embed_tokens|^lm_head")


def _stored_architecture(weights: Weights, t5: bool) -> dict[str, Any]:
    if weights is None:
        return {}
    if not is_hub_layout(path := locate(weights)):
        return {key: value for key, value in run_arguments(path).items() if key in _T5_KEYS}
    config = read_settings(path)
    if not t5 or config.get("model_type") != "t5" or config.get("feed_forward_proj", "relu") != "relu":
        raise WeightsError(f"{weights} does not suit this model; of the hub's checkpoints, t5 loads the original T5")
    return {ours: config[key] for ours, key in _T5_KEYS.items() if key in config}


def _preset(
    names: tuple[str, ...], width: int, depth: int, heads: int, hidden: int, dropout: float = 0.1
) -> Constructor:
    t5 = names[0].startswith("t5")
    usual = {"width": width, "depth": depth, "heads": heads, "hidden": hidden, "dropout": dropout, "inner_dropout": 0.1}

    def construct(
        weights: Weights = None, *, vocab_size: int = 32_128 if t5 else 32_768, **architecture: Any
    ) -> keras.Model:
        """Keywords are those of `EncoderDecoder`; `weights` bring their own."""
        size = {**usual, "vocab_size": vocab_size, **architecture, **_stored_architecture(weights, t5)}
        inputs = {
            name: keras.Input([None], dtype="int32", name=name) for name in ("source_ids", "source_mask", "target_ids")
        }
        core = EncoderDecoder(**size, t5=t5, name="encoder_decoder")
        model = keras.Model(inputs, core(list(inputs.values())), name="t5" if t5 else "transformer")
        model.adopted_arguments = size
        if weights is not None and is_hub_layout(path := locate(weights)):
            _load_t5(core, Tensors.open(path))
            return model
        return with_weights(model, weights)

    construct.__name__ = construct.__qualname__ = "T5" if t5 else "Transformer"
    return register(*names)(construct)


Transformer = _preset(("transformer", "transformer_base"), 512, 6, 8, 2048)
T5 = _preset(("t5", "t5_base"), 768, 12, 12, 3072)
_preset(("transformer_tiny",), 128, 2, 4, 512)
_preset(("transformer_big",), 1024, 6, 16, 4096, 0.3)
_preset(("t5_small",), 512, 6, 8, 2048)
