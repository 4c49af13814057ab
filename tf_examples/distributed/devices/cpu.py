"""The processor, with or without Intel's CPU plug-in."""

from __future__ import annotations

import os
import platform
from typing import Any

from tf_examples.distributed.devices.base import Device, Request, installed_version
from tf_examples.distributed.devices.errors import devices_already_fixed
from tf_examples.distributed.devices.heap import tune_heap
from tf_examples.distributed.topology import allowed_cpus, cores_for_rank, has_bfloat16_instructions


class Cpu(Device):
    """The host's processor. The mirrored strategy splits it into several logical devices."""

    name = "cpu"
    strategies = ("single", "mirrored", "horovod", "multi_worker")

    def problem(self) -> str | None:
        """Returns None, since there is always a processor."""
        return None

    def start(self, request: Request) -> list[str]:
        """Tunes the memory allocator, and then starts as every device does."""
        tune_heap()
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
        """Warns of a precision that is slower here than float32, and of a rank that is bound to one core of many."""
        notes = []
        if request.dtype == "fp16" or (request.dtype == "bf16" and not has_bfloat16_instructions()):
            notes.append(
                f"{request.dtype} is slower than fp32 on this processor, which computes it in fp32 and then rounds; "
                "only bf16 with AVX-512 BF16 or AMX is computed natively"
            )
        fair_share = (os.cpu_count() or 1) // request.world.local_size
        if len(allowed_cpus()) == 1 and fair_share > 1:
            notes.append(
                f"this rank is bound to 1 core and could have {fair_share}; use `tf-examples launch` or --bind-to none"
            )
        return notes


def has_intel_plugin() -> bool:
    """Whether Intel Extension for TensorFlow is installed."""
    return installed_version("intel-extension-for-tensorflow-lib") is not None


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
