"""What tests share: real processes, stored weights, and the sample data."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from rank_script import make_call

from tf_examples.distributed.strategies import has_horovod
from tf_examples.engine.checkpoint.files import CheckpointFolder
from tf_examples.models.convert.locate import WeightsError, locate

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "tf_examples"]
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
TIMEOUT = 400

needs_mpirun = pytest.mark.skipif(not shutil.which("mpirun", path=PATH), reason="no mpirun: install the mpi extra")
needs_horovod = pytest.mark.skipif(not has_horovod(), reason="no Horovod: run `tf-examples install horovod`")


def sample(name):
    """A folder of real data beside the checkout, or under TF_EXAMPLES_SAMPLES. Without it the test is skipped."""
    path = Path(os.environ.get("TF_EXAMPLES_SAMPLES", ROOT.parent / "shared" / "data"), name)
    if not path.exists():
        pytest.skip(f"the sample data {name} is not here")
    return path


def environment(**extra):
    paths = os.pathsep.join([str(ROOT), str(ROOT / "tests")])
    return {**os.environ, "PATH": PATH, "PYTHONPATH": paths, **extra}


def mpirun(ranks):
    """Open MPI on loopback only, with more ranks than cores allowed."""
    settings = "--allow-run-as-root --oversubscribe --bind-to none --mca oob_tcp_if_include lo"
    return ["mpirun", *settings.split(), "-n", str(ranks)]


class Job:
    """A command running in the background. Leaving the `with` block ends every process it started."""

    def __init__(self, command, env=None, cwd=None):
        name = Path(f"job-{time.monotonic_ns()}").absolute()
        self._out, self._err = name.with_suffix(".out"), name.with_suffix(".err")
        with self._out.open("w") as out, self._err.open("w") as err:
            words = [str(word) for word in command]
            env = environment(**env or {})
            self.process = psutil.Popen(words, stdin=subprocess.DEVNULL, stdout=out, stderr=err, env=env, cwd=cwd)
        self.descendants = set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._note_descendants()
        for process in [self.process, *self.descendants]:
            with contextlib.suppress(psutil.Error):
                process.kill()
        self.process.wait()

    @property
    def stdout(self):
        return self._out.read_text()

    @property
    def stderr(self):
        return self._err.read_text(errors="replace")

    @property
    def result(self):
        """The JSON object of a command that succeeded."""
        assert self.wait() == 0, self.stderr
        return json.loads(self.stdout)

    def wait(self, timeout=TIMEOUT):
        self.wait_until(lambda: self.process.poll() is not None, timeout)
        return self.process.returncode

    def wait_until(self, condition, timeout=TIMEOUT):
        deadline = time.monotonic() + timeout
        while not condition():
            assert self.process.poll() is None or condition(), f"it ended early:\n{self.stderr}"
            assert time.monotonic() < deadline, f"it took over {timeout} s:\n{self.stderr}"
            self._note_descendants()
            time.sleep(0.2)

    def survivors(self):
        alive = psutil.wait_procs(self.descendants, timeout=5)[1]
        return [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]

    def _note_descendants(self):
        with contextlib.suppress(psutil.Error):
            self.descendants.update(self.process.children(recursive=True))


def run(command, env=None, cwd=None):
    """Run a command to its end. The Job has its `stdout`, `stderr`, `result`, and its status from `wait()`."""
    with Job(command, env, cwd) as job:
        job.wait()
    return job


def cli(*arguments, env=None):
    return run([*COMMAND, *arguments], env)


def on_ranks(ranks, calls, env=None):
    """Make several `tf_examples.train` calls in one mpirun job, because starting one is the slow part.

    Each call is a dictionary of keyword arguments; see rank_script.py. Returns rank 0's result for each.
    """
    return run([*mpirun(ranks), sys.executable, ROOT / "tests" / "rank_script.py", json.dumps(calls)], env).result


def saved_state(model_dir):
    """The arrays of a run's newest checkpoint."""
    return CheckpointFolder(Path(model_dir, "checkpoints")).newest_whole()[1].arrays


def distance(first_dir, second_dir, prefix="model/"):
    """The largest difference between two runs' saved weights."""
    first, second = saved_state(first_dir), saved_state(second_dir)
    assert first.keys() == second.keys()
    names = [name for name in first if name.startswith(prefix)]
    return max(float(np.abs(first[name].astype(np.float64) - second[name]).max()) for name in names)


def logged(model_dir, split="train"):
    records = [json.loads(line) for line in Path(model_dir, "metrics.jsonl").read_text().splitlines()]
    return [record for record in records if record["split"] == split]


def in_process(calls):
    """The calls of `on_ranks`, made here."""
    return [make_call(call) for call in json.loads(json.dumps(calls))]


def shares_fixtures(name):
    """Keeps the marked tests on one pytest-xdist worker, so that their module's fixtures run once."""
    return pytest.mark.xdist_group(name)


def stack_python(device):
    """The Python of an environment that launch/env.sh built, in the checkout or under TF_EXAMPLES_STACKS."""
    python = Path(os.environ.get("TF_EXAMPLES_STACKS", ROOT), f".venv-{device}", "bin", "python")
    if not python.exists():
        pytest.skip(f"no {device} environment: run `launch/env.sh {device}`")
    return python


def downloaded(name):
    """The folder of a Hugging Face model. Where it cannot be had, the test is skipped."""
    try:
        return locate(name)
    except WeightsError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
