"""Horovod's interface for TensorFlow and Keras, made to work on Keras 3.

It stands in for `horovod.tensorflow`, `horovod.tensorflow.keras` and `horovod.keras`. Batches are per rank.

Example:
    import tf_examples.horovod as hvd

    hvd.init()
    model.compile(hvd.DistributedOptimizer(keras.optimizers.Adam()), loss)
    model.fit(shard, callbacks=[hvd.callbacks.BroadcastGlobalVariablesCallback(0)])
"""

from typing import NoReturn

from tf_examples.horovod import callbacks
from tf_examples.horovod.arguments import Adasum, Average, Compression, Max, Min, Product, Sum, global_process_set
from tf_examples.horovod.batch_norm import SyncBatchNormalization
from tf_examples.horovod.collectives import (
    allgather,
    allreduce,
    alltoall,
    barrier,
    broadcast,
    grouped_allgather,
    grouped_allreduce,
    grouped_reducescatter,
    join,
    reducescatter,
)
from tf_examples.horovod.gradients import DistributedGradientTape
from tf_examples.horovod.job import (
    ccl_built,
    cross_rank,
    cross_size,
    cuda_built,
    ddl_built,
    gloo_built,
    gloo_enabled,
    is_homogeneous,
    is_initialized,
    local_rank,
    local_rank_op,
    local_size,
    local_size_op,
    mpi_built,
    mpi_enabled,
    mpi_threads_supported,
    nccl_built,
    rank,
    rank_op,
    rocm_built,
    size,
    size_op,
)
from tf_examples.horovod.objects import allgather_object, broadcast_object, broadcast_object_fn
from tf_examples.horovod.optimizer import DistributedOptimizer, load_model
from tf_examples.horovod.start import init, shutdown
from tf_examples.horovod.variables import broadcast_variables

__all__ = [
    "Adasum",
    "Average",
    "Compression",
    "DistributedGradientTape",
    "DistributedOptimizer",
    "Max",
    "Min",
    "Product",
    "Sum",
    "SyncBatchNormalization",
    "allgather",
    "allgather_object",
    "allreduce",
    "alltoall",
    "barrier",
    "broadcast",
    "broadcast_object",
    "broadcast_object_fn",
    "broadcast_variables",
    "callbacks",
    "ccl_built",
    "cross_rank",
    "cross_size",
    "cuda_built",
    "ddl_built",
    "global_process_set",
    "gloo_built",
    "gloo_enabled",
    "grouped_allgather",
    "grouped_allreduce",
    "grouped_reducescatter",
    "init",
    "is_homogeneous",
    "is_initialized",
    "join",
    "load_model",
    "local_rank",
    "local_rank_op",
    "local_size",
    "local_size_op",
    "mpi_built",
    "mpi_enabled",
    "mpi_threads_supported",
    "nccl_built",
    "rank",
    "rank_op",
    "reducescatter",
    "rocm_built",
    "shutdown",
    "size",
    "size_op",
]

_NO_PROCESS_SETS = "every collective joins all ranks"
_NO_SESSIONS = "it belongs to TensorFlow 1; use broadcast_variables or callbacks.BroadcastGlobalVariablesCallback"
_TIMELINE = "set HOROVOD_TIMELINE to a file name before the job starts"
# The names that Horovod has and this package does not, each with the reason or with what to use.
_LEFT_OUT = {
    "elastic": "start a fixed number of ranks; tf_examples.fit(model_dir=...) can resume on another number",
    "ProcessSet": _NO_PROCESS_SETS,
    "add_process_set": _NO_PROCESS_SETS,
    "remove_process_set": _NO_PROCESS_SETS,
    "process_set_included_op": _NO_PROCESS_SETS,
    "broadcast_global_variables": _NO_SESSIONS,
    "BroadcastGlobalVariablesHook": _NO_SESSIONS,
    "broadcast_": "use broadcast_variables",
    "PartialDistributedGradientTape": "use DistributedGradientTape and its register_local_source",
    "PartialDistributedOptimizer": "use DistributedOptimizer and its register_local_var",
    "start_timeline": _TIMELINE,
    "stop_timeline": _TIMELINE,
}


def __getattr__(name: str) -> NoReturn:
    if name in _LEFT_OUT:
        raise AttributeError(f"hvd.{name} is not supported: {_LEFT_OUT[name]}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
