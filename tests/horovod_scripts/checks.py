"""What each of two ranks asserts about itself. Every rank runs every check."""

import time
from pathlib import Path
from unittest import TestCase, mock

import keras
import numpy as np
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from programs import LOSS, Setting, classifier, state_of

import tf_examples.horovod as hvd

# The vendors' environments have no pytest.
raises = TestCase().assertRaisesRegex


def collectives_of(module):
    """Each collective as a function of a [3, 2] tensor. `module` is this package, or Horovod itself."""
    rank = hvd.rank()
    return {
        "average": lambda x: module.allreduce(x),
        "scaled sum": lambda x: module.allreduce(x, op=module.Sum, prescale_factor=0.5, postscale_factor=4.0),
        "group": lambda x: tf.concat(module.grouped_allreduce([x, x[:1] ** 2], op=module.Sum), 0),
        "gather": lambda x: module.allgather(x[: rank + 1]),
        "broadcast": lambda x: module.broadcast(x, root_rank=1),
        "alltoall": lambda x: module.alltoall(x, splits=[rank + 1, 2 - rank])[0],
        "scatter": lambda x: module.reducescatter(x, op=module.Sum),
        "scatter average": lambda x: module.reducescatter(x),
    }


def own_rows(rank):
    return np.arange(6, dtype="float32").reshape(3, 2) + 10 * rank


def result_and_gradient(collective):
    x = tf.constant(own_rows(hvd.rank()))
    with tf.GradientTape() as tape:
        tape.watch(x)
        result = collective(x)
        loss = tf.reduce_sum(result**2) * (hvd.rank() + 1)
    return result, tape.gradient(loss, x)


def collectives_give_the_right_values():
    rank = hvd.rank()
    first, second = own_rows(0), own_rows(1)
    total = first + second
    expected = {
        "average": total / 2,
        "scaled sum": 2 * total,
        "group": [*total, first[0] ** 2 + second[0] ** 2],
        "gather": [*first[:1], *second[:2]],
        "broadcast": second,
        "alltoall": [[*first[:1], *second[:2]], [*first[1:], *second[2:]]][rank],
        "scatter": [total[:2], total[2:]][rank],
        "scatter average": [total[:2] / 2, total[2:] / 2][rank],
    }

    def run_all():
        return {name: result_and_gradient(collective) for name, collective in collectives_of(hvd).items()}

    eager, in_graph = run_all(), tf.function(run_all)()
    for name, value in expected.items():
        assert_array_equal(eager[name][0], value, name)
        assert_array_equal(in_graph[name][0], value, name)
        assert_array_equal(in_graph[name][1], eager[name][1], name)
    assert_array_equal(eager["average"][1], 1.5 * total)
    assert (hvd.size(), hvd.local_rank(), hvd.local_size(), hvd.cross_rank(), hvd.cross_size()) == (2, rank, 2, 0, 1)


def gradients_are_horovods():
    import horovod.tensorflow as real

    assert hvd.mpi_enabled() and hvd.mpi_built() and not hvd.nccl_built()
    for name, theirs in collectives_of(real).items():
        assert_allclose(result_and_gradient(collectives_of(hvd)[name])[1], result_and_gradient(theirs)[1], err_msg=name)


def other_reductions_and_dtypes():
    rank = hvd.rank()
    own = [[2, 7], [5, 3]][rank]
    for op, expected in {hvd.Min: [2, 3], hvd.Max: [5, 7], hvd.Product: [10, 21], hvd.Average: [3, 5]}.items():
        assert_array_equal(hvd.allreduce(own, op=op), expected)
    assert_array_equal(result_and_gradient(lambda x: hvd.allreduce(x, op=hvd.Max))[1], 6 * own_rows(1) * rank)
    mixed = [tf.cast(own, dtype) for dtype in (tf.bfloat16, tf.float64, tf.int64, tf.uint32, tf.float16, tf.float32)]
    for sent, total in zip(mixed, hvd.grouped_allreduce(mixed, average=False), strict=True):
        assert (total.dtype, total.numpy().tolist()) == (sent.dtype, [7, 10])
    assert float(hvd.allreduce(float(rank), "as horovod.keras calls it")) == 0.5
    assert float(hvd.allreduce(value=1.0001, compression=hvd.Compression.fp16)) == 1
    assert hvd.allgather(rank == 1).numpy().tolist() == [False, True]
    assert hvd.alltoall([rank, rank + 10]).numpy().tolist() == [10 * rank, 10 * rank + 1]
    slices = hvd.allreduce(tf.IndexedSlices(tf.ones([rank + 1, 1]), tf.range(rank + 1), tf.constant([3, 1])))
    assert_array_equal(tf.convert_to_tensor(slices), [[1], [0.5], [0]])


def a_barrier_waits():
    in_graph = tf.function(hvd.barrier)
    for number, barrier in enumerate([hvd.barrier, in_graph, in_graph]):
        mark = Path(f"before-barrier-{number}")
        if hvd.rank() == 1:
            time.sleep(0.3)
            mark.touch()
        barrier()
        assert mark.exists()


