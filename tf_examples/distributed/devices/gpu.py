"""NVIDIA cards, and AMD cards under a ROCm build of TensorFlow."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from tf_examples.distributed.devices.base import Device, Request, import_tensorflow, quiet_start

DRIVER_FILES = (Path("/dev/nvidiactl"), Path("/dev/kfd"), Path("/dev/dxg"))


class Gpu(Device):
    name = "gpu"
    # Horovod comes last: its NCCL build does not compile against current TensorFlow.
    strategies = ("single", "mirrored", "multi_worker", "horovod")
    jit_by_default = True
    visibility_variable = "CUDA_VISIBLE_DEVICES"

    def problem(self) -> str | None:
        if not any(file.exists() for file in DRIVER_FILES):
            return "no GPU driver is loaded (there is no /dev/nvidiactl); install it, or use --device=cpu"
        if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
            return "CUDA_VISIBLE_DEVICES hides every card; unset it, or use --device=cpu"
        return None

    def is_usable(self) -> bool:
        """A driver is not enough: TensorFlow also needs the CUDA libraries, and only it can tell."""
        if self.problem():
            return False
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # too late afterwards, should the answer be no
        with quiet_start():
            return bool(import_tensorflow().config.list_physical_devices("GPU"))

    def environment(self, request: Request) -> dict[str, str]:
        # Kernel launches get threads of their own, so that the input pipeline cannot delay them.
        settings = {"TF_GPU_THREAD_MODE": "gpu_private"}
        if request.world.size > 1 and request.world.on_one_host:
            settings["NCCL_SOCKET_IFNAME"] = "lo"
        return settings

    def claim(self, tf: Any, request: Request) -> list[str]:
        names = super().claim(tf, request)
        # TF32 keeps 10 bits of each factor: right for speed, wrong for comparing runs.
        tf32 = os.environ.get("NVIDIA_TF32_OVERRIDE", "0" if request.deterministic else "1") != "0"
        tf.config.experimental.enable_tensor_float_32_execution(tf32)
        return names

    def multi_worker_strategy(self, tf: Any) -> Any:
        experimental = tf.distribute.experimental
        nccl = experimental.CommunicationOptions(implementation=experimental.CommunicationImplementation.NCCL)
        return tf.distribute.MultiWorkerMirroredStrategy(communication_options=nccl)
