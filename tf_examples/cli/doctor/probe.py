"""The doctor's child process, which starts TensorFlow on one kind of device.

    python -m tf_examples.cli.doctor.probe DEVICE

It prints fields of `checks.ProbeReport` as lines of JSON, each as soon as it is known, since the next step may kill it.
"""

from __future__ import annotations

import json
import os
import sys
from typing import Any

from tf_examples.distributed.devices import KINDS
from tf_examples.distributed.devices.base import Request, installed_version
from tf_examples.distributed.strategies import has_horovod
from tf_examples.distributed.world import World
from tf_examples.errors import Failure, RunError
from tf_examples.files import default_cache_dir

_MATRIX_SIZE = 8


def main(name: str) -> None:
    """Probes the device of that name, and with it the native kernels and Horovod if they run there."""
    # Otherwise the last words of a crash would be held back.
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "0"
    request = Request(World(), "single", "fp32", num_devices=None, cache_dir=default_cache_dir())
    (device,) = KINDS[name]().start(request)
    _report(_run_test_op(device, kind=name.upper()))
    if name == "cpu":
        _report({"kernels": _load_kernels()})
    # Habana's Horovod loads Habana's module, which needs a Gaudi and must come before any op.
    horovods_device = "hpu" if installed_version("habana-horovod") else "cpu"
    if name == horovods_device and has_horovod():
        _report({"horovod": _describe_horovod()})


def _report(fields: dict[str, Any]) -> None:
    print(json.dumps(fields), flush=True)


def _run_test_op(device: str, kind: str) -> dict[str, Any]:
    import tensorflow as tf

    with tf.device(device):
        ones = tf.ones([_MATRIX_SIZE, _MATRIX_SIZE])
        product = tf.matmul(ones, ones)
    value = float(product[0, 0])
    if value != _MATRIX_SIZE or kind not in product.device:
        raise RunError(f"a test op gave {value} on {product.device}, not {_MATRIX_SIZE} on {device}")
    return {
        "ran_on": product.device.rpartition("device:")[2],
        "cards": len(tf.config.list_physical_devices(kind)),
        "threads": os.environ.get("TF_NUM_INTRAOP_THREADS"),
    }


def _load_kernels() -> dict[str, str]:
    """For each native library, why it cannot be used, or an empty text."""
    import tensorflow as tf

    from tf_examples.kernels import native

    if os.environ.get(native.SWITCH_VARIABLE) == "off":
        return dict.fromkeys(native.LIBRARIES, f"{native.SWITCH_VARIABLE} is off")
    problems = {}
    for library in native.LIBRARIES:
        try:
            tf.load_op_library(str(native.build(library, default_cache_dir())))
            problems[library] = ""
        except (native.Unavailable, tf.errors.OpError) as error:
            problems[library] = str(error)
    return problems


def _describe_horovod() -> str:
    import horovod
    import horovod.tensorflow as hvd

    is_built = {"mpi": hvd.mpi_built(), "nccl": hvd.nccl_built(), "gloo": hvd.gloo_built(), "ccl": hvd.ccl_built()}
    is_built["hccl"] = "hccl_built" in vars(hvd)
    backends = [backend for backend, built in is_built.items() if built]
    return f"{horovod.__version__}, built with {', '.join(backends)}"


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except Failure as failure:
        sys.exit(str(failure))
