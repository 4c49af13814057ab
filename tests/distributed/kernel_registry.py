"""Runs in a vendor's environment: `kernel_registry.py DEVICE FILE` writes the kernels of that device as JSON.

Each op has a list of kernels, and each kernel maps an attribute to the dtypes that it takes there.
"""

import ctypes
import json
import os
import sys
from pathlib import Path

import tensorflow as tf
from tensorflow.python.framework.kernels import get_all_registered_kernels

GAUDI_2 = 4  # in SynapseAI's enum synDeviceType


def register_habanas_kernels():
    """The library adds most of its kernels once it knows the card's generation. Here we tell it, in a card's place."""
    (path,) = Path(sys.prefix).glob("lib/*/site-packages/habana_frameworks/tensorflow/*/lib/*/habana_device.so*")
    tf.load_library(str(path))
    library = ctypes.CDLL(str(path))
    instance = library._ZN14tensorflow_hpu8multigen15OpRegistrarData11GetInstanceEv
    instance.restype = ctypes.c_void_p
    library._ZN14tensorflow_hpu8multigen15OpRegistrarData5BuildE13synDeviceType(ctypes.c_void_p(instance()), GAUDI_2)


def kernels_of(device):
    found = {}
    registered = get_all_registered_kernels().kernel
    assert any(kernel.device_type == device and kernel.op == "Conv2D" for kernel in registered)
    for kernel in registered:
        if kernel.device_type in (device, "DEFAULT") and not kernel.label:
            dtypes = {constraint.name: list(constraint.allowed_values.list.type) for constraint in kernel.constraint}
            found.setdefault(kernel.op, []).append(dtypes)
    return found


if __name__ == "__main__":
    device, file = sys.argv[1:]
    if device == "HPU":
        register_habanas_kernels()
    if device == "XPU":
        import horovod.tensorflow  # noqa: F401
    Path(file).write_text(json.dumps(kernels_of(device)))
    os._exit(0)  # without a card, Habana's library does not end cleanly
