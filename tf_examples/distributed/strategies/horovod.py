"""Horovod, used for collectives on plain tensors only: under Keras 3 its optimizer wrapper does not average."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType

import tensorflow as tf

from tf_examples.distributed.mpi import horovod_problem
from tf_examples.distributed.strategies.base import Strategy
from tf_examples.distributed.world import World
from tf_examples.errors import UsageError


class Horovod(Strategy):
    """One device in each process, joined by Horovod over MPI."""

    name = "horovod"

    def __init__(self, world: World, devices: Sequence[str]) -> None:
        super().__init__(world, devices)
        on_cpu = "CPU" in devices[0]
        self._hvd = start_horovod(world, on_cpu=on_cpu)
        # There Horovod's thread would wait for the other ranks on the very cores that compute.
        self.sums_while_computing = not on_cpu

    def all_sum(self, tensors: list[tf.Tensor]) -> list[tf.Tensor]:
        """Inside `run`: returns each tensor summed over all replicas."""
        if not has_grouped_sum(self._hvd):
            return sum_as_one(tensors, lambda joined: self._hvd.allreduce(joined, op=self._hvd.Sum))
        # As a group, tensors are fused the same way every step, so the rounding repeats.
        return list(self._hvd.grouped_allreduce(tensors, op=self._hvd.Sum))

    def all_gather(self, tensor: tf.Tensor) -> tf.Tensor:
        """Inside `run`: joins every replica's tensor along the first axis."""
        return self._hvd.allgather(tensor)


def has_grouped_sum(hvd: ModuleType) -> bool:
    """Whether `grouped_allreduce` runs on the device. Habana's build would copy each tensor to the host and back."""
    return "hccl_built" not in vars(hvd)


def sum_as_one(tensors: list[tf.Tensor], allreduce: Callable[[tf.Tensor], tf.Tensor]) -> list[tf.Tensor]:
    """Returns each tensor summed over the ranks, from one plain collective on all of them laid end to end.

    Args:
        tensors: They have one dtype, and any shapes.
        allreduce: Sums one vector over the ranks.
    """
    joined = tf.concat([tf.reshape(tensor, [-1]) for tensor in tensors], axis=0)
    parts = tf.split(allreduce(joined), [tf.size(tensor) for tensor in tensors])
    sums = []
    for part, tensor in zip(parts, tensors, strict=True):
        total = tf.reshape(part, tf.shape(tensor))
        total.set_shape(tensor.shape)
        sums.append(total)
    return sums


def start_horovod(world: World, *, on_cpu: bool) -> ModuleType:
    """Joins this process to the other ranks, and returns the module `horovod.tensorflow`."""
    problem = horovod_problem(world)
    if problem:
        raise UsageError(problem)
    for name, value in environment(world, on_cpu=on_cpu).items():
        os.environ.setdefault(name, value)
    # Open MPI looks for its helper programs on PATH, and this environment may not be activated.
    os.environ["PATH"] += os.pathsep + str(Path(sys.executable).parent)

    hvd = import_horovod()
    hvd.init()
    if hvd.size() != world.size:
        raise UsageError(
            f"the launcher started {world.size} ranks and Horovod sees {hvd.size()}: it was built for "
            "another MPI. Rebuild it with `tf-examples install horovod`, or use --strategy=multi_worker"
        )
    return hvd


def environment(world: World, *, on_cpu: bool) -> dict[str, str]:
    """Returns the variables that Horovod and MPI should start with. The user's own values win."""
    # The engine's watchdog reports stalls, and knows which step is allowed to be slow.
    settings = {"HOROVOD_STALL_CHECK_DISABLE": "1"}
    if on_cpu:
        # Horovod's background thread polls through MPI on the cores that compute, so it must not spin there.
        settings["OMPI_MCA_mpi_yield_when_idle"] = "1"
        settings["HOROVOD_CYCLE_TIME"] = "5"
    else:
        # Which buckets are ready together depends on timing. Joining them would change the rounding from run to run.
        settings["HOROVOD_DISABLE_GROUP_FUSION"] = "1"
    if world.on_one_host:
        # Shared memory only, so that no rank opens a port.
        settings["OMPI_MCA_pml"] = "ob1"
        settings["OMPI_MCA_btl"] = "self,vader"
        settings["OMPI_MCA_oob_tcp_if_include"] = "lo"
        settings["I_MPI_FABRICS"] = "shm"
        # Containers forbid the system call behind the default, and Open MPI then warns at every message.
        settings["OMPI_MCA_btl_vader_single_copy_mechanism"] = "none"
    if world.launcher in ("none", "tf_config"):
        # A process that mpirun did not start would start a daemon, which listens on every interface.
        settings["OMPI_MCA_ess_singleton_isolated"] = "1"
    return settings


def import_horovod() -> ModuleType:
    """Returns the module `horovod.tensorflow`, or says how to mend a build that does not load."""
    try:
        import horovod.tensorflow as hvd
    except Exception as error:  # A build for another TensorFlow fails with errors of many kinds.
        first_line, _, _ = str(error).strip().partition("\n")
        raise UsageError(
            f"Horovod does not load with TensorFlow {tf.__version__} ({first_line}); "
            "rebuild it with `tf-examples install horovod`"
        ) from error
    return hvd
