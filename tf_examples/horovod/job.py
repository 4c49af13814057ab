"""The job that this process has joined, and what scripts ask about it."""

from __future__ import annotations

from dataclasses import dataclass
from types import ModuleType

import tensorflow as tf

from tf_examples.distributed.strategies import has_horovod
from tf_examples.distributed.strategies.horovod import import_horovod
from tf_examples.errors import UsageError
from tf_examples.horovod.transports import Transport


@dataclass(frozen=True)
class Job:
    """A started job.

    Attributes:
        transport: What carries its tensors.
        horovod: The module `horovod.tensorflow`, if the transport is Horovod.
    """

    transport: Transport
    horovod: ModuleType | None = None


_job: Job | None = None


def set_job(job: Job | None) -> None:
    """Record the job that this process has joined, or None when it has left."""
    global _job
    _job = job


def current_job() -> Job:
    """Return the job that `init` joined."""
    if _job is None:
        raise UsageError("call hvd.init() first")
    return _job


def is_initialized() -> bool:
    """Return whether `init` has been called, and `shutdown` has not."""
    return _job is not None


def rank() -> int:
    """Return this process's number in the job, from 0."""
    return current_job().transport.world.rank


def size() -> int:
    """Return the number of ranks in the job."""
    return current_job().transport.world.size


def local_rank() -> int:
    """Return this process's number among the ranks of its host."""
    return current_job().transport.world.local_rank


def local_size() -> int:
    """Return the number of ranks on this host."""
    return current_job().transport.world.local_size


def cross_rank() -> int:
    """Return this process's number among the ranks that have its local rank, which is usually its host's number."""
    horovod = current_job().horovod
    return horovod.cross_rank() if horovod else 0


def cross_size() -> int:
    """Return the number of ranks that have this local rank, which is usually the number of hosts."""
    horovod = current_job().horovod
    return horovod.cross_size() if horovod else 1


def is_homogeneous() -> bool:
    """Return whether every host has the same number of ranks."""
    horovod = current_job().horovod
    return bool(horovod.is_homogeneous()) if horovod else True


def rank_op(name: str | None = None) -> tf.Tensor:
    """Return `rank()` as an int32 tensor."""
    return tf.identity(rank(), name=name)


def size_op(process_set_id: int = 0, name: str | None = None) -> tf.Tensor:
    """Return `size()` as an int32 tensor."""
    if process_set_id != 0:
        raise UsageError("process_set_id: tf_examples.horovod has no process sets")
    return tf.identity(size(), name=name)


def local_rank_op(name: str | None = None) -> tf.Tensor:
    """Return `local_rank()` as an int32 tensor."""
    return tf.identity(local_rank(), name=name)


def local_size_op(name: str | None = None) -> tf.Tensor:
    """Return `local_size()` as an int32 tensor."""
    return tf.identity(local_size(), name=name)


def mpi_enabled() -> bool:
    """Return whether this job's ranks talk through MPI."""
    horovod = current_job().horovod
    return horovod is not None and bool(horovod.mpi_enabled())


def gloo_enabled() -> bool:
    """Return whether this job's ranks talk through Gloo."""
    horovod = current_job().horovod
    return horovod is not None and bool(horovod.gloo_enabled())


def mpi_threads_supported() -> bool:
    """Return whether the script may make MPI calls of its own beside this job's, as with mpi4py."""
    horovod = current_job().horovod
    if horovod is None:
        return True  # the job itself makes none
    return bool(horovod.mpi_threads_supported())


def mpi_built() -> bool:
    """Return whether Horovod is installed, and was built with MPI."""
    return has_horovod() and bool(import_horovod().mpi_built())


def gloo_built() -> bool:
    """Return whether Horovod is installed, and was built with Gloo."""
    return has_horovod() and bool(import_horovod().gloo_built())


def nccl_built() -> int:
    """Return the version of NCCL that the installed Horovod was built with, or 0."""
    return int(import_horovod().nccl_built()) if has_horovod() else 0


def ddl_built() -> bool:
    """Return whether Horovod is installed, and was built with IBM's DDL."""
    return has_horovod() and bool(import_horovod().ddl_built())


def ccl_built() -> bool:
    """Return whether Horovod is installed, and was built with oneCCL."""
    return has_horovod() and bool(import_horovod().ccl_built())


def cuda_built() -> bool:
    """Return whether Horovod is installed, and was built with CUDA."""
    return has_horovod() and bool(import_horovod().cuda_built())


def rocm_built() -> bool:
    """Return whether Horovod is installed, and was built with ROCm."""
    return has_horovod() and bool(import_horovod().rocm_built())
