"""The fast paths against Keras's own layers."""

import functools
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from fast_paths import (
    assert_same_with_fast_path,
    needs_compiler,
    ops_that_run,
    outputs_and_gradients,
    this_processor,
)
from support import run

import tf_examples
from tf_examples.distributed.topology import has_bfloat16_instructions
from tf_examples.kernels import native
from tf_examples.kernels.overrides import fast_path_in_use
from tf_examples.kernels.products import Product, Windows
from tf_examples.kernels.stages import Stage
from tf_examples.kernels.swap import swap_in_fast_paths
from tf_examples.models import ResNet8
from tf_examples.models.layers.attention import MASKED_SCORE, Attention, Nonlinearity
from tf_examples.models.layers.convolution import GroupedConv2D
from tf_examples.models.layers.decoder import TokenTable
from tf_examples.models.layers.normalization import InstanceNorm
from tf_examples.models.physics.graph import GraphMessages


@needs_compiler
@pytest.mark.parametrize("seed", range(8))
def test_winograd_matches_direct_convolution_on_ragged_tiles(seed):
    random = np.random.default_rng(seed)
    inputs, outputs = 16 * random.integers(2, 7, 2)
    x = random.normal(size=(random.integers(1, 4), *random.integers(8, 15, 2), inputs)).astype("float32")
    padding = "valid" if seed % 4 == 3 else "same"
    layer = keras.layers.Conv2D(int(outputs), 3, padding=padding, use_bias=seed % 2 == 0, activation="tanh")
    assert_same_with_fast_path(layer, x, "native convolution", 1e-4, second_order=seed == 0)


@needs_compiler
@pytest.mark.parametrize("padding", ["same", "valid"])
@pytest.mark.parametrize(
    ("kind", "taps", "strides"),
    [("Conv2D", (3, 2), 2), ("Conv3D", 3, (1, 2, 1)), ("Conv2DTranspose", 3, 2), ("Conv3DTranspose", (1, 2, 3), 2)],
)
def test_native_convolutions_match_keras(kind, taps, strides, padding):
    x = np.random.default_rng(0).normal(size=(2, *[5, 6, 7][: int(kind[4])], 33)).astype("float32")
    layer = getattr(keras.layers, kind)(35, taps, strides, padding)
    assert_same_with_fast_path(layer, x, "native convolution", 1e-4, second_order=padding == "same")


@needs_compiler
@pytest.mark.parametrize(("taps", "channels"), [(2, 5), (3, 3), (3, 32)])
def test_a_convolution_takes_over_its_bias_and_relu(taps, channels):
    x = np.random.default_rng(0).normal(size=(5, 20, 22, channels)).astype("float32")
    layer = keras.layers.Conv2D(35, taps, 2, activation="relu")
    assert_same_with_fast_path(layer, x, "native convolution", 1e-4, second_order=True)
    assert not {"Relu", "BiasAdd"} & {op.type for op in ops_that_run(outputs_and_gradients, layer, x)}


@needs_compiler
@pytest.mark.parametrize(
    ("build", "shape", "name"),
    [
        (lambda: keras.layers.Conv2DTranspose(35, 2, 2, activation="relu"), (3, 6, 7, 5), "native convolution"),
        (lambda: GroupedConv2D(64, 3, groups=16, padding="same"), (3, 7, 8, 64), "native convolution"),
        (lambda: GroupedConv2D(36, 3, 2, groups=3), (2, 7, 8, 39), "native convolution"),
        (lambda: keras.layers.SeparableConv2D(7, 3, activation="tanh"), (2, 7, 8, 9), "native depthwise convolution"),
        (lambda: keras.layers.Conv2D(9, 1, activation="swish"), (2, 3, 3, 5), "native convolution"),
        (lambda: keras.layers.Dense(80, "relu"), (3, 5, 70), "native dense"),
        (lambda: keras.layers.Dense(70, "tanh", use_bias=False), (600, 75), "native dense"),
    ],
    ids=["transposed", "grouped", "grouped with a stride", "separable", "swish", "dense on few rows", "dense on many"],
)
def test_other_products_match_keras(build, shape, name):
    x = np.random.default_rng(0).normal(size=shape).astype("float32")
    assert_same_with_fast_path(build(), x, name, 1e-4, second_order=name == "native dense")


@needs_compiler
def test_a_dense_layer_still_takes_sparse_inputs():
    layer = keras.layers.Dense(64)
    x = tf.one_hot([3, 1, 60], 64)
    expected = layer(x)
    assert swap_in_fast_paths(layer, this_processor()) == ["native dense"]
    np.testing.assert_allclose(layer(tf.sparse.from_dense(x)), expected, atol=1e-6)


