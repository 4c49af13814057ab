"""NVIDIA cards, and AMD cards under a ROCm build of TensorFlow."""

from __future__ import annotations

import importlib.util
import mmap
import os
from pathlib import Path
from typing import Any

from tf_examples.distributed.devices.base import Device, Request, import_tensorflow, quiet_start

# NVIDIA's driver, AMD's, and the one through which Windows lends a card to Linux.
DRIVER_FILES = (Path("/dev/nvidiactl"), Path("/dev/kfd"), Path("/dev/dxg"))


class Gpu(Device):
    """The cards that TensorFlow itself supports."""

    name = "gpu"
    strategies = ("single", "mirrored", "horovod", "multi_worker")
    jit_by_default = True
    visibility_variable = "CUDA_VISIBLE_DEVICES"

    def problem(self) -> str | None:
        """Looks for a driver, and for a variable that hides every card."""
        if not any(file.exists() for file in DRIVER_FILES):
            return "no GPU driver is loaded (there is no /dev/nvidiactl); install it, or use --device=cpu"
        if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
            return "CUDA_VISIBLE_DEVICES hides every card; unset it, or use --device=cpu"
        return None

    def is_usable(self) -> bool:
        """Asks TensorFlow. A driver is not enough: it also needs the CUDA libraries, and only it can tell."""
        if self.problem():
            return False
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # too late afterwards, should the answer be no
        with quiet_start():
            return bool(import_tensorflow().config.get_visible_devices("GPU"))

    def environment(self, request: Request) -> dict[str, str]:
        """Gives kernel launches threads of their own, so that the input pipeline cannot delay them."""
        settings = {"TF_GPU_THREAD_MODE": "gpu_private"}
        if request.world.on_one_host:
            # NCCL opens sockets to set itself up, even among the cards of one process.
            settings["NCCL_SOCKET_IFNAME"] = "lo"
        return settings

    def claim(self, tf: Any, request: Request) -> list[str]:
        """Takes this process's cards, and decides whether their matrix products may use TF32."""
        names = super().claim(tf, request)
        # TF32 keeps 10 bits of each factor, which is right for speed and wrong for comparing runs.
        override = os.environ.get("NVIDIA_TF32_OVERRIDE")
        use_tf32 = not request.deterministic if override is None else override != "0"
        tf.config.experimental.enable_tensor_float_32_execution(use_tf32)
        return names

    def multi_worker_strategy(self, tf: Any) -> Any:
        """Returns TensorFlow's multi-worker strategy, with NCCL for the collectives."""
        nccl = tf.distribute.experimental.CommunicationImplementation.NCCL
        options = tf.distribute.experimental.CommunicationOptions(implementation=nccl)
        return tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)

    def notes(self, request: Request) -> list[str]:
        """Warns of a Horovod that cannot sum on the cards."""
        if request.strategy == "horovod" and request.world.size > 1 and not horovod_has_nccl():
            return [
                "this Horovod has no NCCL, so gradients may travel through the host; use --strategy=multi_worker, "
                "or run `tf-examples install horovod` with nvcc on PATH"
            ]
        return []


def horovod_has_nccl() -> bool:
    """Whether Horovod is installed, and was built with NCCL. Importing it would import TensorFlow too early."""
    package = importlib.util.find_spec("horovod")
    if package is None or package.origin is None:
        return False
    for library in Path(package.origin).parent.glob("tensorflow/mpi_lib*.so"):
        with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
            if contents.find(b"ncclAllReduce") >= 0:
                return True
    return False
