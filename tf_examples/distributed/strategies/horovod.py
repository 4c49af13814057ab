"""Horovod, for collectives on plain tensors only: under Keras 3 its optimizer wrapper does not average."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from pathlib import Path

import tensorflow as tf

from tf_examples.distributed.strategies.base import Strategy
from tf_examples.distributed.world import World
from tf_examples.errors import UsageError


class Horovod(Strategy):
    name = "horovod"

    def __init__(self, world: World, devices: Sequence[str]) -> None:
        super().__init__(world, devices)
        for name, value in environment(world, on_cpu="CPU" in devices[0]).items():
            os.environ.setdefault(name, value)
        # Without mpirun, Open MPI starts its own daemon, and looks for it on PATH.
        os.environ["PATH"] += os.pathsep + str(Path(sys.executable).parent)
        try:
            import horovod.tensorflow as hvd
        except Exception as error:
            raise UsageError(
                f"Horovod does not load with TensorFlow {tf.__version__} ({str(error).strip().splitlines()[0]}); "
                "rebuild it with `tf-examples install horovod`"
            ) from error
        hvd.init()
        if hvd.size() != world.size:
            raise UsageError(
                f"the launcher started {world.size} ranks and Horovod sees {hvd.size()}: it was built for another MPI. "
                "Rebuild it with `tf-examples install horovod`, or use --strategy=multi_worker"
            )
        self._hvd = hvd

    def all_sum(self, tensors: list[tf.Tensor]) -> list[tf.Tensor]:
        # As a group, tensors are fused the same way every step, so the rounding repeats.
        return list(self._hvd.grouped_allreduce(tensors, op=self._hvd.Sum))

    def all_gather(self, tensor: tf.Tensor) -> tf.Tensor:
        return self._hvd.allgather(tensor)


def environment(world: World, *, on_cpu: bool) -> dict[str, str]:
    # The engine's watchdog reports stalls, and knows which step is allowed to be slow.
    settings = {"HOROVOD_STALL_CHECK_DISABLE": "1"}
    if on_cpu:
        # Horovod's background thread polls through MPI on the cores that compute; it must not spin there.
        settings |= {"OMPI_MCA_mpi_yield_when_idle": "1", "HOROVOD_CYCLE_TIME": "5"}
    if world.on_one_host:
        settings |= {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,vader", "OMPI_MCA_oob_tcp_if_include": "lo"}
        # Containers forbid the system call behind the default, and Open MPI then warns at every message.
        settings |= {"OMPI_MCA_btl_vader_single_copy_mechanism": "none", "I_MPI_FABRICS": "shm"}
    if world.launcher in ("none", "tf_config"):
        # A process that mpirun did not start would start a daemon, which listens on every interface.
        settings["OMPI_MCA_ess_singleton_isolated"] = "1"
    return settings
