"""The fast path of MLPF's graph convolutions. Its own ops are in `csrc/convnet_graphs.h`."""

from __future__ import annotations

import keras
import tensorflow as tf

from tf_examples.kernels import native
from tf_examples.kernels.derivatives import second_gradients
from tf_examples.kernels.native import Target
from tf_examples.kernels.overrides import FastPath, plain_call
from tf_examples.kernels.products import Product
from tf_examples.kernels.stages import Stage
from tf_examples.models.physics.graph import GraphMessages

# A narrower model would wait longer for the compiler than it gains.
_LEAST_WIDTH = 64


def fast_graph_messages(layer: GraphMessages, target: Target) -> FastPath | None:
    """Return the fast path of a float32 layer with ELU. Hashing and distances stay as they are."""
    is_usual = layer.compute_dtype == "float32" and layer.width >= _LEAST_WIDTH
    ops = native.load("convnet", target) if is_usual and layer.activation is keras.activations.elu else None
    if not ops:
        return None

    def convolve(
        values: tf.Tensor, adjacency: tf.Tensor, node_weights: tf.Tensor, weights: dict[str, keras.Variable]
    ) -> tf.Tensor:
        # Weighting the links costs less than weighting what is sent along them, and again what arrives.
        links = adjacency * tf.transpose(node_weights, [0, 2, 1])
        if layer.normalize_degrees:
            links *= node_weights
        near = ops.examples_bin_products(links, Product(values, weights["near"].value).run().values)
        own = Product(values, weights["own"].value).run().values
        gate = Product(values, weights["gate"].value, after=Stage([weights["bias"].value])).run().values
        return ops.examples_gated_mix(own, near, gate)

    def call(inputs: list[tf.Tensor]) -> tf.Tensor:
        if layer.activation is not keras.activations.elu:
            return plain_call(layer)(inputs)
        return layer.pass_messages(inputs, convolve)

    return FastPath("native graph convolution", call)


@tf.RegisterGradient("ExamplesBinProducts")
def _products_gradient(op: tf.Operation, dy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    multiply = native.loaded("convnet").examples_bin_products
    a, b = op.inputs
    transpose_a = op.get_attr("transpose_a")
    transpose_b = op.get_attr("transpose_b")
    da = multiply(b, dy, transpose_b, True) if transpose_a else multiply(dy, b, False, not transpose_b)
    db = multiply(dy, a, True, transpose_a) if transpose_b else multiply(a, dy, not transpose_a, False)
    return da, db


@tf.RegisterGradient("ExamplesGatedMix")
def _gate_gradient(op: tf.Operation, dy: tf.Tensor) -> tuple[tf.Tensor, ...]:
    return native.loaded("convnet").examples_gated_mix_grad(*op.inputs, dy)


@tf.RegisterGradient("ExamplesGatedMixGrad")
def _gate_second_gradient(op: tf.Operation, *upstream: tf.Tensor | None) -> list[tf.Tensor]:
    def gated_mix(own: tf.Tensor, near: tf.Tensor, gate: tf.Tensor) -> tf.Tensor:
        return tf.nn.elu(own + tf.sigmoid(gate) * (near - own))

    *inputs, dy = op.inputs
    return second_gradients(gated_mix, inputs, dy, upstream)
