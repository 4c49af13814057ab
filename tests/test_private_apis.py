"""Each private name of Keras and TensorFlow still does what we need, and no other module uses one."""

import ast
import inspect
import os
import platform
import re
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
from support import ROOT
from tensorflow.python.eager import context

from tf_examples import private_apis
from tf_examples.models import private_keras

# The third names private modules too, and has to run before TensorFlow is imported.
HOMES = {
    Path("tf_examples/private_apis.py"),
    Path("models/private_keras.py"),
    Path("tf_examples/distributed/devices/deferred_imports.py"),
}
PRIVATE_PACKAGE = re.compile(r"(keras\.src|tensorflow\.python|tensorflow\.core)\b")
# The standard library documents these, despite their underscore.
DOCUMENTED = {"_asdict", "_exit", "_field_defaults", "_fields", "_make", "_replace"}
# data/tfds.py sets this switch of TensorFlow Datasets itself, since importing private_apis would start TensorFlow.
# The data tests cover it.
EXEMPT = {"_is_gcs_disabled"}


def two_layers():
    return keras.Sequential([keras.Input([2]), keras.layers.Dense(3), keras.layers.Dense(1)])


def test_all_layers():
    inner = two_layers()
    outer = keras.Sequential([inner])
    assert {outer, inner, *inner.layers} <= set(private_apis.all_layers(outer))


def test_set_global_seed_generator():
    def draw():
        private_apis.set_global_seed_generator(keras.random.SeedGenerator(5))
        return keras.random.normal([4])

    try:
        np.testing.assert_array_equal(draw(), draw())
    finally:
        private_apis.set_global_seed_generator(None)


def after_one_step(optimizer):
    """Returns two variables, whose gradients were 1 and 2."""
    variables = [keras.Variable(0.0), keras.Variable(0.0)]
    optimizer.apply([tf.constant(1.0), tf.constant(2.0)], variables)
    return variables


def test_read_random_state():
    keras.utils.set_random_seed(7)
    state = private_apis.read_random_state()
    assert (state.tensorflow_seed, state.deterministic) == (7, False)


def test_restore_random_state():
    def draws(interrupt):
        keras.utils.set_random_seed(7)
        first = [float(tf.random.uniform([])), float(keras.random.uniform([]))]
        if interrupt:
            state = private_apis.read_random_state()
            keras.utils.set_random_seed(8)
            private_apis.restore_random_state(state)
        return [*first, float(tf.random.uniform([])), float(keras.random.uniform([]))]

    assert draws(interrupt=True) == draws(interrupt=False)


def test_variable_index():
    optimizer = keras.optimizers.Adam()
    assert [private_apis.variable_index(optimizer, variable) for variable in after_one_step(optimizer)] == [0, 1]


def test_first_moments():
    optimizer = keras.optimizers.Adam(beta_1=0.5)
    after_one_step(optimizer)
    assert [float(moment.value) for moment in private_apis.first_moments(optimizer)] == [0.5, 1]


def test_has_own_schedule():
    assert private_apis.has_own_schedule(keras.optimizers.SGD(keras.optimizers.schedules.CosineDecay(0.1, 10)))
    assert not private_apis.has_own_schedule(keras.optimizers.SGD(0.1))


def test_bind_to_current_strategy():
    optimizer = keras.optimizers.SGD(0.5)
    with tf.distribute.MirroredStrategy(["/CPU:0", "/CPU:1"]).scope():
        variable = keras.Variable(1.0)
        private_apis.bind_to_current_strategy(optimizer)
        optimizer.build([variable])
    optimizer.apply([tf.constant(1.0)], [variable])
    assert [float(copy) for copy in variable.value.values] == [0.5, 0.5]


def test_metric_is_minimized():
    assert private_apis.metric_is_minimized(keras.metrics.MeanSquaredError()) is True
    assert private_apis.metric_is_minimized(keras.metrics.AUC()) is False
    assert private_apis.metric_is_minimized(keras.metrics.Mean()) is None


def test_optimized_variables():
    optimizer = keras.optimizers.SGD()
    variables = after_one_step(optimizer)
    assert list(map(id, private_apis.optimized_variables(optimizer))) == list(map(id, variables))


