"""The native and tiled paths against Dense layers and NumPy. The `kernel_` tests run again on every vector path."""

import itertools
import math
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from fast_paths import ops_that_run
from support import run

import tf_examples
from tf_examples.files import default_cache_dir
from tf_examples.kernels import fields, native, tiling
from tf_examples.kernels.swap import swap_in_fast_paths
from tf_examples.models import FusedMLP, HashGrid, create_model
from tf_examples.models.fields.grid import Levels, corner_rows

needs_compiler = pytest.mark.skipif(not native.compiler(), reason="no C++ compiler")
TARGET = native.Target(True, default_cache_dir())
ORACLES = {
    "None": lambda x: x,
    "ReLU": tf.nn.relu,
    "LeakyReLU": lambda x: tf.maximum(x, 0.01 * x),
    "Sigmoid": tf.sigmoid,
    "SiLU": lambda x: x * tf.sigmoid(x),
    "Exponential": tf.exp,
    "Sine": tf.sin,
    "Tanh": tf.tanh,
    "Softplus": lambda x: tf.math.log1p(tf.exp(10 * x)) / 10,
    "Squareplus": lambda x: (10 * x + tf.sqrt(100 * x * x + 4)) / 20,
}


@pytest.fixture(params=[pytest.param("native", marks=needs_compiler), "tiled", "plain"])
def on_path(request, monkeypatch):
    monkeypatch.setenv(native.SWITCH_VARIABLE, "on" if request.param == "native" else "off")
    monkeypatch.setattr(tiling, "TILE_ROWS", 128)
    monkeypatch.setattr(tiling, "MOST_UNTILED_ROWS", -1)

    def swap(layer):
        if request.param != "plain":
            assert ("native" in swap_in_fast_paths(layer, TARGET)[0]) == (request.param == "native")
        return layer

    return swap


def with_gradients(function, x, weights, dy):
    x = tf.constant(x)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return [y, *map(tf.convert_to_tensor, tape.gradient(y, [x, *weights], tf.cast(dy, y.dtype)))]


def assert_close(found, expected, tolerance=1e-5):
    for one, other in zip(found, expected, strict=True):
        assert one.shape == other.shape
        assert np.linalg.norm(np.asarray(one) - other) <= tolerance * np.linalg.norm(other)


@pytest.mark.parametrize("seed", range(20))
def test_kernel_mlp_matches_dense_layers(seed, on_path, monkeypatch):
    # So that some tiles keep their activations, and others compute them again.
    monkeypatch.setattr(fields, "KEPT_BYTES", 100_000)
    random = np.random.default_rng(seed)
    names = list(ORACLES)
    hidden, last = (names[seed], names[(seed + 3) % 10]) if seed < 10 else ("ReLU", "None")
    batches = [0, 1, 96, *random.integers(2, 500, 17).tolist()]
    batch = batches[-seed]
    inputs, units = random.choice([1, 3, 16, 37, 64, 150], 2).tolist()
    depth = 1 if hidden == "Exponential" else int(random.integers(1, 6))
    layer = FusedMLP(units, 16 << seed % 4, depth, hidden, last)
    layer.build((None, inputs))
    layer.set_weights([random.normal(size=w.shape) / math.sqrt(2 * w.shape[0]) for w in layer.weights])
    peers = [
        keras.layers.Dense(k.shape[1], ORACLES[last if n == depth else hidden], use_bias=not n, dtype="float64")
        for n, k in enumerate(layer.kernels)
    ]
    dense = keras.Sequential([keras.Input([inputs], dtype="float64"), *peers])
    weights = [layer.kernels[0], layer.bias, *layer.kernels[1:]]
    dense.set_weights([weight.numpy() for weight in weights])
    x = random.normal(size=(batch, inputs)).astype(np.float32)
    dy = random.normal(size=(batch, units))
    expected = with_gradients(dense, x.astype(np.float64), dense.weights, dy)
    assert_close(with_gradients(on_path(layer), x, weights, dy), expected)


