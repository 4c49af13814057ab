"""Single, mirrored, multi-worker and Horovod training behind one interface, `base.Strategy`.

This file only chooses among them, which must happen before TensorFlow is imported. `connect.py` creates the choice.
"""

from __future__ import annotations

import importlib.util
from collections.abc import Sequence

from tf_examples.distributed.devices.gpu import horovod_has_nccl
from tf_examples.distributed.mpi import horovod_problem
from tf_examples.distributed.world import World
from tf_examples.errors import UsageError

_FOR_ONE_PROCESS = ("single", "mirrored")


def has_horovod() -> bool:
    """Whether Horovod is installed. This does not import it."""
    return importlib.util.find_spec("horovod") is not None


def choose_strategy(asked: str, world: World, device: str, supported: Sequence[str], num_devices: int | None) -> str:
    """Returns the name of the strategy to use. It is never one under which each rank would train its own copy.

    Args:
        asked: The value of `--strategy`, which may be "auto".
        world: This process's place in the job.
        device: The name of the kind of device.
        supported: The strategies that run on that device, the preferred ones first.
        num_devices: The value of `--num_devices`, if it was given.

    Example:
        choose_strategy("auto", World(), "cpu", Cpu.strategies, num_devices=2)  # "mirrored"
    """
    if asked != "auto":
        name = asked
    elif world.size == 1:
        name = _for_one_process(device, num_devices)
    else:
        name = _for_several_processes(world, device, supported)

    check_strategy(name, world.size, device, supported, num_devices)
    if name == "horovod" and not has_horovod():
        raise UsageError("the horovod strategy needs Horovod; run `tf-examples install horovod`")
    if name == "horovod" and world.size > 1 and world.launcher == "tf_config":
        raise UsageError("the horovod strategy needs mpirun; use `tf-examples launch --via=mpirun`")
    return name


def check_strategy(name: str, ranks: int, device: str, supported: Sequence[str], num_devices: int | None) -> None:
    """Refuses a strategy that cannot run on so many ranks of this kind of device, whatever is installed."""
    if name not in supported:
        raise UsageError(f"the {name} strategy does not run on {device}; use --strategy={' or '.join(supported)}")
    if ranks > 1 and name in _FOR_ONE_PROCESS:
        raise UsageError(
            f"--strategy={name} is for one process, and this job has {ranks}, which would each train a separate "
            "copy; use --strategy=horovod or multi_worker"
        )
    if (num_devices or 1) > 1 and name != "mirrored":
        raise UsageError(
            f"--num_devices={num_devices} needs the mirrored strategy in one process; {name} uses one device a "
            f"process: tf-examples launch --np={num_devices} -- train ..."
        )


def _for_one_process(device: str, num_devices: int | None) -> str:
    if num_devices is None:
        # A process that has the host's GPUs to itself uses all of them.
        return "mirrored" if device == "gpu" else "single"
    return "mirrored" if num_devices > 1 else "single"


def _for_several_processes(world: World, device: str, supported: Sequence[str]) -> str:
    # Without NCCL, Horovod would carry a GPU's gradients through the host.
    can_use_horovod = world.uses_mpirun and has_horovod() and (device != "gpu" or horovod_has_nccl())
    candidates = [name for name in supported if name not in _FOR_ONE_PROCESS]
    for name in candidates:
        if name != "horovod" or (can_use_horovod and not horovod_problem(world)):
            return name
    # Nothing can run. The caller's checks then say what the preferred strategy lacks.
    return candidates[0]
