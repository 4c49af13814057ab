"""The fast path of `sequence[:, 0]`, with which a transformer's classifier reads its first token alone.

After the last attention, each token is transformed on its own. So the path does those ops again for the first token,
and TensorFlow prunes the others' share. That is three quarters of the last block's arithmetic.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tf_examples.kernels import native
from tf_examples.kernels.fusion import may_go_round
from tf_examples.kernels.native import Target
from tf_examples.kernels.overrides import FastPath, plain_call
from tf_examples.kernels.products import Product

_KEY = (slice(None), 0)
_NATIVE_OPS = ("ExamplesLayerNorm", "ExamplesGelu", "ExamplesDropout")


class _FirstToken(NamedTuple):
    """The first token of each sequence, [batch, 1, width], and the [batch, length] of the whole sequences."""

    values: tf.Tensor
    whole_size: tf.Tensor


def fast_indexing(operation: keras.Operation, target: Target) -> FastPath | None:
    """Return the fast path of a functional model's indexing. It serves where that takes each sequence's first token."""
    if not native.is_wanted(target):
        return None

    def call(x: tf.Tensor, key: Any) -> tf.Tensor:
        takes_first = isinstance(key, tuple | list) and all(isinstance(part, slice | int) for part in key)
        if takes_first and tuple(key) == _KEY and may_go_round(x) and _token_inputs(x.op) and not x.consumers():
            return _first_token_of(x).values[:, 0]
        return plain_call(operation)(x, key)

    return FastPath("first token alone", call)


def _token_inputs(op: tf.Operation) -> list[tf.Tensor]:
    """The sequences that an op reads, [batch, length, width], if it treats each token on its own. Or else none."""
    inputs = []
    if op.type == "AddV2":
        inputs = list(op.inputs)
    elif op.type in _NATIVE_OPS:
        inputs = [op.inputs[0]]
    elif op.type == "ExamplesLayer":
        product = Product.of(op)
        inputs = [] if product.windows.strides or product.has_moments or product.after.shortcuts else [product.x]
    return inputs if all(tensor.shape.rank == 3 and tensor.shape[2] for tensor in inputs) else []


def _first_token_of(sequence: tf.Tensor) -> _FirstToken:
    """Go back through the ops that lead nowhere but to `sequence`. The results of any others are needed whole."""
    tensors: dict[tf.Operation, tf.Tensor] = {sequence.op: sequence}
    waiting = _token_inputs(sequence.op)
    while waiting:
        tensor = waiting.pop()
        is_needed_whole = any(reader not in tensors for reader in tensor.consumers())
        if tensor.op not in tensors and not is_needed_whole and _token_inputs(tensor.op) and may_go_round(tensor):
            tensors[tensor.op] = tensor
            waiting += _token_inputs(tensor.op)

    @functools.cache
    def first_token(op: tf.Operation, output: int) -> _FirstToken:
        if op in tensors:
            return _again(op, [first_token(tensor.op, tensor.value_index) for tensor in _token_inputs(op)])
        whole = op.outputs[output]
        return _FirstToken(whole[:, :1], tf.shape(whole)[:2])

    return first_token(sequence.op, sequence.value_index)


def _again(op: tf.Operation, inputs: list[_FirstToken]) -> _FirstToken:
    x, whole_size = inputs[0]
    if op.type == "AddV2":
        return _FirstToken(x + inputs[1].values, tf.maximum(whole_size, inputs[1].whole_size))
    if op.type == "ExamplesLayer":
        return _FirstToken(Product.of(op)._replace(x=x).run().values, whole_size)
    ops = native.loaded("dense")
    others = list(op.inputs)[1:]
    if op.type == "ExamplesLayerNorm":
        return _FirstToken(ops.examples_layer_norm(x, *others, epsilon=op.get_attr("epsilon")), whole_size)
    if op.type == "ExamplesGelu":
        return _FirstToken(ops.examples_gelu(x, approximate=op.get_attr("approximate")), whole_size)
    # A mask depends on each value's place in the whole tensor.
    ones = tf.ones(tf.concat([whole_size, [x.shape[2]]], axis=0), x.dtype)
    return _FirstToken(x * ops.examples_dropout(ones, *others, rate=op.get_attr("rate"))[:, :1], whole_size)
