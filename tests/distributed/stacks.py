"""The pinned environments, for tests that need the vendors' real packages."""

import os
from pathlib import Path

import pytest
from support import ROOT, Job, stack_python

BUILD_SECONDS = 3600


def build_stack(device, folder, env=None):
    """Run `launch/env.sh`. The test is skipped if the Python that the pins are for is not installed."""
    with Job([ROOT / "launch/env.sh", device, folder], env) as job:
        status = job.wait(BUILD_SECONDS)
    if status == 2 and "needs Python" in job.stderr:
        pytest.skip(job.stderr.strip())
    assert status == 0, job.stderr
    return Path(folder)


def built_stack(device):
    """An environment's folder. `make test` builds two. The others take gigabytes, and are built when first needed."""
    if device in ("hpu", "intel-cpu"):
        return stack_python(device).parent.parent
    if device == "xpu" and not any(Path("/usr/lib").glob("**/libze_loader.so.1")):
        pytest.skip("Intel's XPU plug-in needs Level Zero: install libze1")
    folder = Path(os.environ.get("TF_EXAMPLES_STACKS", ROOT), f".venv-{device}")
    return folder if (folder / "bin/tf-examples").exists() else build_stack(device, folder)


def in_stack(folder, *command):
    """The words that run a command as a user does, after activating the environment."""
    return ["bash", "-c", 'source "$0" && exec "$@"', folder / "bin/activate", *command]


def habanas_library():
    (library,) = built_stack("hpu").glob("lib/*/site-packages/habana_frameworks/tensorflow/*/lib/*/habana_device.so*")
    return library