def a_rank_can_run_out_of_data():
    total = tf.function(lambda x: hvd.allreduce(x, op=hvd.Sum))
    sums = [float(total(tf.constant(1.0))) for _ in range(1 + 2 * hvd.rank())]
    assert int(hvd.join()) == 1
    assert sums == [[2], [2, 1, 1]][hvd.rank()]


def objects_travel():
    rank = hvd.rank()
    assert hvd.allgather_object({rank: (b"\n", "a\nb")}) == [{0: (b"\n", "a\nb")}, {1: (b"\n", "a\nb")}]
    assert_array_equal(hvd.broadcast_object(np.eye(2) if rank == 1 else object(), root_rank=1), np.eye(2))
    with raises(ValueError, r"rank 1: cannot send a builtins\.set"):
        hvd.allgather_object({1} if rank == 1 else 1)


def variables_travel_but_dropout_differs():
    rank = hvd.rank()
    dropout = keras.layers.Dropout(0.5, seed=rank)
    variables = [tf.Variable(rank == 1), keras.Variable([[rank, 2.0]]), tf.Variable(2**40 + rank)]
    hvd.broadcast_variables(variables + dropout.variables, root_rank=1)
    assert [variable.numpy().tolist() for variable in variables] == [True, [[1, 2]], 2**40 + 1]
    masks = hvd.allgather(dropout(tf.ones([1, 64]), training=True)).numpy()
    assert (masks[0] != masks[1]).any()
    with raises(ValueError, "differ in number, shape or dtype"):
        hvd.broadcast_variables(variables[: rank + 1], root_rank=0)


def local_variables_stay_local():
    shared, local = keras.Variable(1.0), keras.Variable(1.0)
    with hvd.DistributedGradientTape(tf.GradientTape()) as tape:
        loss = (shared + local) * (hvd.rank() + 1.0)
    tape.register_local_source(local)
    gradients = tape.gradient(loss, {"shared": shared, "local": local, "unused": tf.Variable(0.0)})
    assert gradients == {"shared": 1.5, "local": (hvd.rank() + 1) / 2, "unused": None}


def xla_is_refused():
    setting = Setting(on_ranks=True)
    with raises(Exception, "jit_compile=True cannot compile the collectives"):
        setting.fit(classifier(), setting.optimizer(keras.optimizers.SGD()), jit_compile=True)


def xla_is_not_chosen_on_an_accelerator():
    with mock.patch.object(tf.config, "list_physical_devices", lambda: [tf.config.PhysicalDevice("/GPU:0", "GPU")]):
        model = classifier()
        model.compile(hvd.DistributedOptimizer(keras.optimizers.SGD()), LOSS, jit_compile="auto")
    assert not model.jit_compile


def callbacks_set_the_rate_and_average_the_logs():
    setting = Setting(on_ranks=True)
    model = classifier()
    model.compile(setting.optimizer(keras.optimizers.SGD(1.0)), LOSS, steps_per_execution=2)
    rates, own_losses = [], []
    callbacks = [
        keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: own_losses.append(logs["loss"])),
        hvd.callbacks.MetricAverageCallback(),
        hvd.callbacks.LearningRateWarmupCallback(0.16, warmup_epochs=2),
        hvd.callbacks.LearningRateScheduleCallback(0.16, 0.5, start_epoch=3, end_epoch=5),
        hvd.callbacks.BestModelCheckpoint("loss", filepath=f"best-{hvd.rank()}.keras"),
        keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda batch, logs: rates.append(float(model.optimizer.learning_rate.numpy()))
        ),
    ]
    # Only rank 0 validates, so only its logs have `val_loss`.
    validation = setting.batches() if hvd.rank() == 0 else None
    options = {"epochs": 6, "shuffle": False, "verbose": 0, "validation_data": validation}
    history = model.fit(setting.batches(), callbacks=callbacks, **options).history
    assert_allclose(rates, [0.09, 0.11, 0.13, 0.15, 0.16, 0.16, 0.16, 0.16, 0.08, 0.08, 0.08, 0.08], rtol=1e-6)
    assert_allclose(history["lr"], [0.11, 0.16, 0.16, 0.16, 0.08, 0.08], rtol=1e-6)
    assert_allclose(history["loss"], np.mean(hvd.allgather_object(own_losses), axis=0))
    assert history["loss"] != own_losses
    assert Path(f"best-{hvd.rank()}.keras").exists() == (hvd.rank() == 0)


def a_run_resumes_from_rank_zeros_file():
    """Only rank 0 loads, and the others start afresh. The result is that of a run that was never stopped."""
    setting = Setting(on_ranks=True)

    def fresh():
        model = classifier(keras.layers.Dense(4), hvd.SyncBatchNormalization())
        model.compile(setting.optimizer(keras.optimizers.Adam(0.01, epsilon=1e-3)), LOSS, steps_per_execution=2)
        return model

    def train(model):
        callbacks = [hvd.callbacks.BroadcastGlobalVariablesCallback(0)]
        model.fit(setting.batches(), callbacks=callbacks, shuffle=False, verbose=0)
        return model

    unbroken = train(fresh())
    if hvd.rank() == 0:
        unbroken.save("stopped.keras")
    train(unbroken)
    resumed = train(hvd.load_model("stopped.keras") if hvd.rank() == 0 else fresh())
    assert_allclose(state_of(resumed), state_of(unbroken), atol=1e-6)
