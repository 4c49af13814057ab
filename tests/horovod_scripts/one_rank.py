"""What each rank of a test's job runs: python one_rank.py NAME...

A name is a check, a program, an old script, or `fail`. What came of each is written to the current folder.
"""

import re
import runpy
import sys
import time
import traceback
from pathlib import Path

import checks
import numpy as np
import programs
import tensorflow as tf

import tf_examples.horovod as hvd


def run_old_script(name):
    old = Path(__file__).with_name(f"{name}.py").read_text()
    script = Path(f"{name}-{hvd.rank()}.py")
    script.write_text(re.sub(r"import horovod\S* as hvd", "import tf_examples.horovod as hvd", old))
    found = runpy.run_path(str(script))
    model = found["model"]
    accuracy = np.mean(np.argmax(model(found["pixels"]), axis=1) == found["digits"].target)
    weights = np.concatenate([np.ravel(weight) for weight in model.get_weights()])
    np.savez(f"{name}-{hvd.rank()}", accuracy=accuracy, weights=weights)


def run_program(name):
    model = programs.PROGRAMS[name](programs.Setting(on_ranks=True))
    np.save(f"{name}-{hvd.rank()}", programs.state_of(model))
    if hvd.rank() == 0 and name in programs.SAVED:
        model.save(f"{name}.keras")


def fail():
    hvd.barrier()
    if hvd.rank() == 1:
        raise OSError("the disk is full")
    time.sleep(3600)


def run(name):
    if name.startswith("old_"):
        run_old_script(name)
    elif name in programs.PROGRAMS:
        run_program(name)
    else:
        vars(checks)[name]()


def main(names):
    if "fail" not in names:
        # Scripts may use TensorFlow before they join the job.
        tf.Variable(1.0)
        hvd.init()
    else:
        # They may also choose their devices afterwards, which TensorFlow refuses once it has run anything.
        hvd.init()
        cpu = tf.config.list_physical_devices("CPU")[0]
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)

    for name in names:
        if name == "fail":
            fail()
        report = Path(f"{name}-{hvd.rank()}.txt")
        try:
            run(name)
            report.write_text("passed")
        except Exception:
            report.write_text(traceback.format_exc())


main(sys.argv[1:])