def test_optimizer_state_in_h5():
    model = two_layers()
    model.compile(keras.optimizers.SGD(0.5, momentum=0.9), "mse")
    model.optimizer.build(model.trainable_variables)
    model.save("model.h5")
    with h5py.File("model.h5", "r") as file:
        state = private_apis.optimizer_state_in_h5(file)
    for value, variable in zip(state, model.optimizer.variables, strict=True):
        np.testing.assert_array_equal(value, variable)


def test_count_schedule_in_batches():
    optimizer = keras.optimizers.SGD(keras.optimizers.schedules.PolynomialDecay(10.0, 10, end_learning_rate=0.0))
    private_apis.count_schedule_in_batches(optimizer, 3)
    first, _ = after_one_step(optimizer)
    assert (float(first.value), float(optimizer.learning_rate)) == pytest.approx((-8, 5))


def test_set_automatic_xla(monkeypatch):
    def chooses_xla():
        model = two_layers()
        model.compile("sgd", "mse")
        return model.jit_compile

    monkeypatch.setattr(tf.config, "list_physical_devices", lambda: [tf.config.PhysicalDevice("/GPU:0", "GPU")])
    private_apis.set_automatic_xla(allowed=False)
    try:
        assert not chooses_xla()
    finally:
        private_apis.set_automatic_xla(allowed=True)
    assert chooses_xla()


def test_set_synchronised_moments():
    def normalised(synchronized):
        layer = keras.layers.BatchNormalization(epsilon=0, synchronized=synchronized)
        return layer(tf.constant([[1.0], [3.0]]), training=True).numpy().ravel()

    private_apis.set_synchronised_moments(lambda inputs, axis, mask: (tf.zeros([1]), tf.ones([1])))
    try:
        assert normalised(synchronized=True) == pytest.approx([1, 3])
        assert normalised(synchronized=False) == pytest.approx([-1, 1])
    finally:
        private_apis.set_synchronised_moments(None)
    assert normalised(synchronized=True) == pytest.approx([-1, 1])


def test_add_keras_2_convolution_class():
    private_apis.add_keras_2_convolution_class()
    from keras.src.layers.convolutional.base_conv import BaseConv, Conv

    assert inspect.isclass(Conv)
    assert Conv is not BaseConv


def test_is_recording_gradients():
    assert not private_apis.is_recording_gradients()
    with tf.GradientTape():
        assert private_apis.is_recording_gradients()


def test_is_watched():
    watched, other = tf.constant(1.0), tf.constant(2.0)
    with tf.GradientTape() as tape:
        tape.watch(watched)
        assert private_apis.is_watched(watched) and not private_apis.is_watched(other)
    assert not private_apis.is_watched(watched)


def test_without_autocast():
    class Probe(keras.layers.Dense):
        def call(self, inputs):
            with private_apis.without_autocast():
                own = self.kernel.value
            self.dtypes = (self.kernel.value.dtype, own.dtype)
            return inputs

    layer = Probe(1, dtype="mixed_bfloat16")
    layer(tf.ones([1, 1]))
    assert layer.dtypes == (tf.bfloat16, tf.float32)


def test_is_watched_by_several_tapes():
    value = tf.constant(1.0)
    with tf.GradientTape() as outer:
        outer.watch(value)
        assert not private_apis.is_watched_by_several_tapes(value)
        with tf.GradientTape() as inner:
            inner.watch(value)
            assert private_apis.is_watched_by_several_tapes(value)


def test_needs_input_gradient():
    needed = []

    # TensorFlow has no gradient of its own for this op.
    @tf.RegisterGradient("TruncateMod")
    def gradient(op, dy):
        needed.extend(private_apis.needs_input_gradient(op, position) for position in (0, 1))
        return dy, dy

    watched = tf.constant(2.0)
    with tf.GradientTape() as tape:
        tape.watch(watched)
        remainder = tf.truncatemod(tf.constant(3.0), watched)
    tape.gradient(remainder, watched)
    assert needed == [False, True]


def test_is_tracing_for_xla():
    for compiled in (False, True):
        assert tf.function(private_apis.is_tracing_for_xla, jit_compile=compiled, autograph=False)() == compiled


def test_is_saving_model():
    module = tf.Module()
    module.was_saving = tf.function(private_apis.is_saving_model, input_signature=[], autograph=False)
    tf.saved_model.save(module, "saved")
    assert tf.saved_model.load("saved").was_saving()
    assert not private_apis.is_saving_model()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the engine chooses oneDNN on x86 only")
