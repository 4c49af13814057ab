"""Splits a step so that it fits in memory, and says what to do when it does not."""

from __future__ import annotations

import collections
import contextlib
import math
import threading
from collections.abc import Iterator

import keras
import numpy as np
import psutil
import tensorflow as tf

from tf_examples.data.source import Source, Stream
from tf_examples.distributed.topology import free_memory
from tf_examples.engine.feed import one_example
from tf_examples.engine.runtime import Runtime
from tf_examples.engine.setup.model import BuiltModel
from tf_examples.errors import RunError
from tf_examples.kernels.overrides import only_weight_gradients
from tf_examples.kernels.recompute import SECOND_PASS
from tf_examples.private_apis import session_config
from tf_examples.tasks.base import Batch, Objective

CHECKING_DATA = "checking the data"
ADVICE = (
    "--accumulation_steps=auto, or a larger number, keeps the global batch in less memory; "
    "--dtype=bf16 and a smaller --batch_size or eval_batch_size help too"
)
_ADVICE_FOR_DATA = "the data is too large for this machine; use a part of it, or a machine with more memory"
# Besides the weights: their gradients, the sum and the reduced copy of those, and two slots of the optimizer.
_WEIGHT_COPIES = 5
_BYTES_PER_WEIGHT = 4
# For what lives only briefly, and for the allocator's gaps.
_HEADROOM = 1.5
# Memory is nearly full when less than this share is free.
_NEARLY_FULL = 0.04
_WATCH_SECONDS = 0.2


def fitting_accumulation(built: BuiltModel, source: Source | Stream, batch_size: int, runtime: Runtime) -> int:
    """Return the fewest micro-batches that are estimated to fit on every rank, judged by the longest example."""
    strategy = runtime.strategy
    longest = 0
    if isinstance(source, Source) and source.lengths is not None:
        longest = int(np.argmax(source.lengths))
    example = one_example(source, longest, built.pipeline, strategy)
    bytes_per_example = max(1.0, _HEADROOM * _activation_bytes(built.model, built.task, example))
    room = _bytes_for_replica(runtime) - _WEIGHT_COPIES * _BYTES_PER_WEIGHT * built.model.count_params()
    examples_that_fit = max(1, room // bytes_per_example)
    needed = math.ceil(math.ceil(batch_size / strategy.replicas) / examples_that_fit)
    return min(max(strategy.exchange(needed)), batch_size // strategy.replicas)


def _activation_bytes(model: keras.Model, objective: Objective, batch: Batch) -> int:
    """The size of the activations that the backward pass reads. The step is traced, and not run."""
    forward_ops: set[tf.Operation] = set()

    def step() -> None:
        constants = {key: tf.constant(value.numpy()) for key, value in batch.items()}
        with tf.GradientTape() as tape, keras.StatelessScope(collect_losses=True), only_weight_gradients():
            losses = objective.losses(model, constants, True)
        forward_ops.update(tf.compat.v1.get_default_graph().get_operations())
        tape.gradient(list(losses.values()), [variable.value for variable in model.trainable_variables])

    graph = tf.function(step, autograph=False).get_concrete_function().graph
    # The tensors of the forward pass stay together. Of the parts that are recomputed, one exists at a time.
    sizes: dict[str, int] = {}
    sizes_by_part: dict[str, dict[str, int]] = collections.defaultdict(dict)
    for op in graph.get_operations():
        if op in forward_ops or op.type.startswith("Shape"):
            continue
        for tensor in op.inputs:
            if tensor.op.type in ("ReadVariableOp", "Const") or tensor.shape.rank is None:
                continue
            size = (tensor.shape.num_elements() or 0) * tensor.dtype.size
            part = tensor.name.partition("/")[0]
            if tensor.op in forward_ops:
                sizes[tensor.name] = size
            elif part.startswith(SECOND_PASS) and not op.name.startswith(f"{part}/"):
                sizes_by_part[part][tensor.name] = size
    return sum(sizes.values()) + max((sum(part.values()) for part in sizes_by_part.values()), default=0)


def _bytes_for_replica(runtime: Runtime) -> float:
    strategy = runtime.strategy
    if runtime.device.name == "cpu":
        return free_memory() / strategy.world.local_size / len(strategy.devices)
    with tf.compat.v1.Session(config=session_config()) as session:
        return min(card.memory_limit_bytes for card in session.list_devices() if card.device_type != "CPU")


@contextlib.contextmanager
def advice_on_memory(runtime: Runtime) -> Iterator[None]:
    """Explain running out of memory. Linux kills such a process without a word, so a warning comes just before."""
    finished = threading.Event()
    total = psutil.virtual_memory().total

    def watch() -> None:
        while not finished.wait(_WATCH_SECONDS):
            own = psutil.Process().memory_info().rss
            if free_memory() < _NEARLY_FULL * min(total, own * runtime.strategy.world.local_size):
                problem = f"memory is nearly full, with {own >> 20:,} MB in this rank"
                runtime.watchdog.tell(f"warning: {problem}; {_advice(runtime)}")
                return

    threading.Thread(target=watch, name="memory", daemon=True).start()
    try:
        yield
    except (tf.errors.ResourceExhaustedError, MemoryError) as error:
        raise RunError(f"out of memory during {runtime.watchdog.activity}; {_advice(runtime)}") from error
    finally:
        finished.set()


def _advice(runtime: Runtime) -> str:
    """While the data is being read, the batch has no bearing on memory."""
    return _ADVICE_FOR_DATA if runtime.watchdog.activity == CHECKING_DATA else ADVICE
