"""Checks that this checkout trains no slower than a released commit.

Both run `tf-examples train` itself, so the loop, its callbacks and the input are timed along with the step. They take
turns: one is frozen while the other runs, which cancels slow drifts of the machine.

    python benchmarks/against_release.py --commit=dd7b332
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from turns import ROOT, checked_out

LARGEST_SLOWDOWN = 1.05
POLL_SECONDS = 0.05
WARMUP_LINES = 3
# The flags of each case. `log_steps` is the number of steps that one round times.
CASES = {
    "resnet50": ["--batch_size=8", "--set=log_steps=1", "--set=data.synthetic_examples=64"],
    "bert_base": ["--batch_size=8", "--set=log_steps=1", "--set=data={max_length: 128, pad_to: 128}"],
    "cifar_cnn": ["--batch_size=16", "--set=log_steps=200"],
}


class Training:
    """A `train` process, which is frozen except during its turns."""

    def __init__(self, process: subprocess.Popen[bytes], folder: Path) -> None:
        self._process = process
        self._curve = folder / "metrics.jsonl"

    def take_turn(self, lines: int = 2) -> float:
        """Run for some log lines, and return the seconds between the last two. The first spans the frozen time."""
        wanted = len(self._times()) + lines
        self._process.send_signal(signal.SIGCONT)
        while len(self._times()) < wanted:
            if self._process.poll() is not None:
                raise SystemExit(f"training ended with status {self._process.returncode}")
            time.sleep(POLL_SECONDS)
        self._process.send_signal(signal.SIGSTOP)
        times = self._times()
        return times[-1] - times[-2]

    def _times(self) -> list[float]:
        lines = self._curve.read_text().split("\n")[:-1] if self._curve.exists() else []
        return [json.loads(line)["time"] for line in lines]


@contextlib.contextmanager
def training(source: Path, model: str) -> Iterator[Training]:
    """Start training with the code in `source`, and warm it up."""
    flags = [f"--model={model}", "--dataset=synthetic", "--device=cpu", "--steps=1000000", "--set=eval_steps=1000000"]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "tf_examples", "train", *flags, *CASES[model], f"--model_dir={folder}"]
        environment = {**os.environ, "PYTHONPATH": str(source)}
        with subprocess.Popen(command, cwd=source, env=environment, stderr=subprocess.DEVNULL) as process:
            try:
                run = Training(process, Path(folder))
                run.take_turn(WARMUP_LINES)
                yield run
            finally:
                process.kill()


def time_ratios(model: str, released: Path, rounds: int) -> list[float]:
    """Return this checkout's time over the release's, for each round."""
    ratios = []
    with training(released, model) as theirs, training(ROOT, model) as ours:
        for number in range(rounds):
            order = (theirs, ours) if number % 2 else (ours, theirs)
            seconds = {run: run.take_turn() for run in order}
            ratios.append(seconds[ours] / seconds[theirs])
    return ratios


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--commit", required=True, help="The release to compare with.")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--models", nargs="+", choices=list(CASES), default=list(CASES))
    options = parser.parse_args()

    too_slow = []
    with checked_out(options.commit) as released:
        for model in options.models:
            ratios = time_ratios(model, released, options.rounds)
            median = statistics.median(ratios)
            print(f"{model}: {median:.3f} of the release's time ({min(ratios):.3f} to {max(ratios):.3f})", flush=True)
            if median > LARGEST_SLOWDOWN:
                too_slow.append(model)
    return 1 if too_slow else 0


if __name__ == "__main__":
    sys.exit(main())