def test_compile_arguments():
    model = two_layers()
    model.compile("sgd", "mse", loss_weights=0.5, weighted_metrics=["mae"])
    arguments = private_apis.compile_arguments(model)
    assert [arguments[key] for key in ("loss", "loss_weights", "metrics", "weighted_metrics")] == [
        "mse",
        0.5,
        None,
        ["mae"],
    ]


def test_keras_mask():
    tokens = tf.constant([[2, 0]])
    assert private_apis.keras_mask(tokens) is None
    embedded = keras.layers.Embedding(3, 1, mask_zero=True)(tokens)
    assert private_apis.keras_mask(embedded).numpy().tolist() == [[True, False]]


def test_was_batched():
    examples = tf.data.Dataset.from_tensor_slices(np.zeros((8, 2)))
    batches = examples.batch(4, drop_remainder=True)
    assert private_apis.was_batched(batches.repeat().prefetch(1))
    assert private_apis.was_batched(examples.padded_batch(4, drop_remainder=True))
    assert not private_apis.was_batched(examples.shuffle(8)) and not private_apis.was_batched(batches.unbatch())


def test_uses_onednn():
    assert private_apis.uses_onednn() == (os.environ["TF_ENABLE_ONEDNN_OPTS"] == "1")


def test_session_config():
    assert private_apis.session_config().device_count["CPU"] == len(tf.config.list_logical_devices("CPU"))


def test_trace_step():
    with tf.profiler.experimental.Profile("profile"), private_apis.trace_step(7):
        tf.ones([2]) + 1
    (profile,) = Path("profile").rglob("*.xplane.pb")
    assert b"step_num" in profile.read_bytes()


def test_disable_onnx_optimizer():
    optimizers = pytest.importorskip("tf2onnx.optimizer")._get_optimizers()
    optimizers["added by this test"] = None
    private_apis.disable_onnx_optimizer("added by this test")
    assert "added by this test" not in optimizers


@pytest.mark.parametrize("name", ["model.keras", "model.weights.h5"])
def test_load_weights_except(name):
    stored = two_layers()
    save = stored.save if name.endswith(".keras") else stored.save_weights
    save(name)
    model = two_layers()
    kept = model.layers[1].kernel.numpy()
    private_keras.load_weights_except(model, Path(name), [model.layers[1]])
    np.testing.assert_array_equal(model.layers[0].kernel, stored.layers[0].kernel)
    np.testing.assert_array_equal(model.layers[1].kernel, kept)


@pytest.mark.parametrize("module", [private_apis, private_keras], ids=["tf_examples", "models"])
def test_each_wrapper_has_a_test_here(module):
    for name, function in inspect.getmembers(module, inspect.isfunction):
        if function.__module__ == module.__name__ and not name.startswith("_"):
            assert f"test_{name}" in globals()


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in DOCUMENTED | EXEMPT


def names_defined(tree):
    """The methods, class attributes and instance attributes that a module gives its own classes."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and is_on_self(node):
            names.add(node.attr)
    return names


def is_on_self(attribute):
    return ast.unparse(attribute.value) in ("self", "cls", "super()")


def private_name_in(node, own_names, project_names):
    """The foreign private name that this one node uses, or None."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        package = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        paths = [package + alias.name for alias in node.names]
        return next(filter(PRIVATE_PACKAGE.match, paths), None)
    if isinstance(node, ast.Constant) and isinstance(node.value, str) and PRIVATE_PACKAGE.match(node.value):
        return node.value
    if isinstance(node, ast.Attribute):
        # A class may use what it inherits from another of ours, but not what it inherits from Keras.
        known = project_names if is_on_self(node) else own_names
        if (is_private(node.attr) and node.attr not in known) or PRIVATE_PACKAGE.fullmatch(ast.unparse(node)):
            return ast.unparse(node)
    if isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "hasattr", "setattr"):
        name = node.args[1]
        if isinstance(name, ast.Constant) and is_private(name.value) and name.value not in own_names:
            return name.value
    return None


def private_uses(trees):
    """Returns `file:line name` for each use of a foreign private name in these parsed files."""
    defined = {path: names_defined(tree) for path, tree in trees.items()}
    project_names = set().union(*defined.values())
    uses = []
    for path, tree in trees.items():
        for node in ast.walk(tree):
            name = private_name_in(node, defined[path], project_names)
            if name:
                uses.append(f"{path}:{node.lineno} {name}")
    return uses