def numpy_grid(layer, x, dy):
    """Point by point, in Python's own integers. Returns the features and the table's gradient."""
    table = layer.table.numpy()
    axes = x.shape[1]
    start = 0
    parts = []
    gradient = np.zeros(table.shape)
    for level in range(layer.levels):
        scale = layer.base_resolution * layer.growth**level - 1
        side = math.ceil(scale) + 1
        caps = {"hash": 2**layer.log2_table_size, "dense": math.inf, "tiled": layer.base_resolution**axes}
        rows = min(math.ceil(side**axes / 8) * 8, caps[layer.grid_type])
        cell, f = np.divmod(np.float32(scale) * x + np.float32(0.5), 1)
        f = {"linear": f, "smoothstep": f * f * (3 - 2 * f), "nearest": 0 * f}[layer.interpolation]
        parts.append(np.zeros((len(x), layer.features)))
        for point, corner in itertools.product(range(len(x)), itertools.product((0, 1), repeat=axes)):
            v = [int(c) for c in cell[point] + corner]
            index = sum(c * side**axis for axis, c in enumerate(v))
            if layer.grid_type == "hash" and side**axes > rows:
                index = v[0] ^ v[1] * 2654435761 ^ [*v, 0][2] * 805459861
            row = start + index % 2**32 % rows
            weight = np.prod(np.where(corner, f[point], 1 - f[point]))
            parts[-1][point] += weight * table[row]
            gradient[row] += weight * dy[point].reshape(layer.levels, -1)[level]
        start += rows
    return np.concatenate(parts, 1), gradient


@pytest.mark.parametrize(
    ("axes", "options"),
    [
        (2, {"levels": 6, "log2_table_size": 10, "growth": 1.5}),
        (3, {"levels": 4, "log2_table_size": 13, "interpolation": "smoothstep"}),
        (3, {"levels": 2, "features": 3, "base_resolution": 5, "grid_type": "dense"}),
        (2, {"levels": 3, "features": 1, "base_resolution": 7, "grid_type": "tiled", "interpolation": "nearest"}),
    ],
)
def test_kernel_grid_matches_numpy(axes, options, on_path):
    random = np.random.default_rng(0)
    layer = HashGrid(**options)
    layer.build((None, axes))
    layer.table.assign(random.normal(size=layer.table.shape))
    x = np.concatenate([random.random((270, axes)), np.eye(axes), random.uniform(-3, 3, (9, axes))], dtype=np.float32)
    dy = random.normal(size=(len(x), layer.levels * layer.features))
    y, _, of_table = with_gradients(on_path(layer), x, [layer.table], dy)
    assert_close([y, of_table], numpy_grid(layer, x, dy))


def test_the_published_check_values():
    assert corner_rows(np.array([[[3, 5, 7]]], np.int32), Levels([0], [999], [2**19], [1])) == 329061
    for axes, layer, count in ((3, HashGrid(), 14_229_504), (2, HashGrid(log2_table_size=15, growth=1.5), 708_368)):
        layer.build((None, axes))
        assert layer.count_params() == count
    assert layer.layout.resolutions[:8] + layer.layout.resolutions[-1:] == [16, 24, 36, 54, 81, 122, 183, 274, 7007]


def test_kernel_wild_coordinates_stay_inside_the_table_and_nan_shows(on_path):
    layer = HashGrid(5, log2_table_size=12, base_resolution=7)
    layer.build((None, 3))
    x = np.array(list(itertools.product([np.nan, np.inf, -np.inf, -1e30, 3e9, -7.5, 0.5], repeat=3)), np.float32)
    y = with_gradients(on_path(layer), x, [layer.table], np.ones((len(x), 10)))[0].numpy()
    finite = np.isfinite(x).all(1)
    assert np.isnan(y[~finite]).all()
    assert np.abs(y[finite]).max() <= 1e-4


