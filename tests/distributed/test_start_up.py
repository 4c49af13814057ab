"""What makes a process start sooner and reuse its memory changes nothing that a user's program can do."""

import json
import platform
import sys
from pathlib import Path

import pytest
from support import run

from tf_examples.distributed.devices import cpu
from tf_examples.distributed.devices.base import Request
from tf_examples.distributed.world import World

USES_OPTIONAL_PACKAGES = """
import builtins, json, sys
from tf_examples.distributed.devices.base import import_tensorflow

plain_import = builtins.__import__
import_tensorflow()
early = [name for name in ("sklearn", "matplotlib", "IPython", "scipy.signal") if name in sys.modules]

import keras, matplotlib.pyplot, numpy as np, sklearn.base

keras.visualization.plot_image_gallery(np.zeros((2, 4, 4, 3)), path="gallery.png")
from keras.wrappers import SKLearnRegressor

wrappers = (keras.wrappers.SKLearnClassifier, SKLearnRegressor)
assert all(issubclass(wrapper, sklearn.base.BaseEstimator) for wrapper in wrappers)
assert builtins.__import__ is plain_import
print(json.dumps(early))
"""

COUNTS_PAGE_FAULTS = """
import resource, sys
import numpy as np
from tf_examples.distributed.devices.heap import tune_heap

def faults_of_a_step():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    np.ones(2**27, np.uint8)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

if sys.argv[1] == "tuned":
    tune_heap()
faults_of_a_step()
print(faults_of_a_step())
"""


def test_optional_packages_are_imported_only_once_they_are_used():
    job = run([sys.executable, "-c", USES_OPTIONAL_PACKAGES], {"MPLBACKEND": "agg"})
    assert job.result == []
    assert Path("gallery.png").stat().st_size


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is tuned")
def test_a_second_step_reuses_the_memory_of_the_first():
    plain, tuned = (json.loads(run([sys.executable, "-c", COUNTS_PAGE_FAULTS, way]).stdout) for way in ("", "tuned"))
    assert tuned < 10 < plain


@pytest.mark.parametrize(
    ("dtype", "has_instructions", "is_warned"),
    [("fp32", False, False), ("bf16", True, False), ("bf16", False, True), ("fp16", True, True)],
)
def test_a_precision_that_is_slower_here_is_warned_of(monkeypatch, dtype, has_instructions, is_warned):
    monkeypatch.setattr(cpu, "has_bfloat16_instructions", lambda: has_instructions)
    notes = cpu.Cpu().notes(Request(World(), "single", dtype, None, Path()))
    assert any(f"{dtype} is slower than fp32" in note for note in notes) == is_warned
