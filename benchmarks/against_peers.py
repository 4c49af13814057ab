"""Times every family's `reference` training step in float32, and five of them beside stock Keras `fit` and PyTorch.

    python benchmarks/against_peers.py --samples=DIR [--rounds=5] [MODEL ...]

Contenders take turns on the same cores; the `peers` extra has PyTorch. The data is synthetic, except that `bert_sst2`
and the detectors read --samples. The first step counts from the start of the imports, with the kernels compiled.
"""

from __future__ import annotations

import argparse
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

from arithmetic import flop_per_example
from peers import BERT, BERT_LENGTH, keras_step, pytorch_step
from turns import (
    MATRIX_FLOP,
    SYNTHETIC_IMAGES,
    Contender,
    Spread,
    Step,
    compile_kernels,
    engine_step,
    engine_trainer,
    finish,
    matrix_product,
    serve,
    step_of,
)

from tf_examples.config.families import public_families

Case = dict[str, Any]

OURS, FIXED, KERAS, PYTORCH = "tf-examples", "padded to 128", "Keras", "PyTorch"
# Batch size, and the settings under which ours does the same work as the peers.
SAME_WORK: dict[str, tuple[int, Case]] = {
    "resnet50": (16, SYNTHETIC_IMAGES),
    "mobilenet_v2": (32, {**SYNTHETIC_IMAGES, "optimizer.name": "sgd", "ema_decay": 0}),
    "vit_b16": (8, {**SYNTHETIC_IMAGES, "data.image_size": 224, "model.dropout": 0}),
    "unet2d": (1, {}),
    "bert_base": (8, {"data.max_length": BERT_LENGTH, "data.pad_to": BERT_LENGTH, "data.tokenizer": BERT}),
}
# Real sentences, which ours batches by length. It is not the same work, so it stays out of the means.
SENTENCES = "bert_sst2"
# The other families take one example a step, except these.
BATCH_SIZES = dict.fromkeys(("albert", "densenet", "distilbert", "mlpf", "roberta", "t5"), 8)
BATCH_SIZES |= {"cifar_cnn": 16, "fused_mlp": 262144, "resnext": 4, "ssd": 4, "transformer": 32, "wide_deep": 1024}
BATCH_SIZES |= {SENTENCES: 32}
# The least that ours over each peer may be.
MEAN_TARGETS = {KERAS: 1.8, PYTORCH: 1.15}
TARGETS = {model: {PYTORCH: 0.95} for model in SAME_WORK}
TARGETS |= {"resnet50": {KERAS: 1.8, PYTORCH: 1.0}, SENTENCES: {PYTORCH: 1.0, FIXED: 3.0}}


class CountedSteps:
    """Given the case "count", it reports the arithmetic of the case before."""

    trainer: Any = None

    def __call__(self, case: Any) -> Step:
        if case == "count":
            flop = flop_per_example(self.trainer)
            return lambda: {"flop": flop}
        self.trainer = engine_trainer(case)
        return step_of(self.trainer)


STEPS: dict[str, Callable[[Any], Step]] = {
    OURS: CountedSteps(),
    FIXED: engine_step,
    KERAS: keras_step,
    PYTORCH: pytorch_step,
    "matrix": matrix_product,
}


def every_model() -> list[str]:
    compared = set(SAME_WORK)
    return [*SAME_WORK, SENTENCES, *(each.name for each in public_families() if not compared & set(each.presets))]


def cases_of(model: str, samples: str) -> dict[str, Case]:
    case: Case = {"model": model, "batch_size": BATCH_SIZES.get(model, 1), "accumulation_steps": 1}
    if model in SAME_WORK:
        case |= {"dataset": "synthetic", "batch_size": SAME_WORK[model][0], "set": SAME_WORK[model][1]}
        return dict.fromkeys((OURS, KERAS, PYTORCH), case)
    if model == SENTENCES:
        case |= {"model": "bert_base", "data_dir": f"{samples}/glue/SST-2", "set": {"data.tokenizer": BERT}}
        padded = case | {"set": {**case["set"], "data.pad_to": BERT_LENGTH}}
        return {OURS: case, FIXED: padded, KERAS: case, PYTORCH: case}
    detects = any(each.name == model and "detection" in each.tasks for each in public_families())
    coco = Path(samples, "coco")
    return {OURS: case | ({"data_dir": str(coco)} if detects and coco.is_dir() else {"dataset": "synthetic"})}


