"""Runs the kernels' tests again on vectors of other widths, and under AddressSanitizer."""

import itertools
import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, Job

from tf_examples.distributed.topology import processor_features
from tf_examples.kernels import native

# The compiler flags of each build, and the floats in its vectors. The widest has AVX-512's shapes on any processor.
BUILDS = {
    "512-bit": ("-mno-avx512f -DWIDEST_VECTORS", 16),
    "avx2": ("-mno-avx512f", 8),
    "128-bit": ("-mno-avx", 4),
    "sanitizer": ("-O1 -fsanitize=address", None),
}
ONLY_KERNELS = ["-k", "test_kernel_ and not tiled and not plain"]
OTHER_FILES = ("test_fast_paths", "test_layer_op", "test_gates_and_focal_loss", "test_updates", "test_elements")
TESTS = {
    "fields": ["fields/test_kernels.py", *ONLY_KERNELS],
    "products": ["kernels/test_products.py", "kernels/test_layer_op.py", *ONLY_KERNELS],
    "others": [*(f"kernels/{name}.py" for name in OTHER_FILES), "-m", "not slow"],
}
IN_CI = {("fields", "sanitizer"), ("products", "512-bit"), ("products", "avx2")}


@pytest.mark.skipif(not native.compiler(), reason="no C++ compiler")
@pytest.mark.slow
@pytest.mark.parametrize(
    ("tests", "build"),
    [
        pytest.param(*case, marks=() if case in IN_CI else pytest.mark.exhaustive)
        for case in itertools.product(TESTS, BUILDS)
    ],
)
def test_other_builds(tests, build):
    """Three threads, so that shares are ragged too."""
    flags, lanes = BUILDS[build]
    env = {native.FLAGS_VARIABLE: flags, "TF_NUM_INTRAOP_THREADS": "3"}
    if lanes and "avx2" not in processor_features():
        pytest.skip("these builds need a processor with AVX2")
    if lanes == (16 if "avx512f" in processor_features() else 8):
        pytest.skip("this processor's own build has that width")
    if not lanes:
        asked = [[*native.compiler(), f"-print-file-name={name}"] for name in ("libasan.so", "libstdc++.so")]
        libraries = [subprocess.check_output(command, text=True).strip() for command in asked]
        if not Path(libraries[0]).is_absolute():
            pytest.skip("the compiler has no AddressSanitizer")
        env |= {"LD_PRELOAD": os.pathsep.join(libraries), "ASAN_OPTIONS": "detect_leaks=0:alloc_dealloc_mismatch=0"}
    chosen = [ROOT / "tests" / word if word.endswith(".py") else word for word in TESTS[tests]]
    with Job([sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *chosen], env) as job:
        assert job.wait(timeout=900) == 0, job.stdout + job.stderr
    assert "skipped" not in job.stdout, job.stdout


@pytest.mark.skipif(not native.compiler() or platform.machine() != "x86_64", reason="no C++ compiler for x86")
@pytest.mark.exhaustive
@pytest.mark.parametrize("library", native.LIBRARIES)
def test_the_avx512_build_compiles_on_any_processor(library, tmp_path, monkeypatch):
    monkeypatch.setenv(native.FLAGS_VARIABLE, "-march=icelake-server")
    assert native.build(library, tmp_path).stat().st_size
