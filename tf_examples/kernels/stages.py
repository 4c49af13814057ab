"""The work on each element around a convolution: batch norm or a bias, a shortcut, and an activation.

Batch norm is two ops, in `csrc/convnet_batch_norm.h`. `moments` measures, and `Stage.apply` normalises with whichever
statistics it is given. Each has its own exact gradient, so a convolution can take over either one.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tf_examples.kernels import native
from tf_examples.kernels.derivatives import gradients_of_several, second_gradients


class Kind(enum.IntEnum):
    """The activations that the ops know, in the order of `csrc/convnet_stages.h`."""

    LINEAR = 0
    RELU = 1
    LEAKY_RELU = 2
    SWISH = 3


class Activation(NamedTuple):
    """An activation, with a ReLU's highest value or a leaky ReLU's slope as its `parameter`."""

    kind: float = Kind.LINEAR
    parameter: float = 0.0

    def plainly(self, x: tf.Tensor) -> tf.Tensor:
        """Apply it in TensorFlow's own ops."""
        if self.kind == Kind.RELU:
            return tf.minimum(tf.nn.relu(x), self.parameter)
        if self.kind == Kind.LEAKY_RELU:
            return tf.nn.leaky_relu(x, self.parameter)
        if self.kind == Kind.SWISH:
            return x * tf.sigmoid(x)
        return x


LINEAR = Activation()
RELU = Activation(Kind.RELU, math.inf)
SWISH = Activation(Kind.SWISH)
# Under Keras's own functions.
_ACTIVATIONS = {
    None: LINEAR,
    keras.activations.linear: LINEAR,
    keras.activations.relu: RELU,
    keras.activations.relu6: Activation(Kind.RELU, 6.0),
    keras.activations.silu: SWISH,
}


def known_activation(function: object) -> Activation | None:
    """Return what the ops call one of Keras's activation functions, or None if they lack it."""
    return next((activation for known, activation in _ACTIVATIONS.items() if function is known), None)


class Stage(NamedTuple):
    """`activation((x - mean) * scale / sqrt(variance + epsilon) + offset + shortcut)`, over the last axis of x.

    Attributes:
        vectors: The scale, the offset, the mean and the variance, each [channels]. Inside a convolution it may also be
            a bias alone, or nothing.
        epsilon: What is added to the variance.
        shortcuts: A list of no tensor or one, in the shape of x.
        activation: What comes last.
    """

    vectors: Sequence[tf.Tensor] = ()
    epsilon: float = 0.0
    shortcuts: Sequence[tf.Tensor] = ()
    activation: Activation = LINEAR

    @classmethod
    def of(cls, op: tf.Operation) -> Stage:
        """Return the stage that an `ExamplesNormalize` op, or its gradient op, applies to its first input."""
        inputs = list(op.inputs)
        shortcuts = inputs[5 : 5 + op.get_attr("S")]
        return cls(inputs[1:5], op.get_attr("epsilon"), shortcuts, Activation(*op.get_attr("activation")))

    def apply(self, x: tf.Tensor) -> tf.Tensor:
        """Apply a stage that has all four vectors to float32 or bfloat16 values, [..., channels]."""
        return native.loaded("convnet").examples_normalize(x, *self.vectors, self.shortcuts, **self.attributes())

    def plainly(self, x: tf.Tensor) -> tf.Tensor:
        """Apply any stage in TensorFlow's own ops."""
        values = tf.cast(x, tf.float32)
        if len(self.vectors) == 1:
            values += self.vectors[0]
        elif self.vectors:
            scale, offset, mean, variance = self.vectors
            values = (values - mean) * (scale * tf.math.rsqrt(variance + self.epsilon)) + offset
        for shortcut in self.shortcuts:
            values += tf.cast(shortcut, tf.float32)
        return tf.cast(self.activation.plainly(values), x.dtype)

    def with_tensors(self, tensors: Sequence[tf.Tensor]) -> Stage:
        """Return the same stage with other vectors and shortcuts, which are given in that order."""
        count = len(self.vectors)
        return self._replace(vectors=tensors[:count], shortcuts=tensors[count:])

    def attributes(self) -> dict[str, Any]:
        """Return what the op takes besides tensors."""
        return {"epsilon": self.epsilon, "activation": list(map(float, self.activation))}


def swish(x: tf.Tensor) -> tf.Tensor:
    """Return the swish of float32 values, [..., channels], in one op each way. TensorFlow's own takes a dozen."""
    ones = tf.constant(1.0, shape=x.shape[-1:])
    zeros = tf.constant(0.0, shape=x.shape[-1:])
    return Stage([ones, zeros, zeros, ones], activation=SWISH).apply(x)


class Measured(NamedTuple):
    """Some `values`, [..., channels], with their `mean` and their biased `variance` in each channel, [channels]."""

    values: tf.Tensor
    mean: tf.Tensor
    variance: tf.Tensor


def moments(x: tf.Tensor) -> Measured:
    """Measure float32 or bfloat16 values. Go on with the result's `values`, which saves the gradient a pass."""
    return Measured(*native.loaded("convnet").examples_moments(x))


def through_moments(x: tf.Tensor, mean: tf.Tensor, dmean: tf.Tensor, dvariance: tf.Tensor) -> tf.Tensor:
    """Return the float32 gradient that x gets through its mean and its variance, in TensorFlow's own ops."""
    rows = tf.cast(tf.reduce_prod(tf.shape(x)[:-1]), tf.float32)
    return (dmean + 2 * dvariance * (tf.cast(x, tf.float32) - mean)) / rows


def zeros_for_none(gradients: Sequence[tf.Tensor | None], outputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """Return the gradients of an op's outputs, with zeros for those that nothing depends on."""
    pairs = zip(gradients, outputs, strict=True)
    return [tf.zeros_like(output) if gradient is None else gradient for gradient, output in pairs]


@tf.RegisterGradient("ExamplesMoments")
def _moments_gradient(op: tf.Operation, *upstream: tf.Tensor | None) -> tf.Tensor:
    dy, dmean, dvariance = zeros_for_none(upstream, op.outputs)
    return native.loaded("convnet").examples_moments_grad(op.inputs[0], dy, op.outputs[1], dmean, dvariance)


@tf.RegisterGradient("ExamplesMomentsGrad")
def _moments_second_gradient(op: tf.Operation, upstream: tf.Tensor) -> list[tf.Tensor]:
    def gradient(x: tf.Tensor, dy: tf.Tensor, *vectors: tf.Tensor) -> list[tf.Tensor]:
        return [dy + tf.cast(through_moments(x, *vectors), dy.dtype)]

    return gradients_of_several(gradient, op.inputs, [upstream])


@tf.RegisterGradient("ExamplesNormalize")
def _gradient(op: tf.Operation, dy: tf.Tensor) -> list[tf.Tensor]:
    stage = Stage.of(op)
    run = native.loaded("convnet").examples_normalize_grad
    *gradients, dshortcuts = run(op.inputs[0], *stage.vectors, stage.shortcuts, dy, **stage.attributes())
    return [*gradients, *dshortcuts]


@tf.RegisterGradient("ExamplesNormalizeGrad")
def _second_gradient(op: tf.Operation, *upstream: tf.Tensor | None) -> list[tf.Tensor]:
    def normalize(x: tf.Tensor, *tensors: tf.Tensor) -> tf.Tensor:
        return Stage.of(op).with_tensors(tensors).plainly(x)

    *inputs, dy = op.inputs
    return second_gradients(normalize, inputs, dy, upstream)
