"""Contenders take turns, so that noise hits all alike. Each has its own process, as its users would run it."""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

Step = Callable[[], object]

ROOT = Path(__file__).parent.parent
# What makes glibc keep freed memory, in huge pages. tf-examples does the same by itself.
TUNED_HEAP = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**40),
    "MALLOC_TOP_PAD_": str(2**28),
    "MALLOC_ARENA_MAX": "1",
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}
# Synthetic images go to the model as they are, like the one batch that the peers reuse.
SYNTHETIC_IMAGES = {"data.crop": "none", "data.flip": False, "data.eval_crop": 1.0}
SYNTHETIC_IMAGES |= {f"augment.{name}": 0 for name in ("rotation", "brightness", "saturation")}


@dataclass(frozen=True)
class Spread:
    """A speed in each round."""

    values: Sequence[float]

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    def over(self, other: Spread) -> float:
        """The median of each round's ratio, which the machine's slow drift does not touch."""
        return statistics.median(own / theirs for own, theirs in zip(self.values, other.values, strict=True))

    def __str__(self) -> str:
        middle, least, most = (
            f"{value:,.0f}" if self.median >= 100 else f"{value:#.3g}".rstrip(".")
            for value in (self.median, min(self.values), max(self.values))
        )
        return f"{middle} ({least}-{most})"


def print_header(*columns: str) -> None:
    """Name the processor, and begin a Markdown table."""
    lines = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
    facts = {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
    features = [
        name for name in ("avx2", "avx512f", "avx512_bf16", "amx_bf16") if name in facts.get("flags", "").split()
    ]
    name = f"{facts.get('model name')}, family {facts.get('cpu family')}, model {facts.get('model')}"
    print(f"{len(os.sched_getaffinity(0))} cores of {name}, with {', '.join(features)}\n")
    print_row(*columns)
    print("|---" * len(columns) + "|")


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


@contextlib.contextmanager
def checked_out(commit: str) -> Iterator[Path]:
    """The files of a commit, in a temporary folder."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True, check=True)
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        yield Path(folder)


def finish(missed: Sequence[str]) -> NoReturn:
    print(f"FAIL: {'; '.join(missed)}" if missed else "pass")
    sys.exit(bool(missed))


class Contender:
    def __init__(self, script: str, arguments: Sequence[str], env: Mapping[str, str] | None = None) -> None:
        self.name = " ".join(arguments)
        self._process = subprocess.Popen(
            [sys.executable, script, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={"TF_CPP_MIN_LOG_LEVEL": "3", **os.environ, **(env or {})},
        )

    def time(self, case: Any, least_seconds: float = 0.0, steps: int = 1) -> dict[str, float]:
        """The `seconds` of one step of `case`, over so many `steps`; the peak `mb`; and the `first` step's seconds."""
        assert self._process.stdout
        time.sleep(0.05)  # until the last one's threads stop spinning
        print(json.dumps([case, least_seconds, steps]), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline() or sys.exit(f"{self.name} failed"))

    def close(self) -> None:
        self._process.communicate()


def take_turns(
    contenders: Mapping[str, Contender], case: Any, rounds: int, least_seconds: float
) -> dict[str, list[dict[str, float]]]:
    """Each contender's figures in each round. The rounds begin once all are warm. At the end all are closed."""
    for contender in contenders.values():
        contender.time(case, steps=0)
    turns: dict[str, list[dict[str, float]]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            turns[name].append(contender.time(case, least_seconds))
    for contender in contenders.values():
        contender.close()
    return turns


def serve(prepare: Callable[[Any], Step]) -> None:
    """In a contender: answer `Contender.time`. A step may return a dictionary of further figures."""
    answers, sys.stdout = sys.stdout, sys.stderr
    current, step = None, None
    for line in sys.stdin:
        case, least_seconds, least_steps = json.loads(line)
        report, started = {}, time.perf_counter()
        if step is None or case != current:
            current, step = case, None  # frees the last case's memory first
            step = prepare(case)
            step()
            report["first"], started = time.perf_counter() - started, time.perf_counter()
        count, figures = 0, None
        while count < least_steps or time.perf_counter() - started < least_seconds:
            figures, count = step(), count + 1
        report["seconds"] = (time.perf_counter() - started) / max(1, count)
        report["steps"] = count
        report["mb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        print(json.dumps({**report, **(figures if isinstance(figures, dict) else {})}), file=answers, flush=True)
    os._exit(0)


def start_like_the_engine() -> None:
    from tf_examples.distributed.devices.base import Request
    from tf_examples.distributed.devices.cpu import Cpu
    from tf_examples.distributed.world import World

    Cpu().start(Request(World(), "single", "fp32", None, Path()))


def compile_kernels(env: Mapping[str, str] | None = None) -> None:
    """So that no first step includes it."""
    script = "from tf_examples.kernels import native; from tf_examples.files import default_cache_dir as cache; "
    script += "[native.load(name, native.Target(True, cache())) for name in native.LIBRARIES]"
    environment = {"TF_CPP_MIN_LOG_LEVEL": "3", **os.environ, **(env or {})}
    # Away from this checkout's root, so that PYTHONPATH can name another.
    subprocess.run([sys.executable, "-c", script], check=True, env=environment, cwd=Path(__file__).parent)


MATRIX_SIDE = 2048
MATRIX_FLOP = 2 * MATRIX_SIDE**3


def matrix_product(library: str) -> Step:
    """The large float32 product that sets the machine's rate."""
    if library == "pytorch":
        import torch

        square = torch.rand(MATRIX_SIDE, MATRIX_SIDE)
        return lambda: square @ square
    import tensorflow as tf

    matrix = tf.random.uniform([MATRIX_SIDE, MATRIX_SIDE])
    return lambda: tf.matmul(matrix, matrix)


# A trainer's input is closed when the process ends.
_open_trainers = contextlib.ExitStack()
atexit.register(_open_trainers.close)


def engine_trainer(flags: dict[str, Any]) -> Any:
    """Under these flags of `train`, and ready for its first step."""
    from tf_examples.config.options import Options
    from tf_examples.jobs import create_trainer

    return _open_trainers.enter_context(create_trainer(Options(**flags, device="cpu")))


def engine_step(flags: dict[str, Any]) -> Step:
    """A real training step, with its input."""
    return step_of(engine_trainer(flags))


def step_of(trainer: Any) -> Step:
    parameters = trainer.model.count_params()

    waits: list[float] = []

    def step() -> dict[str, float]:
        waited_before = trainer.input_seconds
        result = trainer.train_step()
        waits.append(trainer.input_seconds - waited_before)
        # A mean, since a short step seldom waits at all. The first step's wait is part of start-up.
        latest_waits = waits[max(1, len(waits) - 100) :] or waits
        return {
            "examples": result.examples,
            "input_seconds": sum(latest_waits) / len(latest_waits),
            "loss": result.loss,
            "parameters": parameters,
        }

    return step
