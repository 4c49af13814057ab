"""The fast paths of particle flow give what the plain layers give, with their first and second derivatives."""

import numpy as np
import pytest
import tensorflow as tf
from applications import randomise
from hypothesis import given, settings
from hypothesis import strategies as st

from tf_examples.files import default_cache_dir
from tf_examples.kernels import native
from tf_examples.kernels.overrides import without_fast_paths
from tf_examples.kernels.swap import swap_in_fast_paths
from tf_examples.models.physics.element_layers import HeadPerType, dense
from tf_examples.models.physics.event_layers import AttentionBlock, SoftmaxAttention
from tf_examples.models.physics.geometry import Directions, NeighbourSums

pytestmark = pytest.mark.skipif(not native.compiler(), reason="no C++ compiler")
few = settings(max_examples=12, deadline=None, derandomize=True)


def normal(*shape, seed=0):
    return tf.constant(np.random.default_rng(seed).normal(size=shape), tf.float32)


def derivatives(layer, call, inputs, second):
    sources = [*inputs, *(weight.value for weight in layer.trainable_weights)]
    with tf.GradientTape() as outer:
        outer.watch(inputs)
        with tf.GradientTape() as inner:
            inner.watch(inputs)
            outputs = call(*inputs)
            total = tf.reduce_sum(outputs * normal(*outputs.shape, seed=9))
        firsts = [tf.convert_to_tensor(first) for first in inner.gradient(total, sources)]
        penalty = tf.add_n([tf.reduce_sum(first**2) for first in firsts])
    return [outputs, *firsts, *(outer.gradient(penalty, sources, unconnected_gradients="zero") if second else ())]


def assert_same(layer, call, inputs, name, second=False, tolerance=2e-5):
    call(*inputs)
    assert name in swap_in_fast_paths(randomise(layer), native.Target(True, default_cache_dir()))
    found = derivatives(layer, call, inputs, second)
    with without_fast_paths():
        expected = derivatives(layer, call, inputs, second)
    for fast, plain in zip(found, expected, strict=True):
        fast, plain = tf.convert_to_tensor(fast), tf.convert_to_tensor(plain)
        np.testing.assert_allclose(fast, plain, rtol=0, atol=tolerance * max(1, np.abs(plain).max()))


@few
@given(
    st.sampled_from([1, 47, 49, 900]), st.integers(1, 70), st.integers(1, 70), st.sampled_from([None, "elu", "gelu"])
)
def test_a_dense_layer_of_any_size(rows, depth, units, activation):
    layer = dense(units, "float32", "dense", activation)
    assert_same(layer, layer, [normal(2, rows, depth)], "native dense")


@few
@given(st.integers(2, 70), st.sampled_from([16, 32]), st.sampled_from([1, 30]), st.integers(0, 9))
def test_attention_with_padding_anywhere_and_an_empty_event(length, head_size, sharpness, seed):
    is_real = tf.constant(np.random.default_rng(seed).random((3, length)) < [[1], [0.6], [0]])
    layer = SoftmaxAttention(head_size, 0)
    inputs = [normal(3, length, 64, seed=number) for number in range(3)]
    assert_same(layer, lambda q, k, v: layer(q * sharpness, k, v, is_real), inputs, "native attention", tolerance=1e-4)


def test_the_second_derivatives_of_a_block():
    layer = AttentionBlock(16, 16, "elu", 0, 0)
    is_real = tf.sequence_mask([9, 4])
    assert_same(layer, lambda x: layer(x, is_real), [normal(2, 9, 16)], "native attention", second=True, tolerance=2e-4)


def test_heads_by_type_with_padding_and_types_that_are_absent_or_unknown():
    layer = HeadPerType((1, 4, 5), "elu", 0, 0)
    types = tf.constant([[4, 1, 0, 7, 1], [1, 1, 4, 0, 0]], tf.float32)[..., None]
    assert_same(layer, lambda x: layer(x, types), [normal(2, 5, 8)], "elements by type")


def test_neighbour_sums_over_several_bins():
    elements = np.abs(normal(2, 45, 17)) * 0.2
    elements[..., 0] = np.random.default_rng(0).integers(0, 3, (2, 45))
    directions = Directions("delphes")(elements)
    layer = NeighbourSums(bin_size=19, max_bins=4)
    # The plain layer finds distances from dot products, which round more.
    assert_same(
        layer, lambda x: layer([x, directions]), [tf.constant(elements)], "native neighbour sums", tolerance=3e-3
    )
