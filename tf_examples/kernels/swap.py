"""Puts the fast paths into a model."""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
from tensorflow.python.ops.control_flow_util import GraphOrParentsInXlaContext
from tensorflow.python.saved_model.save_context import in_save_context

from tf_examples.files import default_cache_dir
from tf_examples.kernels.attention import fast_attention
from tf_examples.kernels.batch_norm import fast_instance_norm, fused_activation, fused_batch_norm
from tf_examples.kernels.convolution import fast_convolution, fast_depthwise, fast_transposed_convolution
from tf_examples.kernels.dense import fast_dropout, fast_gelu, fast_layer_norm
from tf_examples.kernels.fields import fast_grid, fast_mlp
from tf_examples.kernels.native import FastPath, Target
from tf_examples.kernels.onednn_layers import (
    rearranged_convolution,
    rearranged_depthwise,
    rearranged_separable,
    rearranged_transposed_convolution,
)
from tf_examples.kernels.pixels import fast_cropping, fast_rescaling
from tf_examples.models.fields import FusedMLP, HashGrid
from tf_examples.models.layers.attention import Attention, Nonlinearity
from tf_examples.models.layers.convolution import GroupedConv2D
from tf_examples.models.layers.normalization import InstanceNorm

# Exact layer class -> a function that returns a faster `call` for a built layer, or None.
FAST_PATHS: dict[type[keras.Layer], Callable[[Any, Target], FastPath | None]] = {
    keras.layers.BatchNormalization: fused_batch_norm,
    keras.layers.Conv1D: rearranged_convolution,
    keras.layers.Conv2D: fast_convolution,
    keras.layers.Conv3D: fast_convolution,
    keras.layers.Conv1DTranspose: rearranged_transposed_convolution,
    keras.layers.Conv2DTranspose: fast_transposed_convolution,
    keras.layers.Conv3DTranspose: fast_transposed_convolution,
    keras.layers.Cropping2D: fast_cropping,
    keras.layers.Rescaling: fast_rescaling,
    keras.layers.DepthwiseConv1D: rearranged_depthwise,
    keras.layers.DepthwiseConv2D: fast_depthwise,
    keras.layers.SeparableConv1D: rearranged_separable,
    keras.layers.SeparableConv2D: rearranged_separable,
    keras.layers.Activation: fused_activation,
    keras.layers.LayerNormalization: fast_layer_norm,
    keras.layers.Dropout: fast_dropout,
    Attention: fast_attention,
    Nonlinearity: fast_gelu,
    GroupedConv2D: fast_convolution,
    InstanceNorm: fast_instance_norm,
    FusedMLP: fast_mlp,
    HashGrid: fast_grid,
}

_exporting = contextvars.ContextVar("exporting", default=False)


def all_layers(model: keras.Layer) -> list[keras.Layer]:
    return list(model._flatten_layers())


def swap_in_fast_paths(model: keras.Layer, target: Target) -> list[str]:
    """Returns the names of the paths now in use."""
    used = set()
    for layer in all_layers(model):
        choose = FAST_PATHS.get(type(layer))
        if choose and layer.built and "call" not in vars(layer) and (path := choose(layer, target)):
            layer.call = _unless_portable(path.call, layer.call)
            used.add(path.name)
    return sorted(used)


def _unless_portable(fast: Callable[..., Any], plain: Callable[..., Any]) -> Callable[..., Any]:
    """XLA cannot compile our ops, and an exported graph must load without them."""

    @tf.autograph.experimental.do_not_convert
    @functools.wraps(plain)
    def call(*arguments: Any, **keywords: Any) -> Any:
        portable = _exporting.get() or in_save_context() or GraphOrParentsInXlaContext(tf.compat.v1.get_default_graph())
        return (plain if portable else fast)(*arguments, **keywords)

    return call


def accelerate(model: keras.Model) -> keras.Model:
    """Speed up a built model in place, for plain `fit`. On other Keras back ends it does nothing."""
    if keras.backend.backend() == "tensorflow":
        on_cpu = all(device.device_type == "CPU" for device in tf.config.get_visible_devices())
        swap_in_fast_paths(model, Target(on_cpu, default_cache_dir()))
        if isinstance(model, keras.Model):
            model.export = functools.partial(_export_plainly, model)
    return model


def _export_plainly(model: keras.Model, *arguments: Any, **keywords: Any) -> Any:
    token = _exporting.set(True)
    try:
        return type(model).export(model, *arguments, **keywords)
    finally:
        _exporting.reset(token)
