"""Intel GPUs, through Intel Extension for TensorFlow.

The plug-in loads itself with TensorFlow. Its Python package fails under Keras 3, so it is never imported, which also
rules out its all-reduce for tf.distribute.
"""

from __future__ import annotations

import os
import sys
from pathlib import Path

from tf_examples.distributed.devices.base import Device, Request, exported_earlier, installed_version
from tf_examples.distributed.devices.errors import devices_already_fixed

DRM_FOLDER = Path("/sys/class/drm")

_INTEL_VENDOR = "0x8086"
# Under Windows, Linux sees this in place of the cards' own files.
_WINDOWS_DRIVER = Path("/dev/dxg")
_CONVERSION_VARIABLE = "ITEX_AUTO_MIXED_PRECISION_DATA_TYPE"
_CONVERSION_TYPES = {"bf16": "BFLOAT16", "fp16": "FLOAT16"}
# The plug-in's mixed precision knows no scope that keeps float32, only lists of ops. With these taken off its lists,
# it converts no op that adds up a gradient or a statistic, joins them for the reduction, or updates a weight.
_JOINING_OPS = "ConcatV2,Pack,Reshape,Slice,Squeeze,Tile,Transpose,Unpack"
_FLOAT32_OPS = {
    "ITEX_AUTO_MIXED_PRECISION_ALLOWLIST_REMOVE": _JOINING_OPS,
    "ITEX_AUTO_MIXED_PRECISION_INFERLIST_REMOVE": "Add,AddN,AddV2,Mul,RealDiv,Reciprocal,Sqrt,Sub,_ITEXFusedBinary",
    "ITEX_AUTO_MIXED_PRECISION_CLEARLIST_REMOVE": "ConcatV2,Maximum,Minimum,Pack,Select,SelectV2",
}


class Xpu(Device):
    """One tile of an Intel GPU in each process."""

    name = "xpu"
    strategies = ("single", "horovod")
    visibility_variable = "ZE_AFFINITY_MASK"

    def problem(self) -> str | None:
        """Looks for the XPU build of the plug-in, and for an Intel card."""
        # The last part of the library's version is 2 for the XPU build and 0 for the CPU build.
        version = installed_version("intel-extension-for-tensorflow-lib")
        if version is None or version.endswith(".0"):
            return "Intel's XPU plug-in is not installed; `launch/env.sh xpu` builds an environment with it"
        vendors = [file.read_text().strip() for file in DRM_FOLDER.glob("renderD*/device/vendor")]
        if _INTEL_VENDOR not in vendors and not _WINDOWS_DRIVER.exists():
            return f"no Intel GPU is listed in {DRM_FOLDER}; install its driver, or use --device=cpu"
        return None

    def environment(self, request: Request) -> dict[str, str]:
        """Makes each tile a device, so that each gets a rank, and sets the plug-in's own mixed precision."""
        settings = {"ZE_FLAT_DEVICE_HIERARCHY": "FLAT"}
        opencl = Path(sys.prefix, "lib", "libintelocl.so")
        if opencl.exists():
            settings["OCL_ICD_FILENAMES"] = str(opencl)
        if _converts_graphs():
            wanted = _CONVERSION_TYPES.get(request.dtype)
            earlier = exported_earlier(_CONVERSION_VARIABLE)
            if earlier and earlier != wanted:
                state = f"an XPU that converts graphs to {earlier}"
                raise devices_already_fixed(state, request.dtype, "keep the first run's dtype")
            if wanted:
                settings[_CONVERSION_VARIABLE] = wanted
        return settings

    def load_plugin(self) -> None:
        """Keeps sums and updates in float32, should the plug-in convert graphs. It reads these for each graph."""
        for name, ops in _FLOAT32_OPS.items():
            os.environ.setdefault(name, ops)

    def notes(self, request: Request) -> list[str]:
        """Warns where the user's own variable overrules `--dtype`."""
        if request.dtype == "fp32" and _converts_graphs():
            return ["ITEX_AUTO_MIXED_PRECISION is set, so this fp32 run computes in 16 bits; unset it"]
        return []

    def keras_policy(self, dtype: str) -> str:
        """Keeps Keras in float32 while the plug-in converts the graph."""
        return "float32" if _converts_graphs() else super().keras_policy(dtype)


def _converts_graphs() -> bool:
    """Whether the user chose the plug-in's own mixed precision, which replaces Keras's."""
    return os.environ.get("ITEX_AUTO_MIXED_PRECISION") == "1"
