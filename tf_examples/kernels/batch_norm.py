"""Fast paths for batch norm, for the ReLU that follows it, and for instance norm.

On a CPU they use the ops of `csrc/convnet_batch_norm.h`. Elsewhere batch norm uses TensorFlow's fused op, which Keras 3
no longer calls.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import keras
import tensorflow as tf

from tf_examples.kernels import native
from tf_examples.kernels.derivatives import second_gradients
from tf_examples.kernels.native import Ops, Target
from tf_examples.kernels.overrides import FastPath, plain_call, takes_only_weight_gradients
from tf_examples.models.layers.normalization import InstanceNorm
from tf_examples.precision import keep_float32
from tf_examples.private_apis import is_watched_by_several_tapes

# The op `ExamplesNormalize` clips its outputs to 0..cap, unless the cap is 0.
_NO_RELU = 0
_RELU_CAPS = {keras.activations.relu: math.inf, keras.activations.relu6: 6.0}


class _Normalized(NamedTuple):
    outputs: tf.Tensor
    mean: tf.Tensor
    variance: tf.Tensor


def scale_and_offset(layer: keras.layers.BatchNormalization) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the layer's gamma and beta, each [channels]. Ones or zeros stand in for one that it does not have."""
    shape = layer.moving_mean.shape
    scale = tf.convert_to_tensor(layer.gamma) if layer.scale else tf.ones(shape)
    offset = tf.convert_to_tensor(layer.beta) if layer.center else tf.zeros(shape)
    return scale, offset


@keep_float32()
def update_moving_statistics(layer: keras.layers.BatchNormalization, mean: tf.Tensor, variance: tf.Tensor) -> None:
    """Move the layer's averages towards a batch's mean and biased variance, each [channels], as Keras does."""
    for moving, measured in ((layer.moving_mean, mean), (layer.moving_variance, variance)):
        moving.assign(tf.convert_to_tensor(moving) * layer.momentum + measured * (1 - layer.momentum))


def fast_batch_norm(layer: keras.layers.BatchNormalization, target: Target) -> FastPath | None:
    """Return the fast path of a batch norm over the last axis. It serves in training, and where there is no mask."""
    rank = layer.input_spec.ndim
    # Older releases of Keras have no batch renormalisation.
    is_usual = not layer.synchronized and not getattr(layer, "renorm", False)
    if not is_usual or layer.axis not in (-1, rank - 1) or layer.variable_dtype != "float32":
        return None
    ops = native.load("convnet", target)
    if ops:
        return _batch_norm_path("native batch norm", layer, functools.partial(_normalize_any_batch, ops))
    if rank == 4:
        return _batch_norm_path("fused batch norm", layer, _normalize_with_tensorflow)
    return None


def _batch_norm_path(
    name: str, layer: keras.layers.BatchNormalization, normalize: Callable[..., _Normalized]
) -> FastPath:
    def call(inputs: tf.Tensor, training: bool | None = None, mask: tf.Tensor | None = None) -> tf.Tensor:
        if mask is not None or not (training and layer.trainable):
            return plain_call(layer)(inputs, training=training, mask=mask)
        scale, offset = scale_and_offset(layer)
        normalized = normalize(inputs, scale, offset, layer.epsilon)
        update_moving_statistics(layer, normalized.mean, normalized.variance)
        return tf.cast(normalized.outputs, layer.compute_dtype)

    return FastPath(name, call)


def _normalize_any_batch(ops: Ops, x: tf.Tensor, scale: tf.Tensor, offset: tf.Tensor, epsilon: float) -> _Normalized:
    """The native ops refuse an empty batch. Where the batch's size is not known yet, the graph has to look."""
    x = tf.cast(x, tf.float32)
    natively = functools.partial(_normalize_natively, ops, x, scale, offset, epsilon)
    if x.shape.is_fully_defined() or takes_only_weight_gradients():
        return natively()

    def plainly() -> _Normalized:
        mean, variance = tf.nn.moments(x, list(range(x.shape.rank - 1)))
        return _Normalized(tf.nn.batch_normalization(x, mean, variance, offset, scale, epsilon), mean, variance)

    return tf.cond(tf.size(x, tf.int64) > 0, natively, plainly)


def _normalize_natively(ops: Ops, x: tf.Tensor, scale: tf.Tensor, offset: tf.Tensor, epsilon: float) -> _Normalized:
    x = tf.cast(x, tf.float32)
    mean, variance = ops.examples_moments(x)
    outputs = ops.examples_normalize(x, scale, offset, mean, variance, shortcut=[], epsilon=epsilon, cap=_NO_RELU)
    return _Normalized(outputs, mean, variance)


def _normalize_with_tensorflow(x: tf.Tensor, scale: tf.Tensor, offset: tf.Tensor, epsilon: float) -> _Normalized:
    unused = tf.constant([])
    fused = tf.raw_ops.FusedBatchNormV3(x=x, scale=scale, offset=offset, mean=unused, variance=unused, epsilon=epsilon)
    # The op reports the unbiased variance, and Keras tracks the biased one.
    count = tf.cast(tf.reduce_prod(tf.shape(x)[:3]), tf.float32)
    with keep_float32():
        variance = fused.batch_variance * ((count - 1) / count)
    return _Normalized(fused.y, fused.batch_mean, variance)


