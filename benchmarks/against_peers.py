"""Times six training steps in float32 beside PyTorch at its best, and beside stock Keras `fit`.

    python benchmarks/against_peers.py [--rounds=5] [MODEL ...]

The contenders take turns on the same cores. PyTorch, which is in the `peers` extra, runs in three ways, and the fastest
is the peer. Its compiler needs some minutes for each model the first time.
"""

from __future__ import annotations

import argparse
import functools
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from peers import keras_step, pytorch_step
from turns import (
    TUNED_HEAP,
    Contender,
    Spread,
    Step,
    compile_kernels,
    engine_step,
    finish,
    print_header,
    print_row,
    serve,
    take_turns,
)
from workloads import SAME_WORK, Case, case_of

OURS = "tf-examples"
KERAS = "Keras"
STEPS: dict[str, Callable[[Any], Step]] = {
    OURS: engine_step,
    "eager": functools.partial(pytorch_step, is_tuned=False, is_compiled=False),
    "tuned": functools.partial(pytorch_step, is_tuned=True, is_compiled=False),
    "compiled": functools.partial(pytorch_step, is_tuned=True, is_compiled=True),
    KERAS: keras_step,
}
PYTORCH_WAYS = ("eager", "tuned", "compiled")
ENVIRONMENTS = {"tuned": TUNED_HEAP, "compiled": TUNED_HEAP}
# The models of the geometric mean, and the least that ours over PyTorch's best may be.
MEAN_OF = ("resnet50", "mobilenet_v2", "vit_b16", "bert_base")
MEAN_TARGET = 1.5
LEAST_TARGET = 1.15


def compare(model: str, case: Case, rounds: int) -> tuple[float, float]:
    """Print the model's row, and return our speed over PyTorch's best and over Keras's."""
    contenders = {name: Contender(__file__, [f"--contender={name}"], ENVIRONMENTS.get(name)) for name in STEPS}
    turns = take_turns(contenders, case, rounds, least_seconds=1.0)
    speeds = {name: Spread([case["batch_size"] / turn["seconds"] for turn in own]) for name, own in turns.items()}
    over_pytorch = min(speeds[OURS].over(speeds[way]) for way in PYTORCH_WAYS)
    over_keras = speeds[OURS].over(speeds[KERAS])
    print_row(f"`{model}`, {case['batch_size']}", *speeds.values(), f"{over_pytorch:.2f}", f"{over_keras:.2f}")
    return over_pytorch, over_keras


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"default: {', '.join(SAME_WORK)}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--contender", choices=STEPS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.contender:
        serve(STEPS[options.contender])
    compile_kernels()

    pytorch_columns = [f"PyTorch, {way}" for way in PYTORCH_WAYS]
    print_header("Model, batch", OURS, *pytorch_columns, KERAS, "Ours / PyTorch's best", "Ours / Keras")
    over_pytorch = {}
    over_keras = {}
    with tempfile.TemporaryDirectory() as scratch:
        for model in options.models or SAME_WORK:
            case = case_of(model, Path(), Path(scratch))
            over_pytorch[model], over_keras[model] = compare(model, case, options.rounds)

    missed = [
        f"{model} at {LEAST_TARGET} times PyTorch" for model, ratio in over_pytorch.items() if ratio < LEAST_TARGET
    ]
    if over_pytorch.keys() >= set(MEAN_OF):
        mean = statistics.geometric_mean(over_pytorch[model] for model in MEAN_OF)
        keras_mean = statistics.geometric_mean(over_keras[model] for model in MEAN_OF)
        print(f"geometric means of the first four: {mean:.2f} times PyTorch's best, {keras_mean:.2f} times Keras")
        if mean < MEAN_TARGET:
            missed.append(f"a mean of {MEAN_TARGET} times PyTorch")
    finish(missed)


if __name__ == "__main__":
    main()
