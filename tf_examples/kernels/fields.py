"""Fast paths for `FusedMLP` and `HashGrid`. Their ops are in `csrc/fields_mlp.h` and `csrc/fields_grid.h`.

Both layers exist for their speed, so a run's plan names the path even where it is the plain one.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_examples.kernels import native
from tf_examples.kernels.derivatives import Function, gradients, second_gradients
from tf_examples.kernels.native import Ops, Target
from tf_examples.kernels.overrides import FastPath, plain_call
from tf_examples.kernels.tiling import tiled
from tf_examples.models.fields.grid import INTERPOLATIONS, HashGrid, Levels, grid_lookup
from tf_examples.models.fields.mlp import ACTIVATIONS, FusedMLP, mlp
from tf_examples.private_apis import is_recording_gradients, needs_input_gradient

# The ops know an activation by its position in this list.
_ACTIVATION_NAMES = list(ACTIVATIONS)
# The MLP keeps activations up to this size for its backward pass, which computes any further ones again.
KEPT_BYTES = 1 << 30


def fast_mlp(layer: FusedMLP, target: Target) -> FastPath:
    """Return the native MLP. On a CPU without a compiler, return plain ops that work in tiles."""
    if not target.on_cpu or layer.variable_dtype != "float32":
        return FastPath("MLP in plain ops", plain_call(layer))
    ops = native.load("fields", target)
    if ops:
        return _mlp_path("native MLP", layer, functools.partial(_native_mlp, ops))
    return _mlp_path("MLP in plain ops, tiled when large", layer, lambda *names: tiled(_plain_mlp(*names)))


def _mlp_path(name: str, layer: FusedMLP, with_activations: Callable[[str, str], Function]) -> FastPath:
    def call(inputs: tf.Tensor) -> tf.Tensor:
        function = with_activations(layer.activation, layer.output_activation)
        bias = tf.cast(layer.bias, tf.float32)
        kernels = [tf.cast(kernel, tf.float32) for kernel in layer.kernels]
        rows = function(_as_rows(inputs), bias, *kernels)
        return _as_outputs(layer, inputs, rows)

    return FastPath(name, call)


def _native_mlp(ops: Ops, activation: str, output_activation: str) -> Function:
    def function(x: tf.Tensor, bias: tf.Tensor, *kernels: tf.Tensor) -> tf.Tensor:
        outputs, _ = ops.examples_mlp(
            x,
            bias,
            kernels,
            activation=_ACTIVATION_NAMES.index(activation),
            output_activation=_ACTIVATION_NAMES.index(output_activation),
            kept_bytes=KEPT_BYTES if is_recording_gradients() else 0,
        )
        return outputs

    return function


def _plain_mlp(activation: str, output_activation: str) -> Function:
    def function(x: tf.Tensor, bias: tf.Tensor, *kernels: tf.Tensor) -> tf.Tensor:
        return mlp(x, bias, kernels, activation, output_activation)

    return function


@tf.RegisterGradient("ExamplesMlp")
def _mlp_gradient(op: tf.Operation, dy: tf.Tensor, _: tf.Tensor | None) -> list[tf.Tensor | None]:
    x, bias, *kernels = op.inputs
    needs_dx = needs_input_gradient(op, 0)
    dx, dbias, dkernels = native.loaded("fields").examples_mlp_grad(
        x,
        bias,
        kernels,
        dy,
        op.outputs[1],
        activation=op.get_attr("activation"),
        output_activation=op.get_attr("output_activation"),
        input_gradient=needs_dx,
    )
    return [dx if needs_dx else None, dbias, *dkernels]


@tf.RegisterGradient("ExamplesMlpGrad")
def _mlp_second_gradient(op: tf.Operation, *upstream: tf.Tensor | None) -> list[tf.Tensor | None]:
    activation = _ACTIVATION_NAMES[op.get_attr("activation")]
    output_activation = _ACTIVATION_NAMES[op.get_attr("output_activation")]
    if not op.get_attr("input_gradient"):
        upstream = (None, *upstream[1:])
    # The activations are computed again from the inputs, so they need no gradient of their own.
    *inputs, dy, _ = op.inputs
    return [*second_gradients(_plain_mlp(activation, output_activation), inputs, dy, upstream), None]


def fast_grid(layer: HashGrid, target: Target) -> FastPath:
    """Return the native hash grid, or the layer's own ops where that cannot be had."""
    ops = native.load("fields", target)
    if not ops:
        return FastPath("hash grid in plain ops", plain_call(layer))
    attributes = _grid_attributes(layer.layout, layer.interpolation)

    def call(inputs: tf.Tensor) -> tf.Tensor:
        rows = ops.examples_grid(_as_rows(inputs), tf.convert_to_tensor(layer.table), **attributes)
        return _as_outputs(layer, inputs, rows)

    return FastPath("native hash grid", call)


def _grid_attributes(levels: Levels, interpolation: str) -> dict[str, Any]:
    return {
        "scales": list(levels.scales),
        "resolutions": list(levels.resolutions),
        "rows": list(levels.rows),
        "hashed": list(levels.hashed),
        "interpolation": INTERPOLATIONS.index(interpolation),
    }


def _grid_settings(op: tf.Operation) -> tuple[Levels, str]:
    """The reverse of `_grid_attributes`."""
    levels = Levels(
        scales=op.get_attr("scales"),
        resolutions=op.get_attr("resolutions"),
        rows=op.get_attr("rows"),
        hashed=op.get_attr("hashed"),
    )
    return levels, INTERPOLATIONS[op.get_attr("interpolation")]


@tf.RegisterGradient("ExamplesGrid")
def _grid_gradient(op: tf.Operation, dy: tf.Tensor) -> list[tf.Tensor | None]:
    x, table = op.inputs
    levels, interpolation = _grid_settings(op)
    dx = None
    # Few losses need the gradient of the points, so it has no native op.
    if needs_input_gradient(op, 0):
        lookup = functools.partial(grid_lookup, table=table, levels=levels, interpolation=interpolation)
        (dx,) = gradients(lookup, [x], dy)
    dtable = native.loaded("fields").examples_grid_scatter(x, table, dy, **_grid_attributes(levels, interpolation))
    return [dx, dtable]


@tf.RegisterGradient("ExamplesGridScatter")
def _grid_second_gradient(op: tf.Operation, upstream: tf.Tensor) -> list[tf.Tensor]:
    x, table, dy = op.inputs
    levels, interpolation = _grid_settings(op)
    lookup = functools.partial(grid_lookup, levels=levels, interpolation=interpolation)
    return second_gradients(lookup, [x, table], dy, [None, upstream])


def _as_rows(inputs: tf.Tensor) -> tf.Tensor:
    """The ops take a float32 matrix, and the layers take any leading axes."""
    return tf.reshape(tf.cast(inputs, tf.float32), [-1, inputs.shape[-1]])


def _as_outputs(layer: FusedMLP | HashGrid, inputs: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """Gives `rows` the leading axes of `inputs`, and the layer's type."""
    static_shape = layer.compute_output_shape(inputs.shape)
    outputs = tf.reshape(rows, tf.concat([tf.shape(inputs)[:-1], static_shape[-1:]], 0))
    outputs.set_shape(static_shape)
    return tf.cast(outputs, layer.compute_dtype)
