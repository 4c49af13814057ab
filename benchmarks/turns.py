"""Contenders take turns, so that noise hits all alike. Each has its own process, as its users would run it."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import psutil

Step = Callable[[], object]

# What makes glibc keep freed memory. tf-examples sets the same by itself.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1), "MALLOC_ARENA_MAX": "1"}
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

    def time(self, case: Any, least_seconds: float = 0.0) -> dict[str, float]:
        """The `seconds` of one step of `case`, the peak `mb`, and on a new case the `first` step's seconds."""
        assert self._process.stdout
        time.sleep(0.05)  # until the last one's threads stop spinning
        print(json.dumps([case, least_seconds]), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline() or sys.exit(f"{self.name} failed"))

    def close(self) -> None:
        self._process.communicate()


def serve(prepare: Callable[[Any], Step]) -> None:
    """In a contender: answer `Contender.time`. A step may return a dictionary of further figures."""
    answers, sys.stdout = sys.stdout, sys.stderr
    current, step, handed_back = None, None, False
    for line in sys.stdin:
        case, least_seconds = json.loads(line)
        report, started = {}, time.perf_counter()
        if step is None or case != current:
            current, step = case, None  # frees the last case's memory first
            step = prepare(case)
            step()
            report["first"], started = time.perf_counter() - started, time.perf_counter()
        elif handed_back:
            step()
            started = time.perf_counter()
        count = 0
        while not count or time.perf_counter() - started < least_seconds:
            figures, count = step(), count + 1
        report["seconds"] = (time.perf_counter() - started) / count
        report["mb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        report, figures = {**report, **(figures if isinstance(figures, dict) else {})}, None
        # Several contenders that each keep this much would not fit. The next turn starts with an untimed step.
        if handed_back := psutil.Process().memory_info().rss > psutil.virtual_memory().total / 12:
            ctypes.CDLL(None).malloc_trim(0)
        print(json.dumps(report), file=answers, flush=True)
    os._exit(0)


def start_like_the_engine() -> None:
    from pathlib import Path

    from tf_examples.distributed.devices.base import Request
    from tf_examples.distributed.devices.cpu import Cpu
    from tf_examples.distributed.world import World

    Cpu().start(Request(World(), "single", "fp32", None, Path()))


def compile_kernels() -> None:
    """So that no first step includes it."""
    script = "from tf_examples.kernels import native; from tf_examples.files import default_cache_dir as cache; "
    script += "[native.load(name, native.Target(True, cache())) for name in native.LIBRARIES]"
    subprocess.run([sys.executable, "-c", script], check=True, env={"TF_CPP_MIN_LOG_LEVEL": "3", **os.environ})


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

    def step() -> dict[str, float]:
        waited_before = trainer.input_seconds
        result = trainer.train_step()
        return {
            "examples": result.examples,
            "input_seconds": trainer.input_seconds - waited_before,
            "loss": result.loss,
            "parameters": parameters,
        }

    return step