def compare(model: str, options: argparse.Namespace, matrix: Contender) -> tuple[dict[str, float], list[str]]:
    """Prints the model's rows. Returns ours over each contender, and the targets that were missed."""
    cases = cases_of(model, options.samples)
    contenders = {name: Contender(__file__, [f"--contender={name}"]) for name in cases}
    # Batches of real text differ in length, so a turn is several of them.
    least, rates = 6.0 if model == SENTENCES else 1.0, []
    turns: dict[str, list[dict[str, float]]] = {name: [] for name in cases}
    for _ in range(options.rounds if len(cases) > 1 else min(3, options.rounds)):
        for name, case in cases.items():
            turns[name].append(contenders[name].time(case, least))
        rates.append(MATRIX_FLOP / matrix.time("tensorflow", 0.5)["seconds"])
    for name in set(cases) - {OURS}:
        contenders[name].close()
    flop = contenders[OURS].time("count")["flop"]
    contenders[OURS].close()

    size = cases[OURS]["batch_size"]
    speeds = {name: Spread([size / turn["seconds"] for turn in own]) for name, own in turns.items()}
    ratios = {name: speeds[OURS].over(speed) for name, speed in speeds.items()}
    first, peak = ({name: own[at][key] for name, own in turns.items()} for at, key in ((0, "first"), (-1, "mb")))
    for name, speed in speeds.items():
        share = f"{speed.median * flop / statistics.median(rates):.0%}" if name == OURS or model in SAME_WORK else ""
        if name == OURS:
            waiting = statistics.median(turn["input_seconds"] / turn["seconds"] for turn in turns[name])
            head, ratio, wait = f"`{model}`, {size:,}", "", f"{waiting:.1%}"
        else:
            head, ratio, wait = f"- {name}", f"{ratios[name]:.2f}", ""
        print(f"| {head} | {speed} | {ratio} | {first[name]:.0f} | {peak[name]:,} | {wait} | {share} |", flush=True)

    missed = [f"{model} {n}x {peer}" for peer, n in TARGETS.get(model, {}).items() if ratios[peer] < n]
    missed += [f"{model}'s first step no later than Keras's"] * (model in SAME_WORK and first[OURS] > first[KERAS])
    missed += ["resnet50 in no more memory than Keras"] * (model == "resnet50" and peak[OURS] > peak[KERAS])
    return ratios, missed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"default: {', '.join(every_model())}")
    parser.add_argument("--samples", default=".", help="the folder that holds glue/SST-2 and coco")
    parser.add_argument("--rounds", type=int, default=5, help="at most 3 where there are no peers")
    parser.add_argument("--contender", choices=STEPS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.contender:
        serve(STEPS[options.contender])
    compile_kernels()
    columns = [
        "Model, batch",
        "Examples/s (range)",
        "Ours / this",
        "First step, s",
        "Peak MB",
        "Input wait",
        "Matrix rate",
    ]
    print(f"| {' | '.join(columns)} |\n" + "|---" * len(columns) + "|")
    matrix = Contender(__file__, ["--contender=matrix"], {"TF_ENABLE_ONEDNN_OPTS": "1"})
    results = {model: compare(model, options, matrix) for model in options.models or every_model()}
    matrix.close()
    missed = [target for _, own in results.values() for target in own]
    for peer, target in MEAN_TARGETS.items():
        if ratios := [results[model][0][peer] for model in SAME_WORK if model in results]:
            print(f"geometric mean of {len(ratios)}: {(mean := statistics.geometric_mean(ratios)):.2f}x {peer}")
            missed += [f"a mean of {target}x {peer}"] * (len(ratios) == len(SAME_WORK) and mean < target)
    finish(missed)


if __name__ == "__main__":
    main()