@pytest.mark.parametrize(
    "source",
    [
        "from keras.src import backend",
        "from tensorflow import python",
        "import tensorflow.python.eager",
        "import_module('keras.src.layers')",
        "keras.src.backend",
        "model._layers",
        "self._tracker",
        "getattr(metric, '_direction')",
    ],
)
def test_the_search_finds_each_kind_of_use(source):
    assert len(private_uses({"example.py": ast.parse(source)})) == 1


def test_no_other_module_uses_a_private_name():
    trees = {}
    for folder in ("tf_examples", "models", "examples"):
        for path in (ROOT / folder).rglob("*.py"):
            # Resolving follows the link from tf_examples/models.
            relative = path.resolve().relative_to(ROOT.resolve())
            if relative not in HOMES:
                trees[relative] = ast.parse(path.read_text())
    uses = private_uses(trees)
    assert not uses, "\n".join(uses)


def test_keras_data_adapter():
    adapter = private_apis.keras_data_adapter(np.zeros((5, 2)), np.zeros(5), None, 2, None, False, None)
    assert (adapter.num_batches, adapter.batch_size, len(adapter.get_tf_dataset().element_spec)) == (3, 2, 2)


def test_are_keras_arrays():
    assert private_apis.are_keras_arrays(({"a": np.zeros(2)}, None))
    assert not private_apis.are_keras_arrays((tf.data.Dataset.range(2), None))


def test_arrays_of_adapter():
    adapter = private_apis.keras_data_adapter([np.zeros(2)], np.arange(2), None, 2, None, False, {0: 1.0, 1: 3.0})
    (x,), _, weights = private_apis.arrays_of_adapter(adapter)
    assert x.dtype == "float32" and weights.tolist() == [1, 3]


def test_keras_validation_split():
    (training,), (validation,) = private_apis.keras_validation_split((np.arange(4),), 0.25)
    assert (training.tolist(), validation.tolist()) == ([0, 1, 2], [3])


def test_is_sharded():
    numbers = tf.data.Dataset.range(4)
    assert private_apis.is_sharded(numbers.shard(2, 0).batch(2)) and not private_apis.is_sharded(numbers.batch(2))


def compiled():
    model = two_layers()
    model.compile("sgd", "mse", metrics=["mae"])
    model.test_step((tf.ones([1, 2]), tf.ones([1, 1])))
    return model


def test_epoch_logs():
    model = compiled()
    assert private_apis.epoch_logs(model, {"loss": -1, "mae": -1}) == model.get_metrics_result()
    assert private_apis.epoch_logs(model, {"other": tf.constant(2.0)}) == {"other": 2.0}


def test_logs_in_order():
    assert private_apis.logs_in_order(compiled(), {"mae": 2, "loss": 1}) == [1, 2]


def test_backed_up_epoch():
    model = compiled()
    backup = keras.callbacks.BackupAndRestore("backup")
    backup.set_model(model)
    backup.on_epoch_end(2)
    assert private_apis.backed_up_epoch(model) is None
    backup.on_train_begin()
    assert private_apis.backed_up_epoch(model) == 3


def test_has_rate_variable():
    scheduled = keras.optimizers.SGD(keras.optimizers.schedules.CosineDecay(0.1, 5))
    assert private_apis.has_rate_variable(keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD()))
    assert not private_apis.has_rate_variable(keras.optimizers.LossScaleOptimizer(scheduled))


def test_global_seed_generator():
    before = private_apis.global_seed_generator().state.numpy()
    keras.random.normal([1])
    assert (private_apis.global_seed_generator().state.numpy() != before).any()


def test_set_keras_mask():
    values = tf.constant([[[1.0], [5.0]]])
    private_apis.set_keras_mask(values, tf.constant([[True, False]]))
    assert keras.losses.MeanAbsoluteError()(tf.zeros_like(values), values) == 1


def test_masked_sample_weight():
    weights = private_apis.masked_sample_weight(tf.constant([2.0, 3.0]), tf.constant([True, False]), "float32")
    assert weights.numpy().tolist() == [2, 0] and private_apis.masked_sample_weight(None, None, "float32") is None


