"""Single, mirrored, multi-worker and Horovod behind one interface.

This file only chooses among them, before TensorFlow is imported.
"""

from __future__ import annotations

import importlib.util
from collections.abc import Sequence

from tf_examples.distributed.world import World
from tf_examples.errors import UsageError


def has_horovod() -> bool:
    return importlib.util.find_spec("horovod") is not None


def choose_strategy(asked: str, world: World, device: str, supported: Sequence[str], num_devices: int | None) -> str:
    """Never returns a strategy under which several ranks would each train their own copy."""
    name = _automatic(world, device, supported, num_devices) if asked == "auto" else asked
    if name not in supported:
        raise UsageError(f"the {name} strategy does not run on {device}; use --strategy={' or '.join(supported)}")
    if world.size > 1 and name in ("single", "mirrored"):
        raise UsageError(
            f"--strategy={name} is for one process, and this job has {world.size}, which would each train a separate "
            "copy; use --strategy=horovod or multi_worker"
        )
    if (num_devices or 1) > 1 and name != "mirrored":
        raise UsageError(
            f"--num_devices={num_devices} needs the mirrored strategy in one process; {name} uses one device a "
            f"process: tf-examples launch --np={num_devices} -- train ..."
        )
    if name == "horovod" and not has_horovod():
        raise UsageError("the horovod strategy needs Horovod; run `tf-examples install horovod`")
    if name == "horovod" and world.size > 1 and world.launcher == "tf_config":
        raise UsageError("the horovod strategy needs mpirun; use `tf-examples launch --via=mpirun`")
    return name


def _automatic(world: World, device: str, supported: Sequence[str], num_devices: int | None) -> str:
    if world.size == 1:
        every_card = num_devices is None and device == "gpu"
        return "mirrored" if every_card or (num_devices or 1) > 1 else "single"
    candidates = [name for name in supported if name in ("horovod", "multi_worker")]
    ready = [name for name in candidates if name != "horovod" or (world.uses_mpirun and has_horovod())]
    return (ready or candidates)[0]
