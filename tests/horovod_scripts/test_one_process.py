"""`tf_examples.horovod` in a job of one rank: what it refuses, and what needs no second rank."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays, scalar_dtypes

import tf_examples.horovod as hvd
from tf_examples import UsageError
from tf_examples.horovod.objects import decode, encode
from tf_examples.optimizers.distributed import is_distributed

KEYS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary()
NUMPY = arrays(scalar_dtypes(), (2, 1)) | st.sampled_from([np.float64(0.1), np.int8(3), np.bool_(True), np.array(2)])
VALUES = st.recursive(
    KEYS | NUMPY, lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(KEYS, inner), max_leaves=5
)


@pytest.fixture
def job():
    hvd.init()
    yield
    hvd.shutdown()


def distributed(**options):
    return hvd.DistributedOptimizer(keras.optimizers.SGD(), **options)


@pytest.mark.slow
@given(VALUES)
def test_objects_arrive_with_their_values_and_types(value):
    assert repr(decode(json.loads(json.dumps(encode(value))))) == repr(value)


REFUSED = {
    "comm": lambda: hvd.init(comm=[0]),
    "process_sets": lambda: hvd.init(process_sets=[object()]),
    "process_set": lambda: hvd.allreduce(1.0, process_set=object()),
    "op=Adasum": lambda: hvd.allreduce(1.0, op=hvd.Adasum),
    "op=Max": lambda: distributed(op=hvd.Max),
    "`op` or `average`": lambda: hvd.allreduce(1.0, average=True, op=hvd.Sum),
    "root_rank=1": lambda: hvd.broadcast(1.0, root_rank=1),
    "not string": lambda: hvd.allgather(["text"]),
    "dtype object": lambda: hvd.broadcast_object(np.array([None])),
    "dtype bfloat16": lambda: hvd.broadcast_object(tf.ones([1], tf.bfloat16).numpy()),
    "builtins.function": lambda: hvd.broadcast_object(distributed),
    "session": lambda: hvd.allgather_object(1, session=object()),
    "use_locking": lambda: distributed(use_locking=True),
    "backward_passes_per_step": lambda: distributed(backward_passes_per_step=0),
    "gradient_predivide_factor": lambda: distributed(op=hvd.Sum, gradient_predivide_factor=2.0),
    "already distributed": lambda: hvd.DistributedOptimizer(distributed()),
    "builtins.str": lambda: hvd.DistributedOptimizer("adam"),
    "legacy_opts": lambda: hvd.load_model("model.keras", legacy_opts=True),
    "fused": lambda: hvd.SyncBatchNormalization(fused=True),
    "filepath": lambda: hvd.callbacks.BestModelCheckpoint().on_train_begin(),
}


@pytest.mark.parametrize("named", REFUSED)
def test_what_is_not_supported_is_refused_by_name(job, named):
    with pytest.raises(UsageError, match=named):
        REFUSED[named]()


@pytest.mark.slow
def test_training_goes_on_from_an_h5_file_as_in_horovods_examples(job):
    inputs = np.random.default_rng(0).normal(size=(4, 2))
    model = keras.Sequential([keras.Input([2]), keras.layers.Dense(2)])
    model.compile(hvd.DistributedOptimizer(keras.optimizers.Adam(0.1)), keras.losses.Huber(), run_eagerly=True)
    model.train_on_batch(inputs, inputs)
    model.save("checkpoint-1.h5")
    resumed = hvd.load_model("checkpoint-1.h5")
    resumed.run_eagerly = True
    for each in (model, resumed):
        each.train_on_batch(inputs, inputs)
    np.testing.assert_allclose(resumed.get_weights()[0], model.get_weights()[0], atol=1e-6)


def test_a_name_that_is_left_out_says_so():
    with pytest.raises(AttributeError, match=r"hvd\.elastic is not supported"):
        hvd.elastic.run(print)


def test_a_rank_is_known_only_after_init():
    with pytest.raises(UsageError, match=r"hvd\.init"):
        hvd.rank()


@pytest.mark.parametrize(
    "variables",
    [
        {"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "2", "OMPI_COMM_WORLD_LOCAL_RANK": "0"},
        {"HOROVOD_SIZE": "2"},
    ],
)
def test_ranks_that_only_horovod_could_join_do_not_train_alone(monkeypatch, variables):
    monkeypatch.setattr("tf_examples.horovod.start.has_horovod", lambda: False)
    for name, value in {**variables, "OMPI_COMM_WORLD_LOCAL_SIZE": "1"}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(UsageError, match="tf-examples install horovod"):
        hvd.init()


def test_is_distributed_sees_through_a_loss_scale():
    scaled = keras.optimizers.LossScaleOptimizer
    assert is_distributed(scaled(distributed()))
    assert is_distributed(hvd.DistributedOptimizer(scaled(keras.optimizers.SGD())))
    assert not is_distributed(scaled(keras.optimizers.SGD()))
    assert not is_distributed(None)


def test_backward_passes_are_summed_and_a_schedule_counts_them(job):
    schedule = keras.optimizers.schedules.PiecewiseConstantDecay([1], [1.0, 0.5])
    optimizer = hvd.DistributedOptimizer(keras.optimizers.SGD(schedule), backward_passes_per_step=2)
    weight = keras.Variable(0.0)
    seen = []
    for gradient in (1.0, 2.0, 3.0, 4.0):
        optimizer.apply_gradients([(tf.constant(gradient), weight)])
        seen.append(float(weight.value))
    assert seen == [0, -3, -3, -6.5]


@pytest.mark.slow
@pytest.mark.parametrize(("corrected", "expected"), [(True, -1 - 0.1 * 1.5), (False, -1 - 0.5 - 0.1)])
def test_momentum_follows_the_rate(job, corrected, expected):
    """The gradient is always 1. With the correction, each update is the current rate times a sum of gradients."""
    model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")])
    model.compile(hvd.DistributedOptimizer(keras.optimizers.SGD(momentum=0.5)), lambda target, output: output)
    schedule = hvd.callbacks.LearningRateScheduleCallback(1.0, 0.1, momentum_correction=corrected)
    model.fit(np.ones([1, 1]), np.ones([1, 1]), epochs=2, callbacks=[schedule], verbose=0)
    assert model.get_weights()[0].item() == pytest.approx(expected)
