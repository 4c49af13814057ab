"""CPU, GPU, XPU and HPU behind one interface, `base.Device`. Importing this package does not import TensorFlow."""

from __future__ import annotations

from tf_examples.distributed.devices.base import Device
from tf_examples.distributed.devices.cpu import Cpu
from tf_examples.distributed.devices.gpu import Gpu
from tf_examples.distributed.devices.hpu import Hpu
from tf_examples.distributed.devices.xpu import Xpu

# In the order in which `auto` tries them.
KINDS: dict[str, type[Device]] = {"hpu": Hpu, "xpu": Xpu, "gpu": Gpu, "cpu": Cpu}


def choose_device(name: str) -> Device:
    """Returns the kind of device that `--device` names, not yet started.

    Args:
        name: A key of `KINDS`, or "auto" for the first of them that this process can use.

    Example:
        device = choose_device("auto")
        names = device.start(request)  # such as ["/GPU:0"]
    """
    if name != "auto":
        return KINDS[name]()
    devices = [kind() for kind in KINDS.values()]
    return next(device for device in devices if device.is_usable())
