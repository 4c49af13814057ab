"""The processor, with or without Intel's CPU plug-in."""

from __future__ import annotations

import ctypes
import os
import platform
from typing import Any, NamedTuple

from tf_examples.distributed.devices.base import Device, Request, installed_version
from tf_examples.distributed.devices.errors import devices_already_fixed
from tf_examples.distributed.topology import allowed_cpus, cores_for_rank


class _MallocSetting(NamedTuple):
    """A parameter of glibc's `mallopt`, and the two ways in which a user may have set it already."""

    parameter: int
    value: int
    variable: str
    tunable: str


_MALLOC_SETTINGS = (
    _MallocSetting(parameter=-4, value=0, variable="MALLOC_MMAP_MAX_", tunable="glibc.malloc.mmap_max"),
    _MallocSetting(
        parameter=-1, value=2**31 - 1, variable="MALLOC_TRIM_THRESHOLD_", tunable="glibc.malloc.trim_threshold"
    ),
    _MallocSetting(parameter=-8, value=1, variable="MALLOC_ARENA_MAX", tunable="glibc.malloc.arena_max"),
)


class Cpu(Device):
    """The host's processor. The mirrored strategy splits it into several logical devices."""

    name = "cpu"
    strategies = ("single", "mirrored", "horovod", "multi_worker")

    def problem(self) -> str | None:
        """Returns None, since there is always a processor."""
        return None

    def start(self, request: Request) -> list[str]:
        """Tunes the memory allocator, and then starts as every device does."""
        keep_freed_memory()
        return super().start(request)

    def environment(self, request: Request) -> dict[str, str]:
        """Sizes the thread pools to this rank's cores, and chooses the oneDNN library."""
        threads = os.environ.get("TF_NUM_INTRAOP_THREADS") or os.environ.get("OMP_NUM_THREADS", "")
        if not threads.isdecimal():
            threads = str(cores_for_rank(request.world))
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
        """Hides every card from TensorFlow, and makes sure that there are enough logical CPUs."""
        count = request.num_devices or 1
        _hide_cards(tf)
        _split_processor(tf, count)
        return [f"/CPU:{index}" for index in range(count)]

    def notes(self, request: Request) -> list[str]:
        """Warns a rank that its launcher has bound to one core of many."""
        fair_share = (os.cpu_count() or 1) // request.world.local_size
        if len(allowed_cpus()) > 1 or fair_share <= 1:
            return []
        return [f"this rank is bound to 1 core and could have {fair_share}; use `tf-examples launch` or --bind-to none"]


def has_intel_plugin() -> bool:
    """Whether Intel Extension for TensorFlow is installed."""
    return installed_version("intel-extension-for-tensorflow-lib") is not None


def keep_freed_memory() -> None:
    """Stops glibc from returning each large tensor to the kernel, only to fault it in again at the next step."""
    library, _version = platform.libc_ver()
    if library != "glibc":
        return
    for setting in _MALLOC_SETTINGS:
        user_chose = setting.variable in os.environ or setting.tunable in os.environ.get("GLIBC_TUNABLES", "")
        if not user_chose:
            ctypes.CDLL(None).mallopt(setting.parameter, setting.value)


def _hide_cards(tf: Any) -> None:
    """TensorFlow would place on a visible card whatever is not placed explicitly."""
    kinds = {device.device_type for device in tf.config.get_visible_devices()}
    for kind in sorted(kinds - {"CPU"}):
        try:
            tf.config.set_visible_devices([], kind)
        except RuntimeError as error:
            raise devices_already_fixed(f"a {kind}", "the CPU alone", f"pass device='{kind.lower()}'") from error


def _split_processor(tf: Any, count: int) -> None:
    processor = tf.config.list_physical_devices("CPU")[0]
    existing = len(tf.config.get_logical_device_configuration(processor) or [processor])
    if count <= existing:
        return
    try:
        tf.config.set_logical_device_configuration(processor, [tf.config.LogicalDeviceConfiguration()] * count)
    except RuntimeError as error:
        raise devices_already_fixed(f"{existing} CPU device(s)", str(count), f"pass num_devices={existing}") from error
