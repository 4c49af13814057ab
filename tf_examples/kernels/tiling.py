"""Runs a function over a very large batch a tile of rows at a time, so that it stores no activations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tf_examples.kernels.derivatives import Function, gradients, second_gradients

TILE_ROWS = 2**14
# The backward pass repeats each tile's forward pass, so tiles pay only where the activations would fill the memory.
MOST_UNTILED_ROWS = 2**18


def tiled(function: Function) -> Function:
    """Wrap a function so that it works in tiles wherever the batch is known to be large.

    Args:
        function: Takes rows, [batch, inputs], and then weights, of which the last is [any, outputs]. It treats each row
            alone, and returns [batch, outputs]. Everything is float32.

    Returns:
        A function with the same arguments, values, and first and second derivatives.
    """

    @tf.custom_gradient
    def forward(x: tf.Tensor, *weights: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
        def tile_outputs(x_tile: tf.Tensor) -> list[tf.Tensor]:
            return [function(x_tile, *weights)]

        def gradient(dy: tf.Tensor) -> list[tf.Tensor]:
            return backward(dy, x, *weights)

        y, _ = _over_tiles(tile_outputs, [x], totals=[])
        return tf.ensure_shape(y, [x.shape[0], weights[-1].shape[1]]), gradient

    @tf.custom_gradient
    def backward(dy: tf.Tensor, x: tf.Tensor, *weights: tf.Tensor) -> tuple[list[tf.Tensor], Callable[..., Any]]:
        def tile_gradients(x_tile: tf.Tensor, dy_tile: tf.Tensor) -> list[tf.Tensor]:
            return gradients(function, [x_tile, *weights], dy_tile)

        def gradient(*upstream: tf.Tensor) -> list[tf.Tensor]:
            *dinputs, ddy = second_gradients(function, [x, *weights], dy, upstream)
            return [ddy, *dinputs]

        dx, dweights = _over_tiles(tile_gradients, [x, dy], totals=[tf.zeros_like(weight) for weight in weights])
        return [tf.reshape(dx, tf.shape(x)), *dweights], gradient

    def tiled_when_large(x: tf.Tensor, *weights: tf.Tensor) -> tf.Tensor:
        known_rows = x.shape[0] or 0
        if known_rows > MOST_UNTILED_ROWS:
            return forward(x, *weights)
        return function(x, *weights)

    return tiled_when_large


def _over_tiles(
    work: Callable[..., list[tf.Tensor]], tensors: Sequence[tf.Tensor], totals: list[tf.Tensor]
) -> tuple[tf.Tensor, list[tf.Tensor]]:
    """Calls `work` on each tile of `tensors`. Its first results are concatenated, and the others added to `totals`."""
    rows = tf.shape(tensors[0])[0]
    tile_count = tf.maximum(1, (rows + TILE_ROWS - 1) // TILE_ROWS)

    def has_tiles_left(number: tf.Tensor, *_: Any) -> tf.Tensor:
        return number < tile_count

    def do_tile(number: tf.Tensor, results: tf.TensorArray, totals: list[tf.Tensor]) -> tuple[Any, ...]:
        tiles = [tensor[number * TILE_ROWS : (number + 1) * TILE_ROWS] for tensor in tensors]
        result, *terms = work(*tiles)
        new_totals = [total + term for total, term in zip(totals, terms, strict=True)]
        return number + 1, results.write(number, result), new_totals

    results = tf.TensorArray(tf.float32, tile_count, infer_shape=False)
    _, results, totals = tf.while_loop(has_tiles_left, do_tile, (0, results, totals))
    # The callers define their own gradients. Differentiating the loop would store every tile's activations after all.
    return tf.stop_gradient(results.concat()), [tf.stop_gradient(total) for total in totals]