@needs_compiler
def test_kernel_wrong_shapes_raise_and_nan_shows():
    ops = native.load("fields", TARGET)
    ones = tf.ones
    relu = {"activation": 1, "output_activation": 0}
    grid = {"scales": [3.0], "resolutions": [4], "rows": [16], "hashed": [0], "interpolation": 1}
    good = (ones([5, 3]), ones([16]), [ones([3, 16]), ones([16, 2])])
    for wrong in (
        lambda: ops.examples_mlp(ones([5, 4]), *good[1:], **relu),
        lambda: ops.examples_mlp(good[0], ones([32]), good[2], **relu),
        lambda: ops.examples_mlp(*good[:2], [ones([3, 16]), ones([16])], **relu),
        lambda: ops.examples_mlp_grad(*good, ones([4, 2]), ones([0, 96 * 16]), **relu, input_gradient=True),
        lambda: ops.examples_mlp_grad(*good, ones([5, 2]), ones([1, 16]), **relu, input_gradient=True),
        lambda: ops.examples_grid(ones([5, 2]), ones([15, 2]), **grid),
        lambda: ops.examples_grid(ones([5, 4]), ones([16, 2]), **grid),
        lambda: ops.examples_grid_scatter(ones([5, 2]), ones([16, 2]), ones([5, 1]), **grid),
    ):
        with pytest.raises(tf.errors.InvalidArgumentError, match="mismatched"):
            wrong()
    assert np.isnan(ops.examples_mlp(good[0] * np.nan, *good[1:], **relu).y).all()


def small_field(**network):
    keras.utils.set_random_seed(0)
    encoding = {"otype": "HashGrid", "n_levels": 2, "base_resolution": 3, "interpolation": "Smoothstep"}
    model = create_model(
        "fused_mlp", units=1, encoding=encoding, network={"n_neurons": 16, "n_hidden_layers": 2, **network}
    )
    model.weights[0].assign(model.weights[0] * 5000)
    return model


def test_a_physics_informed_loss_trains_through_second_derivatives(on_path):
    def laplacian_loss(model):
        x = tf.constant(np.random.default_rng(0).random((150, 2), np.float32))
        with tf.GradientTape() as of_weights:
            with tf.GradientTape() as outer:
                outer.watch(x)
                with tf.GradientTape() as inner:
                    inner.watch(x)
                    u = model(x)
                slope = inner.gradient(u, x)[:, 0]
            curvature = outer.gradient(slope, x)[:, 0]
            loss = tf.reduce_mean(tf.square(curvature + u[:, 0]))
        return [curvature, *map(tf.convert_to_tensor, of_weights.gradient(loss, model.trainable_variables))]

    assert_close(
        laplacian_loss(on_path(small_field(activation="Tanh"))), laplacian_loss(small_field(activation="Tanh")), 1e-4
    )


LOAD = """
import keras, numpy as np, tensorflow as tf, tf_examples.models
x, exported = np.load("x.npy"), tf.saved_model.load("exported")
np.save("y.npy", [keras.saving.load_model("model.keras")(x), exported.serve(x)])
"""


@needs_compiler
@pytest.mark.slow
def test_plain_fit_reaches_the_kernel_and_saved_models_load_without_it():
    x = np.random.default_rng(0).random((200, 2), np.float32)
    fast = tf_examples.accelerate(small_field())
    plain = small_field()
    compiled = tf_examples.accelerate(small_field())
    assert {"ExamplesMlp", "ExamplesGrid"} <= {op.type for op in ops_that_run(lambda points: fast(points), x)}
    for model in (fast, plain, compiled):
        model.compile(keras.optimizers.SGD(0.1), "mse", jit_compile=model is compiled)
        model.fit(x, x[:, :1], epochs=2, shuffle=False, verbose=0)
    assert_close(fast.get_weights(), plain.get_weights(), 1e-4)
    np.save("x.npy", x)
    fast.save("model.keras")
    fast.export("exported", verbose=False)
    job = run([sys.executable, "-c", LOAD])
    assert job.wait() == 0, job.stderr
    assert_close(np.load("y.npy"), [plain(x)] * 2, 1e-4)


GROWTH = """
import resource, keras, tensorflow as tf, tf_examples
from tf_examples.models import FusedMLP
model = tf_examples.accelerate(keras.Sequential([keras.Input([1]), FusedMLP(1, 64, 8)]))
for batch in (2**10, 2**20):
    with tf.GradientTape() as tape:
        y = model(tf.ones([batch, 1]))
    tape.gradient(y, model.weights)
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10)
"""


@pytest.mark.exhaustive
@needs_compiler
@pytest.mark.slow
def test_memory_does_not_grow_with_the_batch():
    """Stored activations would take 2,048 MB."""
    small, large = map(int, run([sys.executable, "-c", GROWTH]).stdout.split())
    assert large - small < 64
