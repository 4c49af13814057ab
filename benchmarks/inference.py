"""Times prediction with ResNet-50 and BERT beside ONNX Runtime, for one example and for a batch.

    python benchmarks/inference.py [--rounds=5] [MODEL ...]

Ours is the whole of `tf_examples.load(run).predict`, from pictures or texts to answers. ONNX Runtime is given the
model's inputs ready made. It runs our export and PyTorch's export of the same network, and the faster is the peer.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from peers import pytorch_network
from turns import (
    TUNED_HEAP,
    Contender,
    Spread,
    Step,
    compile_kernels,
    finish,
    print_header,
    print_row,
    serve,
    take_turns,
)
from workloads import BERT_LENGTH, Case, case_of

import tf_examples

OURS = "tf-examples"
OUR_FILE = "our export"
PYTORCHS_FILE = "PyTorch's export"
BATCH_SIZES = {"resnet50": (1, 16), "bert_base": (1, 8)}
PICTURE_SIDE = 224
TARGET = 1.0


def write_files(model: str, folder: Path) -> None:
    """Train for a step, and export that run and PyTorch's network. The speed does not depend on the weights."""
    case = case_of(model, Path(), folder)
    tf_examples.train(**case, steps=1, model_dir=folder / "run", device="cpu", verbose=0)
    export = ["export", f"--model_dir={folder / 'run'}", "--format=onnx", f"--output={folder / OUR_FILE}"]
    subprocess.run([sys.executable, "-m", "tf_examples", *export], check=True, capture_output=True)

    import torch

    is_text = model == "bert_base"
    example = torch.ones(2, BERT_LENGTH, dtype=torch.int32) if is_text else torch.ones(2, 3, PICTURE_SIDE, PICTURE_SIDE)
    path = folder / PYTORCHS_FILE / "model.onnx"
    path.parent.mkdir()
    open_batch = {"inputs": {0: "batch"}}
    network = pytorch_network(model).eval()
    torch.onnx.export(network, (example,), path, input_names=["inputs"], dynamic_axes=open_batch, dynamo=False)


def our_step(case: Case) -> Step:
    predictor = tf_examples.load(Path(case["folder"], "run"), device="cpu")
    if case["model"] == "bert_base":
        inputs: Any = ["the river runs " * BERT_LENGTH] * case["batch_size"]
    else:
        inputs = list(_pictures(case["batch_size"]))
    return lambda: predictor.predict(inputs)


def onnx_runtime_step(case: Case, file: str) -> Step:
    import onnxruntime

    session = onnxruntime.InferenceSession(Path(case["folder"], file, "model.onnx"), providers=["CPUExecutionProvider"])
    size = case["batch_size"]
    if case["model"] == "bert_base":
        values = np.ones((size, BERT_LENGTH), np.int32)
    elif file == OUR_FILE:
        values = _pictures(size)
    else:
        values = np.ascontiguousarray(_pictures(size).transpose(0, 3, 1, 2), np.float32)
    feeds = {spec.name: values for spec in session.get_inputs()}
    return lambda: session.run(None, feeds)


def _pictures(count: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (count, PICTURE_SIDE, PICTURE_SIDE, 3), np.uint8)


def compare(model: str, batch_size: int, folder: Path, rounds: int) -> float:
    """Print a row, and return our speed over ONNX Runtime's best."""
    contenders = {OURS: Contender(__file__, [f"--contender={OURS}"])}
    for file in (OUR_FILE, PYTORCHS_FILE):
        contenders[file] = Contender(__file__, [f"--contender={file}"], TUNED_HEAP)
    case = {"model": model, "batch_size": batch_size, "folder": str(folder)}
    turns = take_turns(contenders, case, rounds, least_seconds=1.0)
    speeds = {name: Spread([batch_size / turn["seconds"] for turn in own]) for name, own in turns.items()}
    ratio = min(speeds[OURS].over(speeds[file]) for file in (OUR_FILE, PYTORCHS_FILE))
    print_row(f"`{model}`, {batch_size}", *speeds.values(), f"{ratio:.2f}")
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"default: {', '.join(BATCH_SIZES)}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--contender", help=argparse.SUPPRESS)
    parser.add_argument("--write_into", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.write_into:
        return write_files(options.models[0], options.write_into)
    if options.contender == OURS:
        serve(our_step)
    if options.contender:
        serve(lambda case: onnx_runtime_step(case, options.contender))
    compile_kernels()

    print_header("Model, batch", OURS, f"ONNX Runtime, {OUR_FILE}", f"ONNX Runtime, {PYTORCHS_FILE}", "Ours / its best")
    missed = []
    for model in options.models or BATCH_SIZES:
        with tempfile.TemporaryDirectory() as folder:
            # In a process of its own, so that this one holds no threads and no memory.
            subprocess.run([sys.executable, __file__, model, f"--write_into={folder}"], check=True)
            for batch_size in BATCH_SIZES[model]:
                if compare(model, batch_size, Path(folder), options.rounds) < TARGET:
                    missed.append(f"{model} level with ONNX Runtime at a batch of {batch_size}")
    finish(missed)


if __name__ == "__main__":
    main()
