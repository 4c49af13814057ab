"""CPU, GPU, XPU and HPU behind one interface. Importing this package does not import TensorFlow."""

from __future__ import annotations

from tf_examples.distributed.devices.base import Device
from tf_examples.distributed.devices.cpu import Cpu
from tf_examples.distributed.devices.gpu import Gpu
from tf_examples.distributed.devices.hpu import Hpu
from tf_examples.distributed.devices.xpu import Xpu

# In the order that `auto` tries them.
KINDS: dict[str, type[Device]] = {"hpu": Hpu, "xpu": Xpu, "gpu": Gpu, "cpu": Cpu}


def choose_device(name: str) -> Device:
    if name != "auto":
        return KINDS[name]()
    return next(device for device in (kind() for kind in KINDS.values()) if device.is_usable())
