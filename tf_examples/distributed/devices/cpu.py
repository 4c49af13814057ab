"""The processor, with or without Intel's CPU plug-in."""

from __future__ import annotations

import ctypes
import os
import platform
from typing import Any

from tf_examples.distributed.devices.base import Device, Request, installed_version
from tf_examples.distributed.topology import allowed_cpus, cores_for_rank

# glibc's mallopt parameters, each with the variable and the tunable through which a user may have set it.
_MALLOC_SETTINGS = (
    (-4, 0, "MALLOC_MMAP_MAX_", "glibc.malloc.mmap_max"),
    (-1, 2**31 - 1, "MALLOC_TRIM_THRESHOLD_", "glibc.malloc.trim_threshold"),
    (-8, 1, "MALLOC_ARENA_MAX", "glibc.malloc.arena_max"),
)


class Cpu(Device):
    name = "cpu"
    strategies = ("single", "mirrored", "horovod", "multi_worker")

    def problem(self) -> str | None:
        return None

    def start(self, request: Request) -> list[str]:
        keep_freed_memory()
        return super().start(request)

    def environment(self, request: Request) -> dict[str, str]:
        threads = os.environ.get("TF_NUM_INTRAOP_THREADS") or os.environ.get("OMP_NUM_THREADS", "")
        threads = threads if threads.isdecimal() else str(cores_for_rank(request.world))
        settings = {
            "TF_NUM_INTRAOP_THREADS": threads,
            # Each op already uses every core, and running two at once only holds more memory.
            "TF_NUM_INTEROP_THREADS": "1",
        }
        if has_intel_plugin():
            # The plug-in brings its own oneDNN, on OpenMP threads.
            return {**settings, "OMP_NUM_THREADS": threads, "KMP_BLOCKTIME": "1"}
        if platform.machine() in ("x86_64", "AMD64"):
            settings["TF_ENABLE_ONEDNN_OPTS"] = "1"
        return settings

    def claim(self, tf: Any, request: Request) -> list[str]:
        count = request.num_devices or 1
        for kind in {device.device_type for device in tf.config.get_visible_devices()} - {"CPU"}:
            tf.config.set_visible_devices([], kind)
        processor = tf.config.list_physical_devices("CPU")[0]
        if count > len(tf.config.get_logical_device_configuration(processor) or [processor]):
            tf.config.set_logical_device_configuration(processor, [tf.config.LogicalDeviceConfiguration()] * count)
        return [f"/CPU:{index}" for index in range(count)]

    def notes(self, request: Request) -> list[str]:
        spare = (os.cpu_count() or 1) // request.world.local_size
        if len(allowed_cpus()) == 1 and spare > 1:
            return [f"this rank is bound to 1 core and could have {spare}; use `tf-examples launch` or --bind-to none"]
        return []


def has_intel_plugin() -> bool:
    return installed_version("intel-extension-for-tensorflow-lib") is not None


def keep_freed_memory() -> None:
    """Stop glibc from returning each large tensor to the kernel, only to fault it in again next step."""
    if platform.libc_ver()[0] != "glibc":
        return
    for parameter, value, variable, tunable in _MALLOC_SETTINGS:
        if variable not in os.environ and tunable not in os.environ.get("GLIBC_TUNABLES", ""):
            ctypes.CDLL(None).mallopt(parameter, value)
