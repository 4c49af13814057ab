"""Fast paths for a step of generation, which has one token a row. Their op is in `csrc/dense_few_rows.h`."""

from __future__ import annotations

import keras
import tensorflow as tf

from tf_examples.kernels import native
from tf_examples.kernels.native import Ops, Target
from tf_examples.kernels.overrides import FastPath, plain_call
from tf_examples.models.layers.decoder import TokenTable

_NAME = "native decoding"
# The op reads a matrix's rows in whole vectors of this many floats.
_ROW_MULTIPLE = 16


def fast_projection(layer: keras.layers.Dense, target: Target) -> FastPath | None:
    """Return the fast path of a float32 dense layer in a transformer block."""
    if layer.units % _ROW_MULTIPLE or layer.compute_dtype != "float32":
        return None
    ops = native.load("dense", target)
    if not ops:
        return None

    def call(inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        if not _is_one_token(inputs):
            return plain_call(layer)(inputs, training=training)
        outputs = _product(ops, inputs, tf.convert_to_tensor(layer.kernel), transposed=False)
        if layer.bias is not None:
            outputs = tf.nn.bias_add(outputs, layer.bias)
        return layer.activation(outputs)

    return FastPath(_NAME, call)


def fast_scoring(layer: TokenTable, target: Target) -> FastPath | None:
    """Return the fast path of a float32 table of tokens, where it is the output layer."""
    if layer.width % _ROW_MULTIPLE or layer.compute_dtype != "float32":
        return None
    ops = native.load("dense", target)
    if not ops:
        return None

    def call(inputs: tf.Tensor, scoring: bool = False) -> tf.Tensor:
        if not (scoring and _is_one_token(inputs)):
            return plain_call(layer)(inputs, scoring)
        return _product(ops, inputs, tf.convert_to_tensor(layer.table.embeddings), transposed=True)

    return FastPath(_NAME, call)


def _is_one_token(inputs: tf.Tensor) -> bool:
    return inputs.shape.rank == 3 and inputs.shape[1] == 1


def _product(ops: Ops, inputs: tf.Tensor, matrix: tf.Tensor, transposed: bool) -> tf.Tensor:
    rows = tf.reshape(inputs, [-1, inputs.shape[-1]])
    columns = matrix.shape[0] if transposed else matrix.shape[1]
    return tf.reshape(ops.examples_few_rows_product(rows, matrix, transposed=transposed), [-1, 1, columns])


@tf.RegisterGradient("ExamplesFewRowsProduct")
def _gradient(op: tf.Operation, dy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    x, matrix = op.inputs
    if op.get_attr("transposed"):
        return tf.matmul(dy, matrix), tf.matmul(dy, x, transpose_a=True)
    return tf.matmul(dy, matrix, transpose_b=True), tf.matmul(x, dy, transpose_a=True)
