"""Second derivatives of native ops, which go through the same mathematics in plain TensorFlow ops.

Throughout this package, `dy` is the gradient of the loss with respect to an op's output, and `dx` that with respect to
its input `x`. A gradient op has gradients too. Those that arrive at its outputs are called `upstream`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import tensorflow as tf

Function = Callable[..., tf.Tensor]


def gradients(function: Function, inputs: Sequence[tf.Tensor], dy: tf.Tensor) -> list[tf.Tensor]:
    """Return the dense gradient of each of `inputs`, given the gradient `dy` of `function(*inputs)`."""
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        outputs = function(*inputs)
    found = tape.gradient(outputs, inputs, output_gradients=dy, unconnected_gradients="zero")
    return [tf.convert_to_tensor(gradient) for gradient in found]


def second_gradients(
    function: Function, inputs: Sequence[tf.Tensor], dy: tf.Tensor, upstream: Sequence[tf.Tensor | None]
) -> list[tf.Tensor]:
    """Differentiate `gradients(function, inputs, dy)`.

    Args:
        function: What the native op computes, in plain ops.
        inputs: Its arguments.
        dy: The gradient of its output.
        upstream: For each input, the gradient of its first gradient, or None where that is not used.

    Returns:
        The gradient of each of `inputs`, and then that of `dy`.
    """

    def first_gradients(*tensors: tf.Tensor) -> list[tf.Tensor]:
        return gradients(function, tensors[:-1], tensors[-1])

    return gradients_of_several(first_gradients, [*inputs, dy], upstream)


def gradients_of_several(
    function: Callable[..., list[tf.Tensor]], inputs: Sequence[tf.Tensor], upstream: Sequence[tf.Tensor | None]
) -> list[tf.Tensor]:
    """Return the gradient of each of `inputs`, given that of each result of `function(*inputs)`, or None if unused."""
    # With copies, the tape tells the arguments apart even where one was computed from another.
    inputs = [tf.identity(tensor) for tensor in inputs]
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        terms = []
        for result, weight in zip(function(*inputs), upstream, strict=True):
            if weight is not None:
                terms.append(tf.reduce_sum(tf.cast(result * weight, tf.float32)))
        total = tf.add_n(terms)
    return tape.gradient(total, inputs, unconnected_gradients="zero")
