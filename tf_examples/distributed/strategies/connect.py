"""Creates the chosen strategy, which joins this process to the other ranks."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from tf_examples.console import warn
from tf_examples.distributed import rendezvous
from tf_examples.distributed.devices.base import Device, quiet_start
from tf_examples.distributed.world import OPEN_PORTS_VARIABLE, World, has_tf_config, open_ports_allowed
from tf_examples.errors import RunError, UsageError

# Each function imports what it needs, so that this module can be imported before the device has started TensorFlow.
if TYPE_CHECKING:
    from tf_examples.distributed.strategies.base import Strategy


def connect(name: str, world: World, device: Device, devices: list[str], timeout: float) -> Strategy:
    """Starts TensorFlow's runtime and waits for the other ranks. A process can join a job only once.

    Args:
        name: The strategy, as `choose_strategy` returns it.
        world: This process's place in the job.
        device: The kind of device, already started.
        devices: The TensorFlow names that `device.start` returned.
        timeout: The seconds to wait for the other ranks.

    Returns:
        The strategy, ready for collectives.

    Example:
        strategy = connect("single", World(), device, device.start(request), timeout=300)
    """
    from tf_examples.distributed.strategies.base import Strategy
    from tf_examples.distributed.strategies.distribute import Mirrored
    from tf_examples.distributed.strategies.horovod import Horovod

    if name == "horovod":
        return Horovod(world, devices)
    if name == "multi_worker":
        if world.on_one_host and not open_ports_allowed():
            return _connect_on_this_host(world, device, devices, timeout)
        return _connect_over_the_network(world, device, devices, timeout)
    with quiet_start():
        _start_runtime()
        return Mirrored(world, devices) if name == "mirrored" else Strategy(world, devices)


def _start_runtime() -> None:
    """TensorFlow prints notices at its first operation. This brings them forward, to where they are held back."""
    import tensorflow as tf

    tf.config.list_logical_devices()


def _connect_on_this_host(world: World, device: Device, devices: list[str], timeout: float) -> Strategy:
    from tf_examples.distributed.strategies.shared_memory import OnlyWorker, SharedMemoryWorkers

    with quiet_start():
        _start_runtime()
    if world.size == 1:
        return OnlyWorker(world, devices)
    if device.name != "cpu":
        warn(
            f"the ranks sum gradients in the host's memory, which is slower than the {device.name} cards' own links. "
            "Those need TensorFlow's server, which listens on every interface without a password; on a network that "
            f"you trust, allow it with {OPEN_PORTS_VARIABLE}=1"
        )
    return SharedMemoryWorkers(world, devices, timeout)


def _connect_over_the_network(world: World, device: Device, devices: list[str], timeout: float) -> Strategy:
    import tensorflow as tf

    from tf_examples.distributed.strategies.distribute import MultiWorker

    if world.size > 1 and not has_tf_config():
        addresses = rendezvous.worker_addresses(world, timeout)
        os.environ["TF_CONFIG"] = rendezvous.tf_config(addresses, world.rank)
    with quiet_start():
        try:
            return MultiWorker(world, devices, device.multi_worker_strategy(tf))
        except RuntimeError as error:
            raise UsageError(
                f"multi_worker must start before any TensorFlow or Keras operation ({error}). Start Python again and "
                "call tf_examples.init() first, or give `train` functions that make the model and the data set"
            ) from error
        except tf.errors.OpError as error:
            raise RunError(f"the {world.size} ranks could not connect: {error.message}") from error
