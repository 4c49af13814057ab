"""Runs a part of a model again in the backward pass, in place of keeping its activations (Chen et al., 2016).

`tf.recompute_grad` would draw other dropout masks the second time, since Keras's seeds are variables that move on. Here
both passes are given the same value of every variable.
"""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_examples.private_apis import is_watched, without_autocast

# The name scope of each second pass.
SECOND_PASS = "recomputed"


def recomputed(
    function: Callable[..., tf.Tensor], inputs: Sequence[Any], layers: Sequence[keras.Layer], training: bool | None
) -> tf.Tensor:
    """Return `function(*inputs)`, with a gradient that needs only `inputs`.

    Args:
        function: Calls the layers. It may be traced twice.
        inputs: Its arguments: tensors, None, or nests of those. The first is an activation, of a floating type.
        layers: The layers whose variables it uses.
        training: Whether they are in training mode.
    """
    variables = [variable for layer in layers for variable in layer.variables]
    with without_autocast():
        values = [tf.convert_to_tensor(variable.value) for variable in variables]
    given = [*tf.nest.flatten(inputs), *values]
    input_count = len(given) - len(values)
    # Masks and frozen weights are spared their gradients.
    watched = [place for place, tensor in enumerate(given) if tensor is not None and is_watched(tensor)]
    if not watched:
        return function(*inputs)
    # Layers choose their fast paths by the context, which must be the same again.
    context = contextvars.copy_context()

    def run(tensors: list[Any], after: tf.Tensor) -> tuple[tf.Tensor, keras.StatelessScope]:
        # A dropout mask needs only its seed, so TensorFlow would draw those of all layers at once.
        states = [value if value.dtype.is_floating else _after(after, value) for value in tensors[input_count:]]
        arguments = tf.nest.pack_sequence_as(inputs, tensors[:input_count])
        with keras.StatelessScope(list(zip(variables, states, strict=True)), collect_losses=True) as scope:
            return _InMode(lambda: function(*arguments))(training=training), scope

    @tf.custom_gradient
    def first_pass(*_watched_tensors: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
        output, scope = run(given, after=given[0])
        for variable, old in zip(variables, values, strict=True):
            new = scope.get_current_value(variable)
            if new is not old:
                variable.assign(new)
        for loss in scope.losses:
            layers[0].add_loss(loss)  # its gradient goes through this pass, in the usual way
        return output, lambda dy: context.run(second_pass, dy)

    def second_pass(dy: tf.Tensor) -> list[tf.Tensor | None]:
        dy = tf.convert_to_tensor(dy)
        with tf.name_scope(SECOND_PASS):
            # Without this, the optimisers of TensorFlow and XLA would find the two passes equal, and merge them.
            arguments = [None if tensor is None else _after(dy, tensor) for tensor in given[:input_count]]
            tensors = [*arguments, *values]
            sources = [tensors[place] for place in watched]
            with tf.GradientTape() as tape:
                tape.watch(sources)
                output, _ = run(tensors, after=dy)
        gradients = tape.gradient(output, sources, output_gradients=dy)
        # The weights' gradients hold on to the activations, so the earlier layers wait for them.
        gradients = [None if gradient is None else tf.convert_to_tensor(gradient) for gradient in gradients]
        with tf.control_dependencies([gradient for gradient in gradients if gradient is not None]):
            return [None if gradient is None else tf.identity(gradient) for gradient in gradients]

    return first_pass(*(given[place] for place in watched))


def _after(earlier: tf.Tensor, tensor: tf.Tensor) -> tf.Tensor:
    """Return `tensor`, but not before `earlier` is known. XLA ignores control dependencies, so this is arithmetic.

    It adds a 0 that no compiler can foresee. It is 1 only in a step that is not finite anyway.
    """
    first_value = tf.reshape(tf.stop_gradient(earlier), [-1])[0]
    return tensor + tf.cast(tf.math.is_nan(first_value), tensor.dtype)


class _InMode(keras.Layer):
    """Calls a function as a layer, so that Keras passes `training` on to the layers inside it in both passes."""

    def __init__(self, function: Callable[[], tf.Tensor]) -> None:
        super().__init__(name="part", dtype="float32", autocast=False)
        self._function = function
        self.built = True

    def call(self, inputs: None = None, training: bool | None = None) -> tf.Tensor:
        return self._function()
