"""Times the ResNet-50 training step in tf-examples, stock Keras `fit` and PyTorch, on the same cores.

    python benchmarks/resnet50_step.py [--batch_size=16] [--rounds=7]

Each contender lives in its own process, as its users would run it, and they take turns step by step, so that a noisy
neighbour slows all alike. The work is the same: 224 px, fp32, cross-entropy, SGD with momentum. Ours includes its input
pipeline and weight decay; the peers reuse one batch. PyTorch comes from the `peers` extra.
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
from collections.abc import Callable
from typing import Any

import numpy as np

TARGETS = {"keras": 1.8, "pytorch": 1.0}


def take_turn(started: float) -> float:
    """Report the step that began at `started`, wait for the next turn, and return the time."""
    report = {"seconds": time.perf_counter() - started, "mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10}
    print(json.dumps(report), flush=True)
    if not sys.stdin.readline():
        os._exit(0)
    return time.perf_counter()


def repeat(step: Callable[[], object], started: float) -> None:
    while True:
        step()
        started = take_turn(started)


def random_batch(size: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    return random.uniform(0, 255, (size, 224, 224, 3)).astype(np.float32), random.integers(0, 1000, size)


def run_ours(batch_size: int, started: float) -> None:
    from tf_examples.engine import runtime
    from tf_examples.options import Options
    from tf_examples.recipes.resolve import resolve

    options = Options(model="resnet50", dataset="synthetic", batch_size=batch_size, device="cpu")
    recipe = resolve(options)
    running = runtime.start(options, recipe)
    from tf_examples.engine.assembly import Given
    from tf_examples.engine.step import Votes
    from tf_examples.engine.train import prepare_trainer

    trainer = prepare_trainer(recipe, Given(), running)
    trainer.start()
    repeat(lambda: trainer.advance(Votes()), started)


def run_keras(batch_size: int, started: float) -> None:
    import keras
    import tensorflow as tf

    from tf_examples.models import ResNet50

    class Pause(keras.callbacks.Callback):
        def on_train_batch_end(self, batch: int, logs: object = None) -> None:
            nonlocal started
            started = take_turn(started)

    model = ResNet50(input_shape=(224, 224, 3))
    model.compile(keras.optimizers.SGD(1e-4, 0.9), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    data = tf.data.Dataset.from_tensors(random_batch(batch_size)).repeat()
    model.fit(data, steps_per_epoch=10**6, callbacks=[Pause()], verbose=0, shuffle=False)


def run_pytorch(batch_size: int, started: float) -> None:
    import torch
    import transformers

    # The same v1.5 network, from a library that installs beside the CPU build of PyTorch.
    network: Any = transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000))
    network = network.to(memory_format=torch.channels_last).train()
    optimizer = torch.optim.SGD(network.parameters(), 1e-4, 0.9)
    images, labels = map(torch.from_numpy, random_batch(batch_size))
    images = (images / 255).permute(0, 3, 1, 2)  # a view, so channels stay last in memory

    def step() -> None:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network(images).logits, labels).backward()
        optimizer.step()

    repeat(step, started)


CONTENDERS = {"tf-examples": run_ours, "keras": run_keras, "pytorch": run_pytorch}


def compare(batch_size: int, rounds: int) -> bool:
    processes, first, reports = {}, {}, {}

    def next_report(name: str) -> dict[str, float]:
        process = processes[name]
        assert process.stdout
        return json.loads(process.stdout.readline() or sys.exit(f"{name} failed"))

    for name in CONTENDERS:
        command = [sys.executable, __file__, f"--batch_size={batch_size}", f"--contender={name}"]
        processes[name] = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        first[name], reports[name] = next_report(name)["seconds"], []
    for _ in range(rounds + 1):
        for name, process in processes.items():
            time.sleep(0.2)  # until the last one's threads stop spinning
            print(file=process.stdin, flush=True)
            reports[name].append(next_report(name))
    for process in processes.values():
        process.communicate()

    speeds = {name: [batch_size / report["seconds"] for report in steps[1:]] for name, steps in reports.items()}
    median = {name: statistics.median(values) for name, values in speeds.items()}
    memory = {name: steps[-1]["mb"] for name, steps in reports.items()}
    print(f"{'':<12} {'images/s':>8} {'range':>13} {'ours/this':>9} {'peak MB':>8} {'first step':>10}")
    for name, values in speeds.items():
        spread, ratio = f"{min(values):.2f}-{max(values):.2f}", median["tf-examples"] / median[name]
        print(f"{name:<12} {median[name]:8.2f} {spread:>13} {ratio:9.2f} {memory[name]:8.0f} {first[name]:8.1f} s")
    fast = all(median["tf-examples"] >= target * median[name] for name, target in TARGETS.items())
    return fast and memory["tf-examples"] <= memory["keras"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch_size", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--contender", choices=CONTENDERS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.contender:
        CONTENDERS[options.contender](options.batch_size, time.perf_counter())
    passed = compare(options.batch_size, options.rounds)
    print("pass" if passed else f"FAIL: the targets are {TARGETS}, in no more memory than Keras")
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
