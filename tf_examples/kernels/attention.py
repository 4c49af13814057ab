"""Attention in one native op, for training on CPU."""

from __future__ import annotations

from typing import Any

import tensorflow as tf
from tensorflow.python.eager.record import could_possibly_record

from tf_examples.kernels import native
from tf_examples.kernels.dense import next_seed
from tf_examples.kernels.derivatives import second_gradients, wants_input_gradient
from tf_examples.kernels.native import FastPath, Target
from tf_examples.models.layers.attention import Attention

# Swaps the axes of heads and of length.
_SWAP = (0, 2, 1, 3)


def fast_attention(layer: Attention, target: Target) -> FastPath | None:
    if layer.size % 16 or layer.compute_dtype != "float32" or not (ops := native.load("dense", target)):
        return None
    plain = layer.call

    def call(x: tf.Tensor, keys: tf.Tensor, values: tf.Tensor, bias: Any = None, training: bool | None = None) -> Any:
        # Decoding has one query a step, which does not repay copying the keys.
        if not could_possibly_record():
            return plain(x, keys, values, bias, training=training)
        batch, length, rate = tf.shape(x)[0], tf.shape(x)[1], layer.dropout.rate if training else 0
        queries = tf.reshape(layer.query(x), [batch, length, layer.heads, layer.size])
        bias = tf.zeros([1, 1, 1, tf.shape(keys)[2]]) + (0 if bias is None else bias)
        seed = next_seed(layer.dropout) if rate else [0, 0]
        # The graph optimiser cancels these against the transposes that made the keys and values.
        seen = [tf.transpose(each, _SWAP) for each in (keys, values)]
        mixed = ops.examples_attention(queries, *seen, bias, seed, scale=layer.scale, rate=rate)
        return layer.out(tf.reshape(mixed, [batch, length, layer.heads * layer.size]))

    return FastPath("native attention", call)


def _summed_like(bias: tf.Tensor, of_scores: tf.Tensor) -> tf.Tensor:
    axes = tf.raw_ops.BroadcastGradientArgs(s0=tf.shape(bias), s1=tf.shape(of_scores))[0]
    return tf.reshape(tf.reduce_sum(of_scores, axes), tf.shape(bias))


@tf.RegisterGradient("ExamplesAttention")
def _gradient(op: Any, dy: tf.Tensor) -> list[tf.Tensor | None]:
    learns_bias, settings = wants_input_gradient(op, 3), {name: op.get_attr(name) for name in ("scale", "rate")}
    *found, of_scores = native.loaded("dense").examples_attention_grad(
        *op.inputs, dy, of_scores=learns_bias, **settings
    )
    return [*found, _summed_like(op.inputs[3], of_scores) if learns_bias else None, None]


@tf.RegisterGradient("ExamplesAttentionGrad")
def _second_gradient(op: Any, *upstream: tf.Tensor | None) -> list[tf.Tensor | None]:
    queries, keys, values, bias, seed, dy = op.inputs

    def plain(q: tf.Tensor, k: tf.Tensor, v: tf.Tensor, added: tf.Tensor) -> tf.Tensor:
        weights = tf.nn.softmax(tf.einsum("bqhd,bkhd->bhqk", q, k) * op.get_attr("scale") + added)
        dropped = native.loaded("dense").examples_dropout(weights, seed, rate=op.get_attr("rate"))
        return tf.einsum("bhqk,bkhd->bqhd", dropped, v)

    shape = tf.shape(queries)
    spread = tf.broadcast_to(bias, [shape[0], shape[2], shape[1], tf.shape(keys)[1]])
    used = [*upstream[:3], upstream[3] if op.get_attr("of_scores") else None]
    *found, of_scores, of_dy = second_gradients(plain, [queries, keys, values, spread], dy, used)
    return [*found, _summed_like(bias, of_scores), None, of_dy]