class Scoring(keras.Layer):
    def __init__(self):
        super().__init__()
        self.tokens = TokenTable(101, 48)

    def call(self, x):
        return self.tokens(x, scoring=True)


@needs_compiler
@pytest.mark.parametrize("length", [1, 40])
def test_tied_logits_match_their_plain_form(length):
    x = np.random.default_rng(0).normal(size=(2, length, 48)).astype("float32")
    assert_same_with_fast_path(Scoring(), x, "native dense", 1e-5, second_order=length == 1)


class Messaging(keras.Layer):
    def __init__(self, normalize_degrees):
        super().__init__()
        self.graph = GraphMessages(67, bin_size=9, normalize_degrees=normalize_degrees)

    def build(self, shape):
        self.graph.build([shape, (*shape[:2], 1), (*shape[:2], 3)])

    def call(self, x):
        return self.graph([x, tf.cast(x[..., :1] > -1, x.dtype), x[..., :3]])


@needs_compiler
@pytest.mark.parametrize("normalize_degrees", [False, True])
def test_graph_messages_match_their_plain_form(normalize_degrees):
    x = np.random.default_rng(0).normal(size=(2, 16, 20)).astype("float32")
    assert_same_with_fast_path(
        Messaging(normalize_degrees), x, "native graph convolution", 1e-4, second_order=normalize_degrees
    )


class Attending(keras.Layer):
    """To the first `keys` positions, with a learnt bias of this shape."""

    def __init__(self, heads, size, keys, bias_shape, dropout=0.0, is_hidden=False):
        super().__init__()
        self.mask = MASKED_SCORE * np.float32(is_hidden)
        self.keys = keys
        self.attention = Attention(heads, size, 8, dropout, use_bias=False)
        self.bias = bias_shape and self.add_weight(bias_shape, "random_normal")

    def build(self, shape):
        self.attention.build(shape)

    def call(self, x, training=None):
        bias = None if self.bias is None else self.bias.value + self.mask
        return self.attention(x, *self.attention.keys_and_values(x[:, : self.keys]), bias, training=training)


@needs_compiler
@pytest.mark.parametrize(
    ("size", "keys", "bias_shape"),
    [(16, 101, None), (32, 7, (2, 1, 1, 7)), (80, 48, (1, 3, 101, 48)), (16, 2, (101, 2))],
)
def test_native_attention_matches_the_plain_one(size, keys, bias_shape):
    x = np.random.default_rng(0).normal(size=(2, 101, 8)).astype("float32")
    assert_same_with_fast_path(Attending(3, size, keys, bias_shape), x, "native attention", 1e-4, second_order=keys < 9)


@needs_compiler
@pytest.mark.parametrize("kind", ["causal", "packed", "one query sees nothing"])
def test_native_attention_skips_hidden_keys_and_changes_nothing(kind):
    places = np.arange(130)
    texts = np.searchsorted([27, 101], places)
    is_hidden = {
        "causal": places > places[:, None],
        "packed": texts != texts[:, None],
        "one query sees nothing": (places > 20) | (places[:, None] == 60),
    }[kind]
    layer = Attending(2, 16, 130, (1, 2, 130, 130), 0.3, is_hidden)
    tf_examples.accelerate(layer.attention.dropout)
    x = np.random.default_rng(0).normal(size=(2, 130, 8)).astype("float32")
    assert_same_with_fast_path(layer, x, "native attention", 1e-4)


@needs_compiler
def test_native_attention_drops_what_native_dropout_would():
    layer = Attending(2, 16, 21, (1, 2, 1, 21), 0.3)
    x = np.random.default_rng(0).normal(size=(2, 60, 8))
    tf_examples.accelerate(layer.attention.dropout)
    assert fast_path_in_use(layer.attention.dropout)
    assert_same_with_fast_path(layer, x.astype("float32"), "native attention", 1e-4, second_order=True)


@pytest.mark.parametrize(
    ("layer", "name"),
    [
        (keras.layers.Cropping2D(((1, 0), (2, 3))), "cropping by a slice"),
        (keras.layers.Rescaling([1, 2, 3], [0.5, 0, -1]), "rescaling by rows"),
    ],
    ids=["cropping", "rescaling"],
)
def test_pixel_layers_give_the_same_values(layer, name):
    assert_same_with_fast_path(layer, np.random.default_rng(0).normal(size=(2, 5, 8, 3)).astype("float32"), name, 1e-6)


@needs_compiler
@pytest.mark.parametrize("shape", [(2, 5), (3, 7, 1), (5, 9, 11, 3), (4, 16, 16, 40), (1, 3, 3, 700)])
def test_native_batch_norm_matches_keras(shape):
    x = np.random.default_rng(0).normal(1, 2, shape).astype("float32")
    assert_same_with_fast_path(keras.layers.BatchNormalization(momentum=0.5), x, "native batch norm", 2e-4, len(x) > 2)


