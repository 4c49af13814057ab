"""Times five training steps in tf-examples, stock Keras `fit` and PyTorch, in float32, taking turns on the same cores.

    python benchmarks/against_peers.py --samples=DIR [--rounds=5] [MODEL ...]

BERT is fine-tuned on the SST-2 of --samples, and also timed with every row padded to 128 tokens. The `peers` extra has
PyTorch. The first step counts from the start of the process's imports.
"""

from __future__ import annotations

import argparse
import statistics
import sys
from typing import Any

from peers import BERT, keras_step, pytorch_step
from turns import Contender, engine_step, serve

OURS, FIXED = "tf-examples", "padded to 128"
STEPS = {OURS: engine_step, FIXED: engine_step, "Keras": keras_step, "PyTorch": pytorch_step}
BATCH_SIZES = {"resnet50": 16, "mobilenet_v2": 32, "vit_b16": 8, "unet2d": 1, "bert_base": 32}
_SAME_WORK = {"vit_b16": {"data.image_size": 224}, "mobilenet_v2": {"optimizer.name": "sgd", "ema_decay": 0}}
# The least that ours over each peer may be.
TARGETS = {"resnet50": {"Keras": 1.8, "PyTorch": 1.0}, "bert_base": {"PyTorch": 1.0, FIXED: 3.0}}


def cases_of(model: str, samples: str) -> dict[str, dict[str, Any]]:
    case: dict[str, Any] = {"model": model, "batch_size": BATCH_SIZES[model], "accumulation_steps": 1}
    if model != "bert_base":
        case |= {"dataset": "synthetic", "set": _SAME_WORK.get(model, {})}
        return dict.fromkeys((OURS, "Keras", "PyTorch"), case)
    case |= {"data_dir": f"{samples}/glue/SST-2", "set": {"data.tokenizer": BERT}}
    return dict.fromkeys(STEPS, case) | {FIXED: case | {"set": {**case["set"], "data.pad_to": 128}}}


def compare(model: str, options: argparse.Namespace) -> tuple[dict[str, float], bool]:
    """Ours over each peer, and whether ours took no more memory than Keras."""
    cases = cases_of(model, options.samples)
    contenders = {name: Contender(__file__, [f"--contender={name}"]) for name in cases}
    # Batches of text differ in length, so a turn is several of them.
    least = 8.0 if model == "bert_base" else 0.0
    rounds = [{name: contenders[name].time(cases[name], least) for name in cases} for _ in range(options.rounds)]
    for contender in contenders.values():
        contender.close()
    speeds = {name: [BATCH_SIZES[model] / each[name]["seconds"] for each in rounds] for name in cases}
    ratios = {name: statistics.median(speeds[OURS]) / statistics.median(values) for name, values in speeds.items()}
    for name, values in speeds.items():
        print(
            f"| {model} | {name} | {statistics.median(values):.2f} ({min(values):.2f}-{max(values):.2f}) "
            f"| {ratios[name]:.2f} | {rounds[-1][name]['mb']:,} | {rounds[0][name]['first']:.0f} |",
            flush=True,
        )
    return ratios, rounds[-1][OURS]["mb"] <= rounds[-1]["Keras"]["mb"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"default: {', '.join(BATCH_SIZES)}")
    parser.add_argument("--samples", default=".", help="the folder that holds glue/SST-2")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--contender", choices=STEPS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.contender:
        serve(STEPS[options.contender])
    print("| Model | Run by | Examples/s (range) | Ours / this | Peak MB | First step, s |\n" + "|---" * 6 + "|")
    missed, every = [], []
    for model in options.models or BATCH_SIZES:
        ratios, is_lean = compare(model, options)
        every.append(ratios)
        missed += [f"{model} {n}x {peer}" for peer, n in TARGETS.get(model, {}).items() if ratios[peer] < n]
        missed += ["resnet50 in no more memory than Keras"] * (model == "resnet50" and not is_lean)
    for peer in ("Keras", "PyTorch"):
        print(f"geometric mean: {statistics.geometric_mean(ratios[peer] for ratios in every):.2f}x {peer}")
    print(f"FAIL: {'; '.join(missed)}" if missed else "pass")
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
