"""The native convolution and its two gradients against NumPy, over shapes that reach every branch."""

import itertools

import numpy as np
import pytest

from tf_examples.files import default_cache_dir
from tf_examples.kernels import native

pytestmark = pytest.mark.skipif(not native.compiler(), reason="no C++ compiler")


def by_definition(x, kernel, strides, same, random):
    """y, a random dy, and the gradients of x and the kernel, in float64 and a tap at a time."""
    sizes = np.array(x.shape[1:-1], int)
    taps = np.array(kernel.shape[:-2], int)
    strides = np.array(strides, int)
    counts = -(-(sizes if same else sizes - taps + 1) // strides)
    pads = np.maximum(0, (counts - 1) * strides + taps - sizes)
    padded = np.pad(x, [(0, 0), *zip(pads // 2, pads - pads // 2, strict=True), (0, 0)])
    dy = random.normal(size=(len(x), *counts, kernel.shape[-1]))
    y = np.zeros_like(dy)
    dx = np.zeros_like(padded)
    dkernel = np.zeros_like(kernel)
    for tap in itertools.product(*map(range, taps)):
        met = (slice(None), *map(slice, tap, tap + (counts - 1) * strides + 1, strides))
        y += padded[met] @ kernel[tap]
        dx[met] += dy @ kernel[tap].T
        dkernel[tap] = padded[met].reshape(-1, x.shape[-1]).T @ dy.reshape(-1, dy.shape[-1])
    return y, dy, dx[(slice(None), *map(slice, pads // 2, pads // 2 + sizes))], dkernel


def check(x_shape, kernel_shape, strides, same):
    ops = native.load("convnet", native.Target(True, default_cache_dir()))
    random = np.random.default_rng(0)
    x = random.normal(size=x_shape)
    kernel = random.normal(size=kernel_shape)
    y, dy, dx, dkernel = by_definition(x, kernel, strides, same, random)
    x, kernel, dy = (each.astype("float32") for each in (x, kernel, dy))
    how = {"strides": strides, "same": same}
    for found, expected in (
        (ops.examples_convolve(x, kernel, **how), y),
        (ops.examples_convolve_input(kernel, dy, x.shape, **how), dx),
        (ops.examples_convolve_kernel(x, dy, kernel.shape, **how), dkernel),
    ):
        tolerance = 5e-5 * np.abs(expected).max(initial=0)
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance, err_msg=str((x_shape, kernel_shape, how)))


def test_kernel_on_random_shapes():
    random = np.random.default_rng(0)
    for _ in range(150):
        axes = random.integers(4)
        same = bool(random.integers(2))
        taps = random.integers(1, 5, axes)
        channels, filters = random.integers(1, 70, 2)
        sizes = random.integers(1 if same else taps, 9, axes)
        strides = random.integers(1, 4, axes).tolist()
        check((random.integers(1, 5), *sizes, channels), (*taps, channels, filters), strides, same)


@pytest.mark.parametrize(
    "case",
    [
        ((2100, 401), (401, 270), [], True),  # several blocks each way, and a deep gradient
        ((2, 40, 41, 50), (3, 3, 50, 20), [1, 1], True),  # windows cut between slices of the depth
        ((3, 90, 95, 32), (3, 3, 32, 48), [1, 1], False),  # Winograd in several chunks
        ((1, 7, 7, 400), (3, 3, 400, 272), [1, 1], True),  # Winograd in several blocks
        ((4, 60, 57, 144), (3, 3, 144, 160), [1, 1], True),  # Winograd's kernel transformed again for each chunk
        ((2500, 40), (40, 272), [], True),  # a gradient from short rows
        ((2, 32, 32, 3), (16, 16, 3, 24), [16, 16], False),  # patches
        ((20, 700), (700, 320), [], True),  # few rows, in several stretches
        ((0, 8, 8, 32), (3, 3, 32, 32), [1, 1], True),
    ],
)
def test_kernel_on_large_and_empty_shapes(case):
    check(*case)
