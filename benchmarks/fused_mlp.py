"""Times FusedMLP on tiny-dpcpp-nn's four cases and its batch sweep, beside stock Keras and PyTorch, and plots them.

    python benchmarks/fused_mlp.py [--width=64] [--plot=fused_mlp.png] [--plain_paths]

As in that project, training is the forward and backward pass with no loss or optimizer, and counts as three forward
passes. Everything is float32 with ReLU. Shares are of the faster library's large matrix product in the same run.
"""

from __future__ import annotations

import argparse
import functools
import statistics
import sys
from typing import Any, NamedTuple

import numpy as np
from turns import KEEP_MEMORY, MATRIX_FLOP, Contender, Step, matrix_product, serve, start_like_the_engine

OURS = "tf-examples"
LEAST_SHARE, LEAST_THREAD_GAIN = 0.75, 1.8


class Case(NamedTuple):
    name: str
    batch: int
    sizes: list[int]
    training: bool

    @property
    def flop(self) -> float:
        return (6 if self.training else 2) * self.batch * float(np.dot(self.sizes[:-1], self.sizes[1:]))


def cases(width: int, training: bool) -> list[Case]:
    named = {
        "function approximation": (17, width, 11, width),
        "image compression": (22, width, 2, 1),
        "NeRF": (20, width, 4, 4),
        "physics-informed": (17, 3, 5, 3),
    }
    named |= {f"2^{power}": (power, width, 4, width) for power in range(10, 22)}
    return [Case(name, 2**p, [i, *[width] * hidden, o], training) for name, (p, i, hidden, o) in named.items()]


def keras_step(kind: str, case: Case) -> Step:
    import keras
    import tensorflow as tf

    import tf_examples
    from tf_examples.models import FusedMLP

    if kind == "keras":
        layers = [keras.layers.Dense(size, "relu", use_bias=False) for size in case.sizes[1:-1]]
        layers.append(keras.layers.Dense(case.sizes[-1], use_bias=False))
    else:
        layers = [FusedMLP(case.sizes[-1], case.sizes[1], len(case.sizes) - 2)]
    model = keras.Sequential([keras.Input(case.sizes[:1]), *layers])
    if kind == OURS:
        tf_examples.accelerate(model)

    @tf.function(jit_compile=kind == "xla", autograph=False)
    def run(x: tf.Tensor, dy: tf.Tensor) -> Any:
        if not case.training:
            return model(x)
        with tf.GradientTape() as tape:
            y = model(x)
        return y, tape.gradient(y, model.trainable_variables, dy)

    inputs = [tf.fill([case.batch, size], 0.1) for size in (case.sizes[0], case.sizes[-1])]
    return functools.partial(run.get_concrete_function(*inputs), *inputs)


def pytorch_step(case: Case) -> Step:
    import torch

    linears = [torch.nn.Linear(*pair, bias=False) for pair in zip(case.sizes, case.sizes[1:], strict=False)]
    model = torch.nn.Sequential(*[part for linear in linears for part in (linear, torch.nn.ReLU(inplace=True))][:-1])
    x, dy = (torch.full([case.batch, size], 0.1) for size in (case.sizes[0], case.sizes[-1]))

    def step() -> None:
        with torch.set_grad_enabled(case.training):
            y = model(x)
        if case.training:
            model.zero_grad()
            y.backward(dy)

    return step


def prepare(kind: str, case: list[Any] | None) -> Step:
    if case is None:
        return matrix_product(kind)
    return pytorch_step(Case(*case)) if kind == "pytorch" else keras_step(kind, Case(*case))


def plot(results: list[tuple[Case, dict[str, float]]], limit: float, path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure((13, 8), layout="constrained")
    for (bars, lines), training in zip(figure.subplots(2, 2, sharey=True), (True, False), strict=True):
        rows = [row for row in results if row[0].training == training]
        named, sweep = rows[:4], rows[4:]
        places = np.arange(len(named))
        for number, name in enumerate(names := list(rows[0][1])):
            bars.bar(places + 0.8 * number / len(names), [rates[name] for _, rates in named], 0.8 / len(names))
            lines.semilogx(
                [case.batch for case, _ in sweep], [rates[name] for _, rates in sweep], "o-", base=2, label=name
            )
        bars.set_xticks(places + 0.3, [case.name for case, _ in named])
        bars.set_ylabel(f"{'training' if training else 'inference'}, GFLOP/s")
        lines.set_xlabel("batch")
        for axes in (bars, lines):
            axes.axhline(limit, color="grey", linestyle="--", label="large matrix product")
    lines.legend()
    figure.savefig(path, dpi=100)


def compare(options: argparse.Namespace) -> bool:
    kinds = {
        OURS: (OURS, {}),
        "Keras": ("keras", {}),
        "PyTorch": ("pytorch", {}),
        "PyTorch+malloc": ("pytorch", KEEP_MEMORY),
    }
    kinds |= {"one thread": (OURS, {"TF_NUM_INTRAOP_THREADS": "1"})}
    if options.plain_paths:
        kinds |= {"no compiler": (OURS, {"TF_EXAMPLES_KERNELS": "off"}), "XLA": ("xla", {}), "untiled": ("plain", {})}
    contenders = {name: Contender(__file__, [f"--contender={kind}"], env) for name, (kind, env) in kinds.items()}

    def rates_of(case: Case | None, names: list[str]) -> dict[str, float]:
        rounds = [[contenders[name].time(case, 0.1)["seconds"] for name in names] for _ in range(options.rounds)]
        medians = map(statistics.median, zip(*rounds, strict=True))
        return {name: (case.flop if case else MATRIX_FLOP) / s / 1e9 for name, s in zip(names, medians, strict=True)}

    limit = max(rates_of(None, [OURS, "PyTorch+malloc"]).values())
    print(f"large matrix product: {limit:.0f} GFLOP/s\n{'GFLOP/s':<34}{'share':>6}", *(f"{name:>14}" for name in kinds))
    results = []
    for training in (True, False):
        for case in cases(options.width, training)[: options.cases]:
            results.append((case, rates := rates_of(case, list(kinds))))
            title = f"{'train' if training else 'infer'} {case.name}"
            print(f"{title:<34}{rates[OURS] / limit:6.0%}", *(f"{rate:14.0f}" for rate in rates.values()), flush=True)
    for contender in contenders.values():
        contender.close()
    if options.plot:
        plot(results, limit, options.plot)
    named = [rates for case, rates in results[:4] if case.training]
    gains = {name: statistics.geometric_mean(rates[OURS] / rates[name] for rates in named) for name in list(kinds)[1:]}
    share = statistics.geometric_mean(rates[OURS] / limit for rates in named)
    print(
        f"training, over the named cases: {share:.0%} of the matrix rate",
        *(f"{g:.2f}x {n}" for n, g in gains.items()),
        sep="; ",
    )
    return share >= LEAST_SHARE and gains["one thread"] >= LEAST_THREAD_GAIN


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cases", type=int, help="only the first few; 4 leaves out the sweep")
    parser.add_argument("--plot", help="a picture to write")
    parser.add_argument("--plain_paths", action="store_true", help="also time the ways that need no compiler")
    parser.add_argument("--contender", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.contender:
        if options.contender not in ("keras", "pytorch"):
            start_like_the_engine()
        serve(functools.partial(prepare, options.contender))
    passed = compare(options)
    print("pass" if passed else f"FAIL: the targets are {LEAST_SHARE:.0%}, and {LEAST_THREAD_GAIN}x one thread")
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