def fast_instance_norm(layer: InstanceNorm, target: Target) -> FastPath | None:
    """Return the fast path of instance norm, which is batch norm on each example alone. It needs a known batch size."""
    if layer.variable_dtype != "float32":
        return None
    ops = native.load("convnet", target)
    if not ops:
        return None

    def call(inputs: tf.Tensor) -> tf.Tensor:
        if inputs.shape[0] is None:
            return plain_call(layer)(inputs)
        outputs = []
        for example in tf.unstack(inputs):
            normalized = _normalize_natively(ops, example, layer.gamma.value, layer.beta.value, layer.epsilon)
            outputs.append(normalized.outputs)
        return tf.cast(tf.stack(outputs), inputs.dtype)

    return FastPath("native instance norm", call)


def fast_activation(layer: keras.layers.Activation, target: Target) -> FastPath | None:
    """Return the fast path of a ReLU or ReLU6, which takes over the batch norm and the shortcut before it.

    While a graph is traced, the path looks at the ops that made its input. If it finds `batch_norm(x)` or
    `batch_norm(x) + shortcut`, it computes all of that again in one op. TensorFlow prunes the unused first version.
    No gradient then arrives at the batch norm's output, so this is done only inside `only_weight_gradients`.
    """
    cap = _RELU_CAPS.get(layer.activation)
    if cap is None:
        return None
    ops = native.load("convnet", target)
    if not ops:
        return None

    def call(inputs: tf.Tensor) -> tf.Tensor:
        # A second tape is that of a user's task or layer, which may ask for the gradient at `inputs`.
        if not takes_only_weight_gradients() or is_watched_by_several_tapes(inputs):
            return plain_call(layer)(inputs)
        found = _find_batch_norm(inputs, allow_shortcut=cap == math.inf)
        if found is None:
            return plain_call(layer)(inputs)
        batch_norm, shortcuts = found
        return ops.examples_normalize(*batch_norm.inputs, shortcuts, epsilon=batch_norm.get_attr("epsilon"), cap=cap)

    return FastPath("ReLU inside batch norm", call)


def _find_batch_norm(tensor: tf.Tensor, allow_shortcut: bool) -> tuple[tf.Operation, list[tf.Tensor]] | None:
    """Returns the native batch norm that `tensor` comes from, and a list of the one shortcut or none added to it."""
    if not tf.is_symbolic_tensor(tensor):
        return None
    if _is_batch_norm_without_relu(tensor.op):
        return tensor.op, []
    if not allow_shortcut or tensor.op.type != "AddV2":
        return None
    left, right = tensor.op.inputs
    # The op does not broadcast.
    if not all(term.shape[1:].is_fully_defined() and term.shape == tensor.shape for term in (left, right)):
        return None
    if _is_batch_norm_without_relu(right.op):
        return right.op, [left]
    if _is_batch_norm_without_relu(left.op):
        return left.op, [right]
    return None


def _is_batch_norm_without_relu(op: tf.Operation) -> bool:
    return op.type == "ExamplesNormalize" and op.get_attr("cap") == _NO_RELU


# The gradient of `ExamplesNormalize` accounts for the way in which the mean and the variance depend on x.
tf.no_gradient("ExamplesMoments")


@tf.RegisterGradient("ExamplesNormalize")
def _gradient(op: tf.Operation, dy: tf.Tensor) -> list[tf.Tensor | None]:
    x, scale, offset, mean, variance, *shortcuts = op.inputs
    cap = op.get_attr("cap")
    if shortcuts:
        # The shortcut needs the gradient from before the ReLU too, so that is a step of its own.
        dy = tf.raw_ops.ReluGrad(gradients=dy, features=op.outputs[0])
        cap = _NO_RELU
    dx, dscale, doffset = native.loaded("convnet").examples_normalize_grad(
        x, scale, offset, mean, variance, dy, epsilon=op.get_attr("epsilon"), cap=cap
    )
    dshortcuts = [dy for _ in shortcuts]
    return [dx, dscale, doffset, None, None, *dshortcuts]


@tf.RegisterGradient("ExamplesNormalizeGrad")
def _second_gradient(op: tf.Operation, *upstream: tf.Tensor | None) -> list[tf.Tensor | None]:
    cap = op.get_attr("cap")

    def batch_norm(x: tf.Tensor, scale: tf.Tensor, offset: tf.Tensor) -> tf.Tensor:
        axes = list(range(x.shape.rank - 1))
        centred = x - tf.reduce_mean(x, axes)
        variance = tf.reduce_mean(centred**2, axes)
        outputs = centred * tf.math.rsqrt(variance + op.get_attr("epsilon")) * scale + offset
        return outputs if cap == _NO_RELU else tf.clip_by_value(outputs, 0, cap)

    x, scale, offset, _mean, _variance, dy = op.inputs
    dx, dscale, doffset, ddy = second_gradients(batch_norm, [x, scale, offset], dy, upstream)
    return [dx, dscale, doffset, None, None, ddy]
