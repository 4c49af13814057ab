"""Compares a layer's fast path with Keras's own code."""

import contextlib

import keras
import numpy as np
import pytest
import tensorflow as tf

from tf_examples.files import default_cache_dir
from tf_examples.kernels import native
from tf_examples.kernels.overrides import staying_in_process
from tf_examples.kernels.swap import swap_in_fast_paths

needs_compiler = pytest.mark.skipif(not native.compiler(), reason="no C++ compiler")


def this_processor():
    return native.Target(True, default_cache_dir())


def outputs_and_gradients(layer, x, second_order=False):
    x = tf.convert_to_tensor(x)
    sources = [x, *(variable.value for variable in layer.trainable_variables)]
    # Under a second tape no layer takes over another's op, so there is one only where it is needed.
    outer = tf.GradientTape()
    with keras.StatelessScope() as scope, outer if second_order else contextlib.nullcontext():
        if second_order:
            outer.watch(x)
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.cast(layer(x, training=True), tf.float32)
            loss = tf.reduce_sum(tf.sin(y + tf.random.stateless_normal(y.shape, [1, 2])))
        gradients = tape.gradient(loss, sources)
        penalty = tf.reduce_sum(gradients[0] ** 2)
    states = [scope.get_current_value(variable) for variable in layer.non_trainable_variables]
    moved = [state for state in states if state is not None]
    return [
        y,
        *gradients,
        *moved,
        *(outer.gradient(penalty, sources, unconnected_gradients="zero") if second_order else ()),
    ]


def assert_same_with_fast_path(layer, x, name, tolerance, second_order=False):
    if not layer.built:
        layer.build(x.shape)
    random = np.random.default_rng(0)
    for variable in layer.trainable_variables:
        variable.assign_add(0.02 * random.normal(size=variable.shape))
    expected = outputs_and_gradients(layer, x, second_order)
    assert name in swap_in_fast_paths(layer, this_processor())
    for fast, plain in zip(
        tf.function(outputs_and_gradients, autograph=False)(layer, x, second_order), expected, strict=True
    ):
        np.testing.assert_allclose(fast, plain, rtol=0, atol=tolerance * np.abs(plain).max())


def ops_that_run(function, *arguments):
    """The ops that a function's results depend on, once it is traced as the engine would trace it."""
    with staying_in_process():
        graph = tf.function(function, autograph=False).get_concrete_function(*arguments).graph
    found = set()
    waiting = [tensor.op for tensor in graph.outputs]
    while waiting:
        op = waiting.pop()
        if op not in found:
            found.add(op)
            waiting += [tensor.op for tensor in op.inputs]
    return list(found)
