"""The fast path of attention, on a CPU. Its op, in `csrc/dense_attention.h`, stores no scores."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from tf_examples.kernels import native
from tf_examples.kernels.dense import next_seed
from tf_examples.kernels.derivatives import second_gradients
from tf_examples.kernels.fusion import may_go_round
from tf_examples.kernels.native import Target
from tf_examples.kernels.overrides import FastPath, plain_call
from tf_examples.models.layers.attention import Attention
from tf_examples.private_apis import needs_input_gradient

# The op works on whole vectors of this many floats.
_HEAD_SIZE_MULTIPLE = 16
# From the layer's [batch, heads, length, size] to the op's [batch, length, heads, size].
_LENGTH_BEFORE_HEADS = (0, 2, 1, 3)
# The position of the bias among the op's inputs.
_BIAS_INPUT = 3
_UNUSED_SEED = (0, 0)


def fast_attention(layer: Attention, target: Target) -> FastPath | None:
    """Return the fast path of an attention layer whose head size is a multiple of 16."""
    if layer.size % _HEAD_SIZE_MULTIPLE or layer.variable_dtype != "float32":
        return None
    ops = native.load("dense", target)
    if not ops:
        return None

    def call(
        x: tf.Tensor, keys: tf.Tensor, values: tf.Tensor, bias: tf.Tensor | None = None, training: bool | None = None
    ) -> tf.Tensor:
        # Decoding has one query a step, which does not repay copying the keys.
        if x.shape[1] == 1:
            return plain_call(layer)(x, keys, values, bias, training=training)
        batch, length, _ = tf.unstack(tf.shape(x), num=3)
        keys = _length_first(keys)
        values = _length_first(values)
        queries = tf.reshape(layer.query(x), [batch, length, layer.heads, layer.size])
        # The op always takes a bias, with four axes and a value for each key.
        no_bias = tf.zeros([1, 1, 1, tf.shape(keys)[1]])
        bias = no_bias if bias is None else no_bias + bias
        rate = layer.dropout.rate if training else 0
        seed = next_seed(layer.dropout) if rate else _UNUSED_SEED
        inputs = [tf.cast(tensor, tf.float32) for tensor in (queries, keys, values)]
        attended = ops.examples_attention(*inputs, bias, seed, scale=layer.scale, rate=rate)
        return layer.out(tf.reshape(tf.cast(attended, queries.dtype), [batch, length, layer.heads * layer.size]))

    return FastPath("native attention", call)


def _length_first(x: tf.Tensor) -> tf.Tensor:
    """Keys and values were mostly just transposed from that order."""
    if may_go_round(x) and x.op.type == "Transpose":
        original, order = x.op.inputs
        if np.array_equal(tf.get_static_value(order), _LENGTH_BEFORE_HEADS):
            return original
    return tf.transpose(x, _LENGTH_BEFORE_HEADS)


@tf.RegisterGradient("ExamplesAttention")
def _gradient(op: tf.Operation, dy: tf.Tensor) -> list[tf.Tensor | None]:
    queries, keys, values, bias, seed = op.inputs
    # Most biases are masks. Only a learned one needs the gradient of every score, which is large.
    learns_bias = needs_input_gradient(op, _BIAS_INPUT)
    dqueries, dkeys, dvalues, dscores = native.loaded("dense").examples_attention_grad(
        queries,
        keys,
        values,
        bias,
        seed,
        dy,
        of_scores=learns_bias,
        scale=op.get_attr("scale"),
        rate=op.get_attr("rate"),
    )
    dbias = _bias_gradient(bias, dscores) if learns_bias else None
    return [dqueries, dkeys, dvalues, dbias, None]


@tf.RegisterGradient("ExamplesAttentionGrad")
def _second_gradient(op: tf.Operation, *upstream: tf.Tensor | None) -> list[tf.Tensor | None]:
    queries, keys, values, bias, seed, dy = op.inputs

    def attention(queries: tf.Tensor, keys: tf.Tensor, values: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
        scores = tf.einsum("bqhd,bkhd->bhqk", queries, keys) * op.get_attr("scale") + bias
        weights = native.loaded("dense").examples_dropout(tf.nn.softmax(scores), seed, rate=op.get_attr("rate"))
        return tf.einsum("bhqk,bkhd->bqhd", weights, values)

    # The gradient op's last output has the shape of the scores, and is empty unless it was asked for.
    batch, query_count, heads, _ = tf.unstack(tf.shape(queries), num=4)
    bias_of_each_score = tf.broadcast_to(bias, [batch, heads, query_count, tf.shape(keys)[1]])
    if not op.get_attr("of_scores"):
        upstream = (*upstream[:_BIAS_INPUT], None)
    inputs = [queries, keys, values, bias_of_each_score]
    dqueries, dkeys, dvalues, dscores, ddy = second_gradients(attention, inputs, dy, upstream)
    return [dqueries, dkeys, dvalues, _bias_gradient(bias, dscores), None, ddy]


def _bias_gradient(bias: tf.Tensor, dscores: tf.Tensor) -> tf.Tensor:
    """Sums the scores' gradient over the axes along which the bias was broadcast."""
    axes, _ = tf.raw_ops.BroadcastGradientArgs(s0=tf.shape(bias), s1=tf.shape(dscores))
    return tf.reshape(tf.reduce_sum(dscores, axes), tf.shape(bias))
