"""The op of a product with its stages, against the definitions in float64."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from fast_paths import needs_compiler, this_processor

from tf_examples.kernels import native
from tf_examples.kernels.products import Product, Windows
from tf_examples.kernels.stages import LINEAR, RELU, Activation, Kind, Stage

pytestmark = needs_compiler

ACTIVATIONS = {
    LINEAR: lambda x: x,
    RELU: tf.nn.relu,
    Activation(Kind.RELU, 1.5): lambda x: tf.clip_by_value(x, 0, 1.5),
    Activation(Kind.LEAKY_RELU, 0.25): lambda x: tf.maximum(x, 0.25 * x),
    Activation(Kind.SWISH): lambda x: x / (1 + tf.exp(-x)),
}


def convolve_by_taps(x, kernel, windows):
    sizes = np.array(x.shape[1:3])
    taps = np.array(kernel.shape[:2])
    strides = np.array(windows.strides)
    counts = -(-(sizes if windows.same else sizes - taps + 1) // strides)
    pads = np.maximum(0, (counts - 1) * strides + taps - sizes)
    padded = tf.pad(x, [(0, 0), *zip(pads // 2, pads - pads // 2, strict=True), (0, 0)])
    group_of_channel = np.arange(x.shape[-1]) // kernel.shape[2]
    group_of_filter = np.arange(kernel.shape[3]) // (kernel.shape[3] // windows.groups)
    whole_kernel = tf.tile(kernel, [1, 1, windows.groups, 1]) * np.float64(group_of_channel[:, None] == group_of_filter)
    y = 0
    for tap in itertools.product(*map(range, taps)):
        met = (slice(None), *map(slice, tap, tap + (counts - 1) * strides + 1, strides))
        y += tf.tensordot(padded[met], whole_kernel[tap], 1)
    return y


def stage_by_definition(x, stage):
    if len(stage.vectors) == 4:
        scale, offset, mean, variance = stage.vectors
        x = (x - mean) / tf.sqrt(variance + stage.epsilon) * scale + offset
    elif stage.vectors:
        x += stage.vectors[0]
    return ACTIVATIONS[stage.activation](x + sum(stage.shortcuts))


def by_definition(product):
    x = stage_by_definition(product.x, product.before)
    y = stage_by_definition(convolve_by_taps(x, product.kernel, product.windows), product.after)
    mean = tf.reduce_mean(y, [0, 1, 2])
    return y, mean, tf.reduce_mean((y - mean) ** 2, [0, 1, 2])


def results_and_gradients(product, compute, dtype):
    product = tf.nest.map_structure(lambda x: tf.constant(x, dtype) if isinstance(x, np.ndarray) else x, product)
    sources = [tensor for tensor in tf.nest.flatten(product) if tf.is_tensor(tensor)]
    random = np.random.default_rng(1)
    with tf.GradientTape() as tape:
        tape.watch(sources)
        results = compute(product)[: 3 if product.has_moments else 1]
        # The moments' gradients are spread over all rows, so they are made large enough to show.
        sizes = [1, *[np.prod(results[0].shape[:-1])] * 2]
        loss = sum(
            tf.reduce_sum(y * (size * random.normal(size=y.shape))) for y, size in zip(results, sizes, strict=False)
        )
    return [*results, *tape.gradient(loss, sources)]


def random_product(random, kind):
    """Each kind has its own way through the op."""
    taps, strides = random.integers(1, 4, (2, 2))
    size = random.integers(3, 9, 2)
    channels, filters = random.integers(1, 50, 2)
    groups = 1
    if kind == "pointwise":
        taps, strides, size = (1, 1), (1, 1), random.integers(17, 30, 2)
    elif kind == "stem":
        channels, size = random.integers(1, 5), random.integers(52, 60, 2)
    elif kind == "depthwise":
        taps, size = random.integers(1, 6, 2), random.integers(5, 22, 2)
        groups = filters = channels = channels + 1
    elif kind == "grouped":
        groups = random.choice([2, 3, 8])
        channels, filters = groups * random.integers(1, 20, 2)
    elif kind == "winograd":
        taps, strides, size = (3, 3), (1, 1), random.integers(10, 14, 2)
        channels, filters = 16 * random.integers(2, 6, 2)

    def stage(count, width, activations):
        vectors = [
            random.uniform(0.5, 2, width) if number == 3 else random.normal(size=width) for number in range(count)
        ]
        return Stage(vectors, 0.01, [], activations[random.integers(len(activations))])

    x = random.normal(size=(2, *size, channels))
    kernel = random.normal(size=(*taps, channels // groups, filters)) / np.sqrt(np.prod(taps) * channels / groups)
    windows = Windows([int(stride) for stride in strides], bool(random.integers(2)), int(groups))
    before = stage(4, channels, list(ACTIVATIONS)) if kind != "stem" and random.integers(3) else Stage()
    if random.integers(3):
        return Product(
            x, kernel, windows, before, stage(random.integers(2), filters, [LINEAR, RELU]), bool(random.integers(3))
        )
    shortcut = random.normal(size=convolve_by_taps(x, kernel, windows).shape)
    return Product(x, kernel, windows, before, stage(4, filters, list(ACTIVATIONS))._replace(shortcuts=[shortcut]))


@pytest.mark.parametrize("kind", ["general", "pointwise", "stem", "depthwise", "grouped", "winograd"])
def test_kernel_with_random_stages(kind):
    native.load("convnet", this_processor())
    random = np.random.default_rng(0)
    for _ in range(12):
        product = random_product(random, kind)
        expected = results_and_gradients(product, by_definition, tf.float64)
        found = results_and_gradients(product, Product.run, tf.float32)
        for number, (ours, wanted) in enumerate(zip(found, expected, strict=True)):
            description = f"result {number} of {tf.nest.map_structure(lambda x: getattr(x, 'shape', x), product)}"
            np.testing.assert_allclose(
                ours, wanted, rtol=0, atol=1e-4 * max(1, np.abs(wanted).max()), err_msg=description
            )


def test_kernel_of_a_stem_that_needs_no_gradient_at_its_input():
    native.load("convnet", this_processor())
    random = np.random.default_rng(0)
    x = random.normal(size=(2, 40, 41, 3))
    kernel = random.normal(size=(7, 7, 3, 35))
    gradients = []
    for dtype, compute in ((tf.float32, Product.run), (tf.float64, by_definition)):
        weights = tf.constant(kernel, dtype)
        with tf.GradientTape() as tape:
            tape.watch(weights)
            y, mean, variance = compute(Product(tf.constant(x, dtype), weights, Windows((2, 2)), has_moments=True))
            loss = tf.reduce_mean(y[:, 3] ** 2) + tf.reduce_sum(mean * variance)
        gradients.append(tape.gradient(loss, weights))
    np.testing.assert_allclose(*gradients, atol=1e-5 * np.abs(gradients[1]).max())


def test_second_derivatives_go_through_every_stage():
    native.load("convnet", this_processor())
    random = np.random.default_rng(0)
    arrays = [random.normal(size=shape) for shape in ((2, 4, 5, 6), (3, 3, 3, 4), (4,))]
    arrays += [random.uniform(0.5, 2, 6) for _ in range(4)]

    def second_derivatives(compute, dtype):
        x, kernel, bias, *vectors = sources = [tf.constant(array, dtype) for array in arrays]
        before = Stage(vectors, 0.01, activation=Activation(Kind.SWISH))
        product = Product(x, kernel, Windows((1, 1), groups=2), before, Stage([bias], activation=RELU), True)
        with tf.GradientTape() as outer:
            outer.watch(sources)
            with tf.GradientTape() as inner:
                inner.watch(sources)
                loss = sum(tf.reduce_mean(tf.sin(result)) for result in compute(product))
            penalty = sum(tf.reduce_sum(gradient**2) for gradient in inner.gradient(loss, sources))
        return outer.gradient(penalty, sources)

    found = second_derivatives(Product.run, tf.float32)
    for ours, wanted in zip(found, second_derivatives(by_definition, tf.float64), strict=True):
        np.testing.assert_allclose(ours, wanted, atol=1e-4 * np.abs(wanted).max())
