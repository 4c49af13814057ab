"""The fast paths of particle flow, on a CPU. Their ops are in `csrc/dense_elements.h` and `csrc/dense_events.h`."""

from __future__ import annotations

import functools

import keras
import tensorflow as tf

from tf_examples.kernels import native
from tf_examples.kernels.derivatives import gradients, second_gradients
from tf_examples.kernels.native import Target
from tf_examples.kernels.overrides import FastPath
from tf_examples.models.physics.element_layers import ElementDense, PerType
from tf_examples.models.physics.event_layers import KeyProjection, SoftmaxAttention, attend
from tf_examples.models.physics.geometry import ANGLES, SUMS_OF_AN_ELEMENT, NeighbourSums, sum_neighbours

# A wider layer's kernel does not stay in the cache.
_WIDEST = 512
_HEAD_SIZE_MULTIPLE = 16


def fast_element_dense(layer: ElementDense, target: Target) -> FastPath | None:
    """Return the fast path of a float32 dense layer, which adds the bias and applies ELU as it multiplies."""
    if layer.compute_dtype != "float32" or max(layer.kernel.shape) > _WIDEST:
        return None
    ops = native.load("dense", target)
    if not ops:
        return None

    def call(inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        if isinstance(layer, KeyProjection):
            return ops.examples_element_dense(inputs, layer.used_kernel(), tf.zeros(layer.units), elu=False)
        is_elu = layer.activation is keras.activations.elu
        outputs = ops.examples_element_dense(inputs, layer.kernel, layer.bias, elu=is_elu)
        return outputs if is_elu else layer.activation(outputs)

    return FastPath("native dense", call)


@tf.RegisterGradient("ExamplesElementDense")
def _dense_gradient(op: tf.Operation, dy: tf.Tensor) -> tuple[tf.Tensor, ...]:
    return native.loaded("dense").examples_element_dense_grad(*op.inputs, op.outputs[0], dy, elu=op.get_attr("elu"))


@tf.RegisterGradient("ExamplesElementDenseGrad")
def _dense_second_gradient(op: tf.Operation, *upstream: tf.Tensor | None) -> list[tf.Tensor | None]:
    def dense(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
        outputs = tf.tensordot(x, kernel, axes=1) + bias
        return tf.nn.elu(outputs) if op.get_attr("elu") else outputs

    # The output is computed again from the inputs, so it needs no gradient of its own.
    *inputs, _, dy = op.inputs
    dx, dkernel, dbias, ddy = second_gradients(dense, inputs, dy, upstream)
    return [dx, dkernel, dbias, None, ddy]


def fast_event_attention(layer: SoftmaxAttention, target: Target) -> FastPath | None:
    """Return the fast path of attention without dropout. It skips padding, and stores no score for each pair."""
    if layer.head_size % _HEAD_SIZE_MULTIPLE or layer.dropout.rate:
        return None
    ops = native.load("dense", target)
    if not ops:
        return None

    def call(
        queries: tf.Tensor, keys: tf.Tensor, values: tf.Tensor, is_real: tf.Tensor, training: bool | None = None
    ) -> tf.Tensor:
        inputs = [tf.cast(tensor, tf.float32) for tensor in (queries, keys, values)]
        attended, _ = ops.examples_event_attention(*inputs, is_real, head_size=layer.head_size)
        return tf.cast(attended, queries.dtype)

    return FastPath("native attention", call)


@tf.RegisterGradient("ExamplesEventAttention")
def _attention_gradient(op: tf.Operation, dy: tf.Tensor, _: tf.Tensor | None) -> list[tf.Tensor | None]:
    gradient_op = native.loaded("dense").examples_event_attention_grad
    return [*gradient_op(*op.inputs, *op.outputs, dy, head_size=op.get_attr("head_size")), None]


@tf.RegisterGradient("ExamplesEventAttentionGrad")
def _attention_second_gradient(op: tf.Operation, *upstream: tf.Tensor | None) -> list[tf.Tensor | None]:
    *inputs, is_real, _, _, dy = op.inputs
    attention = functools.partial(attend, is_real=is_real, head_size=op.get_attr("head_size"))
    dqueries, dkeys, dvalues, ddy = second_gradients(attention, inputs, dy, upstream)
    return [dqueries, dkeys, dvalues, None, None, None, ddy]


def fast_per_type(layer: PerType, target: Target) -> FastPath | None:
    """Return the path that gives each of a layer's branches only the elements of its own type, and none the padding."""
    if not target.on_cpu:
        return None
    others = len(layer.types)

    def call(x: tf.Tensor, element_types: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        matches = tf.reshape(element_types, [-1, 1]) == layer.types
        places = tf.where(tf.reduce_any(matches, axis=1), tf.argmax(matches, axis=1, output_type=tf.int32), others)
        rows = tf.dynamic_partition(tf.reshape(x, [-1, x.shape[-1]]), places, others + 1)
        positions = tf.dynamic_partition(tf.range(tf.size(places)), places, others + 1)

        results = []
        for branch, own in zip(layer.branches, rows[:others], strict=True):
            as_one_event = tf.expand_dims(own, 0)
            results.append(tf.squeeze(branch(as_one_event, training=training), 0))
        width = results[0].shape[-1]
        results.append(tf.zeros([tf.size(positions[others]), width], results[0].dtype))
        return tf.reshape(tf.dynamic_stitch(positions, results), [tf.shape(x)[0], tf.shape(x)[1], width])

    return FastPath("elements by type", call)


def fast_neighbour_sums(layer: NeighbourSums, target: Target) -> FastPath | None:
    """Return the fast path of the energy sums around each element."""
    ops = native.load("dense", target)
    if not ops:
        return None

    def native_sums(energies: tf.Tensor, directions: tf.Tensor) -> tf.Tensor:
        sums = ops.examples_neighbour_sums(energies, directions, angles=ANGLES)
        return tf.ensure_shape(sums, [None, None, SUMS_OF_AN_ELEMENT])

    return FastPath("native neighbour sums", functools.partial(layer.features, summing=native_sums))


@tf.RegisterGradient("ExamplesNeighbourSums")
def _neighbour_sums_gradient(op: tf.Operation, dy: tf.Tensor) -> list[tf.Tensor]:
    return gradients(sum_neighbours, list(op.inputs), dy)