@needs_compiler
def test_native_batch_norm_keeps_the_variance_under_a_large_mean():
    x = np.random.default_rng(0).normal(1000, 0.1, (2000, 4)).astype("float32")
    ops = native.load("convnet", this_processor())
    variance = ops.examples_moments(x).variance
    np.testing.assert_allclose(variance, x.astype("float64").var(axis=0), rtol=1e-4)


@needs_compiler
@pytest.mark.parametrize(
    ("build", "name"),
    [
        (keras.layers.BatchNormalization, "native batch norm"),
        (keras.layers.LayerNormalization, "native layer norm"),
        (functools.partial(Nonlinearity, "gelu"), "native GELU"),
        (functools.partial(keras.layers.Dense, 70), "native dense"),
    ],
)
def test_bfloat16_is_as_near_to_float32_as_its_rounding_allows(build, name):
    x = tf.cast(np.random.default_rng(0).normal(1, 2, (3, 50, 70)), tf.bfloat16)
    exact = build(dtype="float32")
    exact.build(x.shape)
    rounded = build(dtype="mixed_bfloat16")
    rounded.build(x.shape)
    rounded.set_weights(exact.get_weights())
    assert swap_in_fast_paths(rounded, this_processor()) == [name] or has_bfloat16_instructions()
    expected = outputs_and_gradients(exact, tf.cast(x, tf.float32))
    for found, wanted in zip(outputs_and_gradients(rounded, x), expected, strict=True):
        np.testing.assert_allclose(tf.cast(found, tf.float32), wanted, atol=0.04 * np.abs(wanted).max())


@needs_compiler
def test_native_ops_round_to_bfloat16_as_tensorflow_does():
    ops = native.load("dense", this_processor())
    x = tf.cast([*np.random.default_rng(0).normal(size=5000), np.nan, np.inf, -np.inf], tf.bfloat16)
    expected = tf.cast(ops.examples_gelu(tf.cast(x, tf.float32), approximate=True), tf.bfloat16)
    np.testing.assert_array_equal(*(tf.cast(y, tf.float32) for y in (ops.examples_gelu(x, approximate=True), expected)))


@needs_compiler
@pytest.mark.parametrize("seed", range(10))
def test_depthwise_matches_keras(seed):
    random = np.random.default_rng(seed)
    height = 70 if seed == 9 else random.integers(1, 10)
    x = random.normal(size=(2, height, random.integers(1, 10), random.integers(1, 140))).astype("float32")
    layer = keras.layers.DepthwiseConv2D([3, 5, 1][seed % 3], 1 + seed % 2, "same", use_bias=seed < 5)
    assert_same_with_fast_path(layer, x, "native depthwise convolution", 1e-5, second_order=seed == 0)


@needs_compiler
@pytest.mark.parametrize(
    ("build", "name"),
    [
        (keras.layers.LayerNormalization, "native layer norm"),
        (InstanceNorm, "native instance norm"),
        (lambda: Nonlinearity("gelu"), "native GELU"),
        (lambda: Nonlinearity("gelu_new"), "native GELU"),
    ],
)
def test_normalisations_and_gelu_match_their_plain_forms(build, name):
    x = np.random.default_rng(0).normal(1, 2, (3, 50, 21)).astype("float32")
    assert_same_with_fast_path(build(), x, name, 1e-4, second_order=True)


@needs_compiler
@pytest.mark.parametrize("width", [32, 64])
def test_layer_norm_of_short_rows_matches_its_plain_form(width):
    x = np.random.default_rng(0).normal(1, 2, (3, 50, width)).astype("float32")
    assert_same_with_fast_path(keras.layers.LayerNormalization(), x, "native layer norm", 1e-4)


@needs_compiler
def test_native_dropout_has_its_rate_new_masks_and_a_matching_gradient():
    layer = tf_examples.accelerate(keras.layers.Dropout(0.25, seed=1))
    x = tf.ones([300, 1000])
    with tf.GradientTape() as tape:
        tape.watch(x)
        first = layer(x, training=True)
    second = layer(x, training=True).numpy()
    assert "call" in vars(layer)
    assert np.array_equal(tape.gradient(first, x), first)
    assert np.array_equal(layer(x), x)
    assert np.unique(second) == pytest.approx([0, 4 / 3])
    assert np.mean(second == 0) == pytest.approx(0.25, abs=0.003)
    rows = [np.ravel(first), second.ravel(), np.roll(second, 1).ravel(), np.roll(second, 2048).ravel()]
    assert np.abs(np.corrcoef(rows) - np.eye(4)).max() < 0.01