def test_metrics_inside():
    inside = [private_apis.metrics_inside(metric) for metric in compiled().metrics]
    assert [metric.name for (metric,) in inside] == ["loss", "mae"]


def test_call_metric_function():
    metric = keras.metrics.MeanMetricWrapper(lambda y_true, y_pred, scale: scale * (y_true - y_pred), scale=2)
    assert private_apis.call_metric_function(metric, 5, 1) == 8


def test_copies_of():
    with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
        mirrored = keras.Variable(1.0)
    assert [copy.device[-5:] for copy in private_apis.copies_of(mirrored)] == ["CPU:0", "CPU:1"]
    assert len(private_apis.copies_of(keras.Variable(1.0))) == 1


def test_without_keras_replica_scaling():
    with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
        assert keras.losses.MeanAbsoluteError()([[0.0]], [[4.0]]) == 2
        with private_apis.without_keras_replica_scaling():
            assert keras.losses.MeanAbsoluteError()([[0.0]], [[4.0]]) == 4


def test_outside_distribution_strategy():
    with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
        with private_apis.outside_distribution_strategy():
            assert not tf.distribute.has_strategy()
        assert tf.distribute.has_strategy()


def test_compilation_of():
    model = compiled()
    first = private_apis.compilation_of(model)
    assert private_apis.compilation_of(model) is first
    model.compile("sgd", "mse")
    assert private_apis.compilation_of(model) != first


def test_with_autograph():
    def sign(value):
        if value > 0:
            return 1
        return -1

    assert tf.function(private_apis.with_autograph(sign), autograph=False)(tf.constant(-2)) == -1


def test_weighted_total():
    assert private_apis.weighted_total(tf.constant([[1.0], [2.0]]), tf.constant([3.0, 5.0])) == 13


def test_batch_size_of():
    numbers = tf.data.Dataset.range(10)
    assert private_apis.batch_size_of(numbers.batch(4).repeat()) == 4 and private_apis.batch_size_of(numbers) is None


def test_save_hdf5_weights():
    saved, loaded = (keras.Sequential([keras.Input([3]), keras.layers.Dense(2)]) for _ in range(2))
    private_keras.save_hdf5_weights(saved, Path("weights.hdf5"))
    loaded.load_weights("weights.hdf5")
    np.testing.assert_array_equal(loaded.get_weights()[0], saved.get_weights()[0])


def test_nested_layers():
    inner = two_layers()
    found = private_keras.nested_layers(keras.Sequential([inner]))
    assert found.index(inner) < min(map(found.index, inner.layers))


def test_base_kernel():
    layer = two_layers().layers[0]
    kernel = layer.kernel
    layer.enable_lora(1)
    assert private_keras.base_kernel(layer) is kernel


def test_remove_adapter():
    layer = two_layers().layers[0]
    layer.enable_lora(1)
    private_keras.remove_adapter(layer)
    assert {weight.name for weight in layer.weights} == {"kernel", "bias"} and "lora_rank" not in layer.get_config()


def test_readers_of():
    x = keras.Input((2, 3))
    shared = keras.layers.Dense(3)
    first = shared(x)
    second = shared(first)
    model = keras.Model(x, [second, first[:, 0]])
    assert private_apis.readers_of(x) == [shared]
    assert [type(reader) for reader in private_apis.readers_of(first)] == [keras.layers.Dense, private_apis.Indexing]
    assert private_apis.readers_of(second) == []
    assert private_apis.Indexing in map(type, model.operations)


def _ops_that_ran(function):
    context.enable_run_metadata()
    try:
        function(tf.ones(2))
        (ran,) = context.export_run_metadata().function_graphs
    finally:
        context.disable_run_metadata()
    return [node.op for node in ran.post_optimization_graph.node]


def test_calls_without_graph_optimizer():
    function = tf.function(lambda x: tf.sin(x) + tf.sin(x), autograph=False)
    with private_apis.calling_with(private_apis.calls_without_graph_optimizer()):
        assert _ops_that_ran(function).count("Sin") == 2
    # Grappler merges the two.
    assert _ops_that_ran(function).count("Sin") == 1


def test_calling_with():
    usual = context.context().function_call_options
    with private_apis.calling_with(None):
        assert context.context().function_call_options is usual
    with pytest.raises(KeyError), private_apis.calling_with(private_apis.calls_without_graph_optimizer()):
        raise KeyError
    assert context.context().function_call_options is usual
