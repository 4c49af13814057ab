"""tf-examples doctor"""

import json
from pathlib import Path

import pytest
from support import ROOT, cli

from tf_examples.distributed.strategies import has_horovod

# Halves every update in the job that is being verified.
FAULTY_DEVICE = """
import sys
if any(word.endswith("/chosen") for word in sys.orig_argv):
    from tf_examples.optimizers.settings import OptimizerSettings
    peak_rate = OptimizerSettings.peak_rate
    OptimizerSettings.peak_rate = lambda settings, batch_size: peak_rate(settings, batch_size) / 2
"""


def checks(job):
    return {check["name"]: check for check in json.loads(job.stdout)["checks"]}


@pytest.mark.slow
def test_it_lists_what_works_and_the_fix_for_what_is_absent():
    job = cli("doctor", "--json")
    found = checks(job)
    assert job.wait() == 0 and "a test op ran on CPU:0" in found["cpu"]["detail"]
    assert found["horovod"]["status"] == ("ok" if has_horovod() else "absent")
    assert all(check["fix"] for check in found.values() if check["status"] != "ok")


@pytest.mark.parametrize(
    ("body", "detail", "fix"),
    [
        ("import os; os.abort()", "killed by SIGABRT", "launch/env.sh cpu"),
        ("raise OSError('libimf.so: cannot open shared object file')", "libimf.so", "oneAPI"),
    ],
)
def test_it_still_reports_when_importing_tensorflow_crashes(body, detail, fix):
    Path("tensorflow.py").write_text(body)
    job = cli("doctor", "--json", "--device=hpu")
    found = checks(job)
    assert job.wait() == 1 and detail in found["tensorflow"]["detail"] and fix in found["tensorflow"]["fix"]
    assert (found["processor"]["status"], found["hpu"]["status"]) == ("ok", "PROBLEM")


@pytest.mark.slow
def test_verify_passes_two_ranks_and_fails_a_device_that_trains_differently():
    good = cli("doctor", "--verify", "--np=2", "--device=cpu")
    assert good.wait() == 0 and good.stdout.startswith("pass: 2 x cpu, multi_worker"), good.stderr
    Path("sitecustomize.py").write_text(FAULTY_DEVICE)
    bad = cli("doctor", "--verify", env={"PYTHONPATH": f"{Path.cwd()}:{ROOT}"})
    assert bad.wait() == 1 and "FAIL: 1 x cpu" in bad.stdout, bad.stderr
