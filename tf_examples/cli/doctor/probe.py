"""The doctor's child process. It prints each fact as soon as it has it, since the next step may kill it."""

from __future__ import annotations

import json
import os
import sys
from typing import Any

from tf_examples.distributed.devices import KINDS
from tf_examples.distributed.devices.base import Request
from tf_examples.distributed.strategies import has_horovod
from tf_examples.distributed.world import World
from tf_examples.errors import Failure
from tf_examples.files import default_cache_dir


def _report(**facts: Any) -> None:
    print(json.dumps(facts), flush=True)


def main(name: str) -> None:
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "0"  # or the last words of a crash would be held back
    (device,) = KINDS[name]().start(Request(World(), "single", "fp32", None, default_cache_dir()))
    import tensorflow as tf

    with tf.device(device):
        product = tf.matmul(tf.ones([8, 8]), tf.ones([8, 8]))
    if float(product[0, 0]) != 8 or name.upper() not in product.device:
        sys.exit(f"a test op gave {float(product[0, 0])} on {product.device}, not 8 on {device}")
    cards = len(tf.config.list_physical_devices(name.upper()))
    _report(
        ran_on=product.device.rpartition("device:")[2], cards=cards, threads=os.environ.get("TF_NUM_INTRAOP_THREADS")
    )
    if name != "cpu":
        return

    from tf_examples.kernels import native

    problems: dict[str, str] = {}
    for library in native.LIBRARIES:
        try:
            if os.environ.get(native.SWITCH_VARIABLE) == "off":
                raise native.Unavailable(f"{native.SWITCH_VARIABLE} is off")
            tf.load_op_library(str(native.build(library, default_cache_dir())))
            problems[library] = ""
        except (native.Unavailable, tf.errors.OpError) as error:
            problems[library] = str(error)
    _report(kernels=problems)

    if has_horovod():
        import horovod
        import horovod.tensorflow as hvd

        built = [backend for backend in ("mpi", "nccl", "gloo", "ccl") if getattr(hvd, f"{backend}_built")()]
        _report(horovod=f"{horovod.__version__}, built with {', '.join(built)}")


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except Failure as failure:
        sys.exit(str(failure))
