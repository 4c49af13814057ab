"""Shows the peak memory that `--set recompute=true` saves, and the time that it costs, in real training steps.

python benchmarks/recompute.py [--device=gpu] [--jit=on] [--steps=3] [CASE ...]

Each measurement has a process of its own. On a CPU the memory is what the steps add to the process at its peak, which
includes the gradients and the traced graph. On a card it is the peak of TensorFlow's allocator, with the weights.
"""

from __future__ import annotations

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from typing import Any

import psutil
from turns import compile_kernels, finish

SIZE = {"model.width": 256, "model.depth": 8, "model.heads": 4}
TEXT = {**SIZE, "data.pad_to": 256, "model.dropout": 0.1}
CASES: dict[str, dict[str, Any]] = {
    "bert": {"batch_size": 16, "set": {**TEXT, "model.attention_dropout": 0.1}},
    "gpt2": {"batch_size": 16, "set": {**TEXT, "model.max_positions": 256}},
    "t5": {"batch_size": 8, "set": {**TEXT, "model.depth": 4, "model.hidden": 1024}},
    "vit": {"batch_size": 16, "set": {**SIZE, "model.patch": 8, "data.image_size": 128}},
    "unet3d": {"batch_size": 2, "set": {"model.widths": [16, 32, 64, 128], "data.patch": [64, 64, 64]}},
}
# A case fails if it keeps more than this share of its memory.
MOST_KEPT = 0.8


def measure(flags: dict[str, Any], steps: int) -> dict[str, float]:
    """In a process of its own: the peak `mb`, the `seconds` of a step, and the last `loss`."""
    from tf_examples.config.options import Options
    from tf_examples.jobs import create_trainer

    trainer = create_trainer(Options(recipe="tiny", dataset="synthetic", steps=steps + 1, **flags))
    seconds = []
    with trainer:
        before = psutil.Process().memory_info().rss
        for _ in range(steps + 1):
            started = time.perf_counter()
            loss = trainer.train_step().loss
            seconds.append(time.perf_counter() - started)
    peak = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10) - before
    if flags["device"] != "cpu":
        import tensorflow as tf

        peak = tf.config.experimental.get_memory_info(trainer.runtime.strategy.devices[0])["peak"]
    return {"mb": peak / 2**20, "seconds": statistics.median(seconds[1:]), "loss": loss}


def in_new_process(flags: dict[str, Any], steps: int) -> dict[str, float]:
    """Return what `measure` finds."""
    command = [sys.executable, __file__, f"--steps={steps}", f"--measure={json.dumps(flags)}"]
    environment = {"TF_CPP_MIN_LOG_LEVEL": "3", **os.environ}
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, env=environment, check=True).stdout)


def main() -> None:
    """Print a row for each case, and exit with 1 if one saves too little or learns something else."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}; by default all")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--jit", default="auto")
    parser.add_argument("--steps", type=int, default=3, help="the steps that are timed")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        print(json.dumps(measure(json.loads(arguments.measure), arguments.steps)))
        return
    if set(arguments.cases) - set(CASES):
        parser.error(f"the cases are {', '.join(CASES)}")

    compile_kernels()
    missed = []
    print("| Model | Peak MB | With recompute | Saved | Seconds a step | With recompute | Time paid |")
    print("|---|---|---|---|---|---|---|")
    for name in arguments.cases or CASES:
        flags = {**CASES[name], "model": name, "device": arguments.device, "jit": arguments.jit}
        plain = in_new_process(flags, arguments.steps)
        again = in_new_process({**flags, "set": {**flags["set"], "recompute": True}}, arguments.steps)
        memory = f"{plain['mb']:,.0f} | {again['mb']:,.0f} | {1 - again['mb'] / plain['mb']:.0%}"
        speed = f"{plain['seconds']:.3g} | {again['seconds']:.3g} | {again['seconds'] / plain['seconds'] - 1:+.0%}"
        print(f"| {name} | {memory} | {speed} |", flush=True)
        if again["mb"] > MOST_KEPT * plain["mb"]:
            missed.append(f"{name} saves too little")
        if abs(again["loss"] - plain["loss"]) > 1e-2 * abs(plain["loss"]):
            missed.append(f"{name} has the loss {again['loss']:.5g} in place of {plain['loss']:.5g}")
    finish(missed)


if __name__ == "__main__":
    main()
