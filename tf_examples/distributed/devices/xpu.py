"""Intel GPUs, through Intel Extension for TensorFlow.

The plug-in loads itself with TensorFlow. Its Python package fails under Keras 3, so it is never imported, which also
rules out its all-reduce for tf.distribute.
"""

from __future__ import annotations

import os
import sys
from pathlib import Path

from tf_examples.distributed.devices.base import Device, Request, installed_version

DRM_FOLDER = Path("/sys/class/drm")
_INTEL_VENDOR = "0x8086"


class Xpu(Device):
    name = "xpu"
    strategies = ("single", "horovod")
    visibility_variable = "ZE_AFFINITY_MASK"

    def problem(self) -> str | None:
        # The last part of the library's version is 2 for the XPU build and 0 for the CPU build.
        library = installed_version("intel-extension-for-tensorflow-lib")
        if library is None or library.endswith(".0"):
            return "Intel's XPU plug-in is not installed; `launch/env.sh xpu` builds an environment with it"
        vendors = [file.read_text().strip() for file in DRM_FOLDER.glob("renderD*/device/vendor")]
        if _INTEL_VENDOR not in vendors and not Path("/dev/dxg").exists():
            return f"no Intel GPU is listed in {DRM_FOLDER}; install its driver, or use --device=cpu"
        return None

    def environment(self, request: Request) -> dict[str, str]:
        # Each tile is a device, so that each gets a rank.
        settings = {"ZE_FLAT_DEVICE_HIERARCHY": "FLAT"}
        opencl = Path(sys.prefix, "lib", "libintelocl.so")
        if opencl.exists():
            settings["OCL_ICD_FILENAMES"] = str(opencl)
        if request.dtype != "fp32" and _converts_graphs():
            settings["ITEX_AUTO_MIXED_PRECISION_DATA_TYPE"] = {"bf16": "BFLOAT16", "fp16": "FLOAT16"}[request.dtype]
        return settings

    def keras_policy(self, dtype: str) -> str:
        return "float32" if _converts_graphs() else super().keras_policy(dtype)


def _converts_graphs() -> bool:
    """Whether the user chose the plug-in's own mixed precision, which replaces Keras's."""
    return os.environ.get("ITEX_AUTO_MIXED_PRECISION") == "1"
