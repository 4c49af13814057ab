"""Runs the `kernel_` tests again on narrower vectors, and under AddressSanitizer."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, run

from tf_examples.distributed.topology import processor_features
from tf_examples.kernels import native

# Compiler flags, and the processor feature without which the usual build is the same.
BUILDS = {
    "avx2": ("-mno-avx512f", "avx512f"),
    "128-bit": ("-mno-avx", "avx2"),
    "sanitizer": ("-O1 -fsanitize=address", None),
}
TESTS = {"fields": ("fields/test_kernels.py", 26), "convnet": ("kernels/test_products.py", 9)}


@pytest.mark.skipif(not native.compiler(), reason="no C++ compiler")
@pytest.mark.slow
@pytest.mark.parametrize(
    ("library", "build"),
    [
        *(("fields", build) for build in BUILDS),
        ("convnet", "avx2"),
        *(pytest.param("convnet", build, marks=pytest.mark.exhaustive) for build in ("128-bit", "sanitizer")),
    ],
)
def test_other_builds(library, build):
    """Three threads, so that shares are ragged too."""
    flags, needs = BUILDS[build]
    file, count = TESTS[library]
    env = {native.FLAGS_VARIABLE: flags, "TF_NUM_INTRAOP_THREADS": "3"}
    if needs and needs not in processor_features():
        pytest.skip("this processor's own build is already that narrow")
    if not needs:
        asked = [[*native.compiler(), f"-print-file-name={name}"] for name in ("libasan.so", "libstdc++.so")]
        libraries = [subprocess.check_output(command, text=True).strip() for command in asked]
        if not Path(libraries[0]).is_absolute():
            pytest.skip("the compiler has no AddressSanitizer")
        env |= {"LD_PRELOAD": os.pathsep.join(libraries), "ASAN_OPTIONS": "detect_leaks=0:alloc_dealloc_mismatch=0"}
    chosen = [ROOT / "tests" / file, "-k", "test_kernel_ and not tiled and not plain"]
    job = run([sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *chosen], env)
    assert job.wait() == 0, job.stdout + job.stderr
    assert f"{count} passed" in job.stdout, job.stdout + job.stderr
