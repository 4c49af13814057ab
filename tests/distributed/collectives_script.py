"""Runs on every rank: checks the collectives of `multi_worker` on one host against what they should give."""

import numpy as np

from tf_examples.distributed.devices.base import import_tensorflow, quiet_start
from tf_examples.distributed.world import discover

with quiet_start():
    tf = import_tensorflow()

from tf_examples.distributed.host_group import SLOT_BYTES
from tf_examples.distributed.strategies.shared_memory import SharedMemoryWorkers

world = discover()
strategy = SharedMemoryWorkers(world, ["/CPU:0"], timeout=120)
ranks = range(world.size)


def arrays_of(rank):
    random = np.random.default_rng(rank)
    shapes = [(), (0, 3), (5, 7), (SLOT_BYTES // 2 + 3,), (2,)]
    floats = [random.normal(size=shape).astype(np.float32) for shape in shapes]
    return [*floats, np.array([2**40 + rank]), np.array([rank], tf.bfloat16.as_numpy_dtype)]


def rows_of(rank):
    return np.arange(rank * (SLOT_BYTES // 8 + 1) * 2, dtype=np.int32).reshape(-1, 2) + rank


@tf.function
def gradient_through_branches(x):
    """Many collectives that do not depend on each other, forwards and backwards."""
    with tf.GradientTape() as tape:
        tape.watch(x)
        branches = [strategy.all_sum([x[:length] * length])[0] for length in range(1, 9)]
        loss = tf.add_n([tf.reduce_sum(branch) for branch in branches]) * (world.rank + 1)
    return tape.gradient(loss, x)


sums = tf.function(strategy.all_sum)([tf.constant(array) for array in arrays_of(world.rank)])
for total, *parts in zip(sums, *[arrays_of(rank) for rank in ranks], strict=True):
    np.testing.assert_array_equal(total.numpy(), sum(parts[1:], parts[0]), strict=True)

joined = tf.function(strategy.all_gather)(tf.constant(rows_of(world.rank)))
np.testing.assert_array_equal(joined.numpy(), np.concatenate([rows_of(rank) for rank in ranks]), strict=True)

weights = sum(rank + 1 for rank in ranks)
expected = [weights * sum(range(position + 1, 9)) for position in range(8)]
np.testing.assert_array_equal(gradient_through_branches(tf.ones(8)).numpy(), expected)

assert strategy.exchange("x" * world.rank) == ["x" * rank for rank in ranks]
assert strategy.broadcast(b"odd" if world.rank == 0 else b"") == b"odd"

with np.testing.assert_raises_regex(tf.errors.OpError, "out of step"):
    tf.function(strategy.all_sum)([tf.ones(world.rank + 1)])
if world.rank < world.size - 1:
    with np.testing.assert_raises_regex(tf.errors.OpError, "collective lost another rank"):
        strategy.any(True)
