"""Fast paths for `FusedMLP` and `HashGrid`. Derivatives beyond the first go through the layers' plain mathematics."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_examples.kernels import native
from tf_examples.kernels.derivatives import Function, gradients, second_gradients, wants_input_gradient
from tf_examples.kernels.native import FastPath, Target
from tf_examples.models.fields.grid import INTERPOLATIONS, HashGrid, Levels, grid_lookup
from tf_examples.models.fields.mlp import ACTIVATIONS, FusedMLP, mlp

_ACTIVATION_ATTRIBUTES = ("activation", "output_activation")
# Tiles repeat the forward pass, so they pay only for batches whose activations would fill the memory.
TILE_ROWS, MOST_UNTILED_ROWS = 1 << 14, 1 << 18


def fast_mlp(layer: FusedMLP, target: Target) -> FastPath | None:
    if not target.on_cpu or layer.variable_dtype != "float32":
        return FastPath("MLP in plain ops", layer.call)
    names = (layer.activation, layer.output_activation)
    if ops := native.load("fields", target):
        numbers = dict(zip(_ACTIVATION_ATTRIBUTES, map(list(ACTIVATIONS).index, names), strict=True))
        name, function = "native MLP", lambda x, bias, *kernels: ops.examples_mlp(x, bias, kernels, **numbers)
    else:
        name, function = "MLP in plain ops, tiled when large", tiled(_plain_mlp(*names))

    def call(inputs: tf.Tensor) -> tf.Tensor:
        weights = [tf.cast(weight, tf.float32) for weight in (layer.bias, *layer.kernels)]
        return _over_last_axis(layer, inputs, lambda rows: function(rows, *weights))

    return FastPath(name, call)


def fast_grid(layer: HashGrid, target: Target) -> FastPath | None:
    if not (ops := native.load("fields", target)):
        return FastPath("hash grid in plain ops", layer.call)
    attributes = {name: list(values) for name, values in zip(Levels._fields, layer.layout, strict=True)}
    lookup = functools.partial(ops.examples_grid, **attributes, interpolation=INTERPOLATIONS.index(layer.interpolation))

    def call(inputs: tf.Tensor) -> tf.Tensor:
        return _over_last_axis(layer, inputs, lambda rows: lookup(rows, tf.convert_to_tensor(layer.table)))

    return FastPath("native hash grid", call)


def _over_last_axis(layer: FusedMLP | HashGrid, inputs: tf.Tensor, function: Function) -> tf.Tensor:
    shape = layer.compute_output_shape(inputs.shape)
    outputs = function(tf.reshape(tf.cast(inputs, tf.float32), [-1, inputs.shape[-1]]))
    outputs = tf.reshape(outputs, tf.concat([tf.shape(inputs)[:-1], shape[-1:]], 0))
    outputs.set_shape(shape)
    return tf.cast(outputs, layer.compute_dtype)


def _plain_mlp(activation: str, output_activation: str) -> Function:
    return lambda x, bias, *kernels: mlp(x, bias, kernels, activation, output_activation)


def tiled(function: Function) -> Function:
    """`function` of rows and weights, a tile of rows at a time where the batch is known to be large."""

    def each_tile(
        work: Callable[..., list[tf.Tensor]], rows: list[tf.Tensor], sums: list[tf.Tensor]
    ) -> list[tf.Tensor]:
        """Joins the first result of `work` over tiles, and adds up the others."""
        count = tf.maximum(1, (tf.shape(rows[0])[0] + TILE_ROWS - 1) // TILE_ROWS)

        def step(number: tf.Tensor, joined: tf.TensorArray, sums: list[tf.Tensor]) -> tuple[Any, ...]:
            tile, *parts = work(*(tensor[number * TILE_ROWS : (number + 1) * TILE_ROWS] for tensor in rows))
            return number + 1, joined.write(number, tile), [a + b for a, b in zip(sums, parts, strict=True)]

        start = (0, tf.TensorArray(tf.float32, count, infer_shape=False), sums)
        _, joined, sums = tf.while_loop(lambda number, *_: number < count, step, start)
        return [tf.stop_gradient(tensor) for tensor in (joined.concat(), *sums)]

    @tf.custom_gradient
    def backward(dy: tf.Tensor, x: tf.Tensor, *weights: tf.Tensor) -> tuple[list[tf.Tensor], Callable[..., Any]]:
        def gradient(*upstream: tf.Tensor) -> list[tf.Tensor]:
            *of_inputs, of_dy = second_gradients(function, [x, *weights], dy, upstream)
            return [of_dy, *of_inputs]

        zeros = [tf.zeros_like(weight) for weight in weights]
        dx, *sums = each_tile(lambda tile, part: gradients(function, [tile, *weights], part), [x, dy], zeros)
        return [tf.reshape(dx, tf.shape(x)), *sums], gradient

    @tf.custom_gradient
    def forward(x: tf.Tensor, *weights: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
        (y,) = each_tile(lambda tile: [function(tile, *weights)], [x], [])
        return tf.ensure_shape(y, [x.shape[0], weights[-1].shape[1]]), lambda dy: backward(dy, x, *weights)

    return lambda x, *weights: (forward if (x.shape[0] or 0) > MOST_UNTILED_ROWS else function)(x, *weights)


@tf.RegisterGradient("ExamplesMlp")
def _mlp_gradient(op: Any, dy: tf.Tensor) -> list[tf.Tensor | None]:
    x, bias, *kernels = op.inputs
    attributes, wanted = {name: op.get_attr(name) for name in _ACTIVATION_ATTRIBUTES}, wants_input_gradient(op)
    ops = native.loaded("fields")
    dx, dbias, dkernels = ops.examples_mlp_grad(x, bias, kernels, dy, **attributes, input_gradient=wanted)
    return [dx if wanted else None, dbias, *dkernels]


@tf.RegisterGradient("ExamplesMlpGrad")
def _mlp_second_gradient(op: Any, of_dx: tf.Tensor, *others: tf.Tensor) -> list[tf.Tensor]:
    function = _plain_mlp(*(list(ACTIVATIONS)[op.get_attr(name)] for name in _ACTIVATION_ATTRIBUTES))
    upstream = [of_dx if op.get_attr("input_gradient") else None, *others]
    return second_gradients(function, op.inputs[:-1], op.inputs[-1], upstream)


def _plain_grid(op: Any) -> Function:
    levels = Levels(*map(op.get_attr, Levels._fields))
    return lambda x, table: grid_lookup(x, table, levels, INTERPOLATIONS[op.get_attr("interpolation")])


@tf.RegisterGradient("ExamplesGrid")
def _grid_gradient(op: Any, dy: tf.Tensor) -> list[tf.Tensor | None]:
    x, table = op.inputs
    attributes = {name: op.get_attr(name) for name in (*Levels._fields, "interpolation")}
    dx = gradients(lambda points: _plain_grid(op)(points, table), [x], dy)[0] if wants_input_gradient(op) else None
    return [dx, native.loaded("fields").examples_grid_scatter(x, table, dy, **attributes)]


@tf.RegisterGradient("ExamplesGridScatter")
def _grid_second_gradient(op: Any, upstream: tf.Tensor) -> list[tf.Tensor]:
    return second_gradients(_plain_grid(op), op.inputs[:2], op.inputs[2], [None, upstream])
