"""Times `tf_examples.fit` against Keras's `fit`, against `train`'s step, and on two ranks.

    python benchmarks/keras_fit.py [--parts overhead engine scaling]

It exits with status 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from turns import SYNTHETIC_IMAGES, Contender, Spread, Step, compile_kernels, engine_step, finish, serve

import tf_examples
from tf_examples.distributed.strategies import has_horovod

PERCEPTRON_STEPS = 1000
RESNET_BATCH = 16
RESNET_STEPS = 2
# The least that each ratio of speeds may be.
OVER_KERAS = 1.0
OVER_TRAIN = 0.95
OVER_INDEPENDENT_PROCESSES = 0.9


def perceptron_epoch(fit: Callable[..., Any], case: dict[str, Any]) -> Step:
    """An epoch of a model so small that the loop's own work is nearly all there is."""
    import keras
    import tensorflow as tf

    model = keras.Sequential([keras.Input([16]), keras.layers.Dense(32, "relu"), keras.layers.Dense(4, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"], steps_per_execution=case["group"])
    x = np.random.default_rng(0).normal(size=(32 * PERCEPTRON_STEPS, 16)).astype("float32")
    y = x[:, :4].argmax(axis=1)
    data = [tf.data.Dataset.from_tensor_slices((x, y)).batch(32)] if case["data"] == "tf.data" else [x, y]
    return lambda: fit(model, *data, verbose=0)


def resnet_and_images(examples: int) -> tuple[Any, np.ndarray, np.ndarray]:
    """ResNet-50 with its recipe's optimizer, and random images with their classes."""
    import keras

    from tf_examples.models import ResNet50

    model = ResNet50()
    optimizer = keras.optimizers.SGD(1e-3, momentum=0.9, weight_decay=1e-4)
    model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    generator = np.random.default_rng(0)
    images = generator.integers(0, 256, (examples, 224, 224, 3)).astype("float32")
    return model, images, generator.integers(0, 1000, examples)


def keras_contender(case: dict[str, Any]) -> Step:
    return perceptron_epoch(lambda model, *data, **options: model.fit(*data, **options), case)


def fit_contender(case: dict[str, Any]) -> Step:
    tf_examples.init(device="cpu")
    if case["model"] == "perceptron":
        return perceptron_epoch(tf_examples.fit, case)
    model, images, labels = resnet_and_images(RESNET_BATCH * RESNET_STEPS)
    return lambda: tf_examples.fit(model, images, labels, batch_size=RESNET_BATCH, verbose=0)


def train_contender(case: dict[str, Any]) -> Step:
    flags = {"model": "resnet50", "dataset": "synthetic", "batch_size": RESNET_BATCH, "set": SYNTHETIC_IMAGES}
    step = engine_step(flags)
    return lambda: [step() for _ in range(RESNET_STEPS)]


CONTENDERS = {"keras": keras_contender, "fit": fit_contender, "train": train_contender}


def compare(peer: str, cases: list[dict[str, Any]], work: int, unit: str, rounds: int) -> list[float]:
    """Return `fit`'s speed over the peer's for each case. `work` is the number of `unit`s in a turn."""
    contenders = {name: Contender(__file__, [f"--serve={name}"]) for name in ("fit", peer)}
    ratios = []
    for case in cases:
        speeds: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(rounds):
            for name, contender in contenders.items():
                speeds[name].append(work / contender.time(case)["seconds"])
        ours = Spread(speeds["fit"])
        theirs = Spread(speeds[peer])
        ratios.append(ours.over(theirs))
        print(f"{case}: fit {ours}, {peer} {theirs} {unit}/s; ratio {ratios[-1]:.2f}", flush=True)
    for contender in contenders.values():
        contender.close()
    return ratios


def time_resnet_steps(strategy: str, steps: int) -> None:
    """In a rank or a process of its own: print the median seconds of a step. The first two are not counted."""
    world = tf_examples.init(device="cpu", strategy=strategy)
    import keras

    batch_size = RESNET_BATCH * world.size
    model, images, labels = resnet_and_images(batch_size * (steps + 2))
    times: list[float] = []
    clock = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: times.append(time.perf_counter()))
    tf_examples.fit(model, images, labels, batch_size=batch_size, callbacks=[clock], verbose=0)
    if world.is_chief:
        print(statistics.median(np.diff(times[1:])))


def scaling(rounds: int, steps: int = 5) -> list[float]:
    """Return the speed of two ranks over that of two processes that do not communicate, for each strategy."""
    threads = str(max(1, len(os.sched_getaffinity(0)) // 2))
    environment = {**os.environ, "TF_NUM_INTRAOP_THREADS": threads}

    def speed(commands: list[list[str]], examples: int) -> float:
        processes = [subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) for command in commands]
        return sum(examples / json.loads(process.communicate()[0]) for process in processes)

    script = [sys.executable, __file__, f"--steps={steps}"]
    launch = [sys.executable, "-m", "tf_examples", "launch", "--np=2", "--via=mpirun", "--"]
    speeds: dict[str, list[float]] = {name: [] for name in ["multi_worker", *(["horovod"] if has_horovod() else [])]}
    independent = []
    for _ in range(rounds):
        independent.append(speed([[*script, "--rank_of=single"]] * 2, RESNET_BATCH))
        for name, values in speeds.items():
            values.append(speed([[*launch, *script, f"--rank_of={name}"]], 2 * RESNET_BATCH))
    ratios = []
    for name, values in speeds.items():
        ratios.append(Spread(values).over(Spread(independent)))
        both = f"two ranks {Spread(values)}, two processes {Spread(independent)} examples/s"
        print(f"{name}: {both}; ratio {ratios[-1]:.2f}", flush=True)
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = ["overhead", "engine", "scaling"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rounds", type=int, default=5, help="Turns of each contender in one process.")
    parser.add_argument("--scaling_rounds", type=int, default=1)
    parser.add_argument("--serve", choices=list(CONTENDERS), help=argparse.SUPPRESS)
    parser.add_argument("--rank_of", help=argparse.SUPPRESS)
    parser.add_argument("--steps", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve(CONTENDERS[options.serve])
    if options.rank_of:
        time_resnet_steps(options.rank_of, options.steps)
        return

    compile_kernels()
    missed = []
    if "overhead" in options.parts:
        kinds = [("arrays", 1), ("tf.data", 1), ("arrays", 50)]
        cases = [{"model": "perceptron", "data": data, "group": group} for data, group in kinds]
        if min(compare("keras", cases, PERCEPTRON_STEPS, "steps", options.rounds)) < OVER_KERAS:
            missed.append("no slower than Keras on a tiny model")
    if "engine" in options.parts:
        (ratio,) = compare("train", [{"model": "resnet50"}], RESNET_BATCH * RESNET_STEPS, "examples", options.rounds)
        if ratio < OVER_TRAIN:
            missed.append("within 5% of train")
    if "scaling" in options.parts and min(scaling(options.scaling_rounds)) < OVER_INDEPENDENT_PROCESSES:
        missed.append("90% of two independent processes")
    finish(missed)


if __name__ == "__main__":
    main()
