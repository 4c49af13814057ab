"""Derivatives of native ops beyond the first, which go through the same mathematics in plain ops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from tf_examples.kernels import native

Function = Callable[..., tf.Tensor]


def wants_input_gradient(op: Any, number: int = 0) -> bool:
    """Whether the tape needs the gradient of that input of the op."""
    return number not in (getattr(op, "skip_input_indices", None) or ())


def gradients(function: Function, inputs: Sequence[tf.Tensor], dy: tf.Tensor) -> list[tf.Tensor]:
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        outputs = function(*inputs)
    return [tf.convert_to_tensor(each) for each in tape.gradient(outputs, inputs, dy, "zero")]


def second_gradients(
    function: Function, inputs: Sequence[tf.Tensor], dy: tf.Tensor, upstream: Sequence[tf.Tensor | None]
) -> list[tf.Tensor]:
    """For `inputs` and `dy`, given the gradient of each of the first gradients that is used."""
    sources = [tf.identity(tensor) for tensor in (*inputs, dy)]
    with tf.GradientTape() as tape:
        tape.watch(sources)
        first = gradients(function, sources[:-1], sources[-1])
        total = tf.add_n([tf.reduce_sum(a * b) for a, b in zip(first, upstream, strict=True) if b is not None])
    return tape.gradient(total, sources, unconnected_gradients="zero")


def register_pair(library: str, name: str, attribute: str, plain: Function) -> None:
    """For an op whose gradient is `<name>Grad` of its inputs and dy. `plain` takes the attribute, then the inputs."""

    @tf.RegisterGradient(name)
    def first(op: Any, dy: tf.Tensor) -> Any:
        inputs = dict(zip((spec.name for spec in op_def_registry.get(name).input_arg), op.inputs, strict=True))
        return getattr(native.loaded(library), f"{name}Grad")(**inputs, dy=dy, **{attribute: op.get_attr(attribute)})

    @tf.RegisterGradient(f"{name}Grad")
    def second(op: Any, *upstream: tf.Tensor) -> list[tf.Tensor]:
        return second_gradients(
            functools.partial(plain, op.get_attr(attribute)), op.inputs[:-1], op.inputs[-1], upstream
        )
