"""Joining the job and leaving it."""

from __future__ import annotations

import os
from collections.abc import Sequence

from tf_examples import private_apis
from tf_examples.console import warn
from tf_examples.distributed.devices import choose_device
from tf_examples.distributed.leaving import end_job_on_uncaught_exception
from tf_examples.distributed.mpi import horovod_problem
from tf_examples.distributed.strategies import has_horovod
from tf_examples.distributed.strategies.base import Strategy
from tf_examples.distributed.strategies.horovod import import_horovod, start_horovod
from tf_examples.distributed.strategies.shared_memory import SharedMemoryWorkers
from tf_examples.distributed.world import World, discover
from tf_examples.errors import UsageError
from tf_examples.horovod.batch_norm import moments_over_ranks
from tf_examples.horovod.job import Job, current_job, is_initialized, set_job, size
from tf_examples.horovod.transports import HorovodTransport, Transport

_CONNECT_SECONDS = 300
# A strategy must be given a device, but its collectives run wherever the script's tensors are.
_ANY_DEVICE = ("/CPU:0",)
# Launchers that only Horovod understands set one of these: `horovodrun --gloo`, and other MPIs.
_OTHER_LAUNCHERS_VARIABLES = ("HOROVOD_SIZE", "PMI_SIZE", "PMIX_RANK")
_INSTALL = "run `tf-examples install horovod`, and start the job with mpirun"


def init(comm: object = None, process_sets: Sequence[object] | None = None) -> None:
    """Join the job that the launcher started, or make this process a job of one rank. A second call does nothing.

    It runs no TensorFlow operation, so a script can go on to choose its device with `tf.config.set_visible_devices`.

    Args:
        comm: Must be None. A job cannot be a part of the launched ranks.
        process_sets: Must be None or empty.

    Example:
        hvd.init()
        gpus = tf.config.list_physical_devices("GPU")
        if gpus:
            tf.config.set_visible_devices(gpus[hvd.local_rank()], "GPU")
    """
    if comm is not None:
        raise UsageError("hvd.init(comm=...) is not supported; the job is all the ranks that the launcher started")
    if process_sets:
        raise UsageError("hvd.init(process_sets=...) is not supported; every collective joins all ranks")
    if os.environ.get("HOROVOD_ELASTIC", "0") != "0":
        raise UsageError("HOROVOD_ELASTIC is set, but elastic training is not supported; start a fixed number of ranks")
    if is_initialized():
        return
    end_job_on_uncaught_exception()
    set_job(_connect(discover()))
    if size() > 1:
        # XLA cannot compile a collective, and Keras would choose XLA on any accelerator.
        private_apis.set_automatic_xla(allowed=False)
        private_apis.set_synchronised_moments(moments_over_ranks)


def shutdown() -> None:
    """Leave the job. A script need not call this."""
    if not is_initialized():
        return
    horovod = current_job().horovod
    if horovod:
        horovod.shutdown()
    private_apis.set_automatic_xla(allowed=True)
    private_apis.set_synchronised_moments(None)
    set_job(None)


def _connect(world: World) -> Job:
    device = choose_device("auto")
    device.load_plugin()
    if world.launcher == "none" and any(name in os.environ for name in _OTHER_LAUNCHERS_VARIABLES):
        return _connect_under_another_launcher()
    if world.size == 1:
        return Job(Transport(Strategy(world, _ANY_DEVICE)))

    # One host can do without a Horovod that was built for another MPI.
    if has_horovod() and world.launcher != "tf_config" and not (world.on_one_host and horovod_problem(world)):
        # A user's own loop has no watchdog, so Horovod keeps reporting the ranks that it waits for.
        os.environ.setdefault("HOROVOD_STALL_CHECK_DISABLE", "0")
        horovod = start_horovod(world, on_cpu=device.name == "cpu")
        return Job(HorovodTransport(horovod), horovod)

    if not world.on_one_host:
        raise UsageError(f"tf_examples.horovod needs Horovod for a job on several hosts; {_INSTALL}")
    if device.name != "cpu" and world.rank == 0:
        warn(f"the ranks sum gradients in the host's memory. To use Horovod, {_INSTALL}")
    return Job(Transport(SharedMemoryWorkers(world, _ANY_DEVICE, _CONNECT_SECONDS)))


def _connect_under_another_launcher() -> Job:
    """Taking such a process to be alone would train as many unrelated models as there are ranks."""
    if not has_horovod():
        raise UsageError(f"only Horovod can join the ranks of this launcher; {_INSTALL}")
    horovod = import_horovod()
    horovod.init()
    return Job(HorovodTransport(horovod), horovod)
