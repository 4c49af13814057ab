"""Splits a step so that it fits in memory, and says what to do when it does not."""

from __future__ import annotations

import contextlib
import math
import threading
from collections.abc import Iterator

import keras
import numpy as np
import psutil
import tensorflow as tf
from tensorflow.python.eager.context import context

from tf_examples.config.recipe import Recipe
from tf_examples.data.source import Source
from tf_examples.distributed.topology import free_memory
from tf_examples.engine.assembly import Opened
from tf_examples.engine.feed import one_example
from tf_examples.engine.runtime import Runtime
from tf_examples.errors import RunError
from tf_examples.tasks.base import Batch

ADVICE = (
    "--accumulation_steps=auto, or a larger number, keeps the global batch in less memory; "
    "--dtype=bf16 and a smaller --batch_size or eval_batch_size help too"
)
# Besides the weights: their gradients, the sum and the reduced copy of those, and two slots of the optimizer.
_WEIGHT_COPIES = 5
# For what lives only briefly, and for the allocator's gaps.
_HEADROOM = 1.5
_NEARLY_NONE = 0.04


def kept_bytes(model: keras.Model, opened: Opened, batch: Batch) -> int:
    """The size of the activations that the backward pass reads. Nothing is run."""
    forward: set[tf.Operation] = set()

    def step() -> None:
        with tf.GradientTape() as tape, keras.StatelessScope(collect_losses=True):
            losses = opened.task.losses(model, {key: tf.constant(value.numpy()) for key, value in batch.items()}, True)
        forward.update(tf.compat.v1.get_default_graph().get_operations())
        tape.gradient(list(losses.values()), [variable.value for variable in model.trainable_variables])

    graph = tf.function(step, autograph=False).get_concrete_function().graph
    backward = (op for op in graph.get_operations() if op not in forward and not op.type.startswith("Shape"))
    kept = {tensor.name: tensor for op in backward for tensor in op.inputs if tensor.op in forward}
    activations = (tensor for tensor in kept.values() if tensor.op.type not in ("ReadVariableOp", "Const"))
    return sum((tensor.shape.num_elements() or 0) * tensor.dtype.size for tensor in activations)


def _bytes_for_replica(runtime: Runtime) -> float:
    strategy = runtime.strategy
    if runtime.device.name == "cpu":
        return free_memory() / strategy.world.local_size / len(strategy.devices)
    with tf.compat.v1.Session(config=context().config) as session:
        return min(card.memory_limit_bytes for card in session.list_devices() if card.device_type != "CPU")


def fitting_accumulation(recipe: Recipe, opened: Opened, model: keras.Model, runtime: Runtime) -> int:
    """The fewest micro-batches that are estimated to fit on every rank, judged by the longest example."""
    source, strategy = opened.splits.train, runtime.strategy
    assert source is not None
    longest = int(np.argmax(source.lengths)) if isinstance(source, Source) and source.lengths is not None else 0
    each = _HEADROOM * kept_bytes(model, opened, one_example(source, longest, opened.task, strategy))
    room = _bytes_for_replica(runtime) - _WEIGHT_COPIES * 4 * model.count_params()
    wanted = math.ceil(math.ceil(recipe.batch_size / strategy.replicas) / max(1, room // max(1, each)))
    return min(max(strategy.exchange(wanted)), recipe.batch_size // strategy.replicas)


@contextlib.contextmanager
def advice_on_memory(runtime: Runtime) -> Iterator[None]:
    """Linux kills a process that takes too much without a word, so the advice comes just before."""
    over, total = threading.Event(), psutil.virtual_memory().total

    def watch() -> None:
        while not over.wait(0.2):
            free, own = free_memory(), psutil.Process().memory_info().rss
            if free < _NEARLY_NONE * min(total, own * runtime.strategy.world.local_size):
                runtime.watchdog.tell(f"warning: memory is nearly full, with {own >> 20:,} MB in this rank; {ADVICE}")
                return

    threading.Thread(target=watch, name="memory", daemon=True).start()
    try:
        yield
    except (tf.errors.ResourceExhaustedError, MemoryError) as error:
        raise RunError(f"out of memory during {runtime.watchdog.activity}; {ADVICE}") from error
    finally:
        over.set()