@needs_compiler
def test_wrong_shapes_raise():
    ops = native.load("convnet", this_processor())
    dense = native.load("dense", this_processor())
    heads = tf.ones([1, 3, 2, 16])
    for call in (
        lambda: dense.examples_attention(heads, heads, heads, tf.ones([1, 1, 1, 2]), [0, 0], scale=1, rate=0),
        lambda: Product(tf.ones([2, 3]), tf.ones([3, 4]), after=Stage([tf.ones(3)])).run(),
        lambda: Product(tf.ones([2, 3]), tf.ones([3, 4]), after=Stage(shortcuts=[tf.ones([2, 3])])).run(),
        lambda: Product(tf.ones([2, 3]), tf.ones([3, 4]), before=Stage([tf.ones(4)] * 4)).run(),
        lambda: Product(tf.ones([1, 4, 4, 2]), tf.ones([3, 3, 1, 3]), Windows((1, 1), groups=3)).run(),
        lambda: Stage([tf.ones(4), *[tf.ones(3)] * 3]).apply(tf.ones([2, 3])),
        lambda: Stage([tf.ones(3)] * 4, shortcuts=[tf.ones([3, 3])]).apply(tf.ones([2, 3])),
        lambda: dense.examples_blend([tf.ones(2)], [tf.ones(3)], [1.0, 1.0], toward=False),
        lambda: ops.examples_convolve(tf.ones([1, 4, 4, 2]), tf.ones([3, 3, 3, 1]), strides=[1, 1], same=True),
        lambda: ops.examples_convolve(tf.ones([1, 2, 2, 3]), tf.ones([3, 3, 3, 1]), strides=[1, 1], same=False),
        lambda: ops.examples_convolve_input(tf.ones([3, 2]), tf.ones([4, 2]), [5, 3], strides=[], same=True),
        lambda: ops.examples_convolve_kernel(tf.ones([4, 3]), tf.ones([4, 2]), [3, 3], strides=[], same=True),
    ):
        with pytest.raises(tf.errors.InvalidArgumentError):
            call()


def test_tensorflows_fused_batch_norm_serves_when_kernels_are_off(monkeypatch):
    monkeypatch.setenv("TF_EXAMPLES_KERNELS", "off")
    x = np.random.default_rng(0).normal(1, 2, (3, 4, 5, 6)).astype("float32")
    assert_same_with_fast_path(keras.layers.BatchNormalization(momentum=0.5), x, "fused batch norm", 1e-4)


def test_strided_pointwise_convolution_samples_the_same_pixels(monkeypatch):
    monkeypatch.setenv("TF_EXAMPLES_KERNELS", "off")
    x = tf.random.stateless_normal((2, 7, 8, 4), [0, 0])
    layer = keras.layers.Conv2D(8, 1, strides=2, padding="same")
    expected = layer(x)
    assert swap_in_fast_paths(layer, this_processor()) == ["strided 1x1 convolution"]
    with tf.GradientTape():
        np.testing.assert_allclose(layer(x), expected, atol=1e-6)


def test_half_precision_convolution_stays_close_to_keras():
    x = np.random.default_rng(0).normal(size=(2, 6, 6, 3)).astype("float32")
    layer = keras.layers.Conv2D(4, 3, dtype="mixed_float16")
    assert_same_with_fast_path(layer, x, "16-bit convolution through float32", 2e-2)


def test_a_failing_compiler_is_reported(monkeypatch, tmp_path):
    monkeypatch.setattr(native, "compiler", lambda: ["false"])
    with pytest.raises(native.Unavailable, match="false failed"):
        native.build("convnet", tmp_path)
    assert not list(tmp_path.rglob("*.so"))


@pytest.mark.slow
def test_accelerate_serves_plain_fit_and_leaves_no_trace():
    x = np.random.default_rng(0).uniform(0, 255, (8, 16, 16, 3))
    y = np.arange(8)
    losses = []
    for prepare in (lambda model: model, tf_examples.accelerate):
        keras.utils.set_random_seed(0)
        model = prepare(ResNet8(input_shape=(16, 16, 3)))
        model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        losses.append(model.fit(x, y, epochs=2, shuffle=False, verbose=0).history["loss"])
    assert losses[1] == pytest.approx(losses[0], abs=1e-4)
    assert fast_path_in_use(model.get_layer("stem_bn"))
    model.save("model.keras")
    model.export("exported", verbose=False)
    check = "import keras, tensorflow as tf; keras.saving.load_model('model.keras'); "
    job = run([sys.executable, "-c", check + "m = tf.saved_model.load('exported'); m.serve(tf.ones([1, 16, 16, 3]))"])
    assert job.wait() == 0, job.stderr
