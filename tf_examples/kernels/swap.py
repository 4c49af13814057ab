"""Lists the layers that have a fast path, and puts those paths into a model."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tf_examples.files import default_cache_dir
from tf_examples.kernels import (
    attention,
    batch_norm,
    convolution,
    dense,
    elements,
    fields,
    first_token,
    focal,
    gates,
    graph_messages,
    onednn_layers,
    overrides,
    pixels,
    projections,
)
from tf_examples.kernels.native import Target
from tf_examples.kernels.overrides import FastPath
from tf_examples.models.detection.focal_loss import FocalLoss
from tf_examples.models.fields import FusedMLP, HashGrid
from tf_examples.models.layers.attention import Attention, Nonlinearity
from tf_examples.models.layers.convolution import GroupedConv2D
from tf_examples.models.layers.embeddings import TiedLogits
from tf_examples.models.layers.normalization import InstanceNorm
from tf_examples.models.physics.element_layers import DensePerType, ElementDense, HeadPerType
from tf_examples.models.physics.event_layers import KeyProjection, SoftmaxAttention
from tf_examples.models.physics.geometry import NeighbourSums
from tf_examples.models.physics.graph import GraphMessages
from tf_examples.private_apis import Indexing, all_layers

ChoosePath = Callable[[Any, Target], FastPath | None]

_INFERENCE_METHODS = ("predict", "predict_on_batch", "evaluate", "test_on_batch")

# For each class, a function that returns a built layer's fast path, or None where the layer's settings allow none.
# A subclass has no fast path unless it is listed too, since it may compute something else.
FAST_PATHS: dict[type[keras.Layer], ChoosePath] = {
    keras.layers.Conv1D: onednn_layers.rearranged_convolution,
    keras.layers.Conv2D: convolution.fast_convolution,
    keras.layers.Conv3D: convolution.fast_convolution,
    GroupedConv2D: convolution.fast_convolution,
    keras.layers.Conv1DTranspose: onednn_layers.rearranged_transposed_convolution,
    keras.layers.Conv2DTranspose: convolution.fast_transposed_convolution,
    keras.layers.Conv3DTranspose: convolution.fast_transposed_convolution,
    keras.layers.DepthwiseConv1D: onednn_layers.rearranged_depthwise,
    keras.layers.DepthwiseConv2D: convolution.fast_depthwise,
    keras.layers.SeparableConv1D: onednn_layers.rearranged_separable,
    keras.layers.SeparableConv2D: convolution.fast_separable,
    keras.layers.Dense: projections.fast_dense,
    TiedLogits: projections.fast_tied_logits,
    GraphMessages: graph_messages.fast_graph_messages,
    keras.layers.BatchNormalization: batch_norm.fast_batch_norm,
    keras.layers.Activation: batch_norm.fast_activation,
    keras.layers.ReLU: batch_norm.fast_activation,
    keras.layers.LeakyReLU: batch_norm.fast_activation,
    InstanceNorm: batch_norm.fast_instance_norm,
    keras.layers.GlobalAveragePooling2D: gates.fast_global_average,
    keras.layers.Multiply: gates.fast_multiply,
    keras.layers.Cropping2D: pixels.fast_cropping,
    keras.layers.Rescaling: pixels.fast_rescaling,
    keras.layers.LayerNormalization: dense.fast_layer_norm,
    keras.layers.Dropout: dense.fast_dropout,
    Nonlinearity: dense.fast_gelu,
    Attention: attention.fast_attention,
    FocalLoss: focal.fast_focal_loss,
    FusedMLP: fields.fast_mlp,
    HashGrid: fields.fast_grid,
    ElementDense: elements.fast_element_dense,
    KeyProjection: elements.fast_element_dense,
    SoftmaxAttention: elements.fast_event_attention,
    DensePerType: elements.fast_per_type,
    HeadPerType: elements.fast_per_type,
    NeighbourSums: elements.fast_neighbour_sums,
}


def swap_in_fast_paths(model: keras.Layer, target: Target) -> list[str]:
    """Give each built layer of a model its fast path, if it has one.

    Args:
        model: A model or a single layer. It is changed in place.
        target: Where it will run.

    Returns:
        The names of the fast paths that are now in use, sorted.
    """
    names = set()
    for layer in all_layers(model):
        if isinstance(layer, keras.Model):
            overrides.keep_exports_plain(layer)
            overrides.keep_in_process(layer, _INFERENCE_METHODS)
        if isinstance(layer, keras.Function):
            for operation in layer.operations:
                if type(operation) is Indexing:
                    _swap_in(operation, first_token.fast_indexing, target)
        if layer.built:
            _swap_in(layer, FAST_PATHS.get(type(layer)), target)
        path = overrides.fast_path_in_use(layer)
        if path:
            names.add(path.name)
    return sorted(names)


def _swap_in(layer: keras.Operation, choose_path: ChoosePath | None, target: Target) -> None:
    if choose_path is None or not overrides.can_take_fast_path(layer):
        return
    path = choose_path(layer, target)
    if path:
        standard_path = choose_path(layer, dataclasses.replace(target, has_native_ops=False))
        overrides.set_fast_path(layer, path, standard_path)


def accelerate(model: keras.Model) -> keras.Model:
    """Speed up a built model for Keras's own `fit`, `evaluate` and `predict`. `train` does this by itself.

    The weights and the results stay the same, up to rounding and to the masks that dropout draws. `model.save` and
    `model.export` write the plain model, which loads without this package's ops. A `tf.function` of your own holds
    those ops only under a `GradientTape`, so one without can be exported too. On the JAX and PyTorch back ends this
    function does nothing.

    Args:
        model: A model whose layers are built. It is changed in place.

    Returns:
        The same model.

    Example:
        >>> model = tf_examples.accelerate(tf_examples.models.ResNet50())
        >>> model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        >>> model.fit(images, labels)
    """
    if keras.backend.backend() != "tensorflow":
        return model
    on_cpu = all(device.device_type == "CPU" for device in tf.config.get_visible_devices())
    swap_in_fast_paths(model, Target(on_cpu, default_cache_dir()))
    return model
