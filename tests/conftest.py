"""Starts TensorFlow once, as the engine would, with three logical CPUs for in-process mirrored runs."""

import os
import tempfile
from pathlib import Path

import hypothesis
import pytest

from tf_examples.distributed.devices import Cpu
from tf_examples.distributed.devices.base import Request
from tf_examples.distributed.world import World

os.environ["NO_GCE_CHECK"] = "true"
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
# One cache for all test processes, so that kernels are compiled once. Downloads stay where they usually are.
os.environ.setdefault("HF_HOME", str(Path("~/.cache/huggingface").expanduser()))
os.environ["XDG_CACHE_HOME"] = str(Path(tempfile.gettempdir(), f"tf-examples-tests-{os.getuid()}"))
Cpu().start(Request(World(), "mirrored", "fp32", 3, Path()))

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=50,
    database=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow, hypothesis.HealthCheck.function_scoped_fixture],
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _shared_fixtures_in_scratch_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("session"))
        yield


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
