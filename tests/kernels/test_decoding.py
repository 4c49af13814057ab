"""The native product of a few rows against NumPy, and its place in a predictor."""

import numpy as np
import pytest
import tensorflow as tf

from tf_examples.files import default_cache_dir
from tf_examples.kernels import native
from tf_examples.kernels.swap import swap_in_decoding_paths
from tf_examples.models import GPT2

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not native.compiler(), reason="no C++ compiler")]


def test_product_on_random_shapes():
    ops = native.load("dense", native.Target(True, default_cache_dir()))
    random = np.random.default_rng(0)
    for _ in range(100):
        transposed = bool(random.integers(2))
        matrix = random.normal(size=(random.integers(1, 600), 16 * random.integers(1, 30))).astype(np.float32)
        right = matrix.T if transposed else matrix
        x = random.normal(size=(random.integers(0, 20), len(right))).astype(np.float32)
        found = ops.examples_few_rows_product(x, matrix, transposed=transposed)
        np.testing.assert_allclose(found, x.astype(np.float64) @ right, atol=3e-4)
    with pytest.raises(tf.errors.InvalidArgumentError, match="mismatched"):
        ops.examples_few_rows_product(np.ones((1, 3), "float32"), np.ones((4, 16), "float32"), transposed=False)


def test_one_token_takes_the_fast_path_and_keeps_its_gradients():
    model = GPT2(vocab_size=7, width=16, depth=1, heads=2, max_positions=4)
    inputs = {"token_ids": tf.constant([[3], [5]]), "mask": tf.constant([[1], [1]])}

    def gradients():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(inputs) ** 2)
        return [tf.convert_to_tensor(gradient) for gradient in tape.gradient(loss, model.trainable_variables)]

    expected = gradients()
    swap_in_decoding_paths(model, native.Target(True, default_cache_dir()))
    traced = tf.function(gradients, autograph=False).get_concrete_function()
    # The block's six projections, and the output layer.
    assert sum(op.type == "ExamplesFewRowsProduct" for op in traced.graph.get_operations()) == 7
    for found, wanted in zip(traced(), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5, rtol=1e-4)
