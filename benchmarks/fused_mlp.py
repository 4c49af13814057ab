"""Times FusedMLP on tiny-dpcpp-nn's four cases and its batch sweep, beside stock Keras and PyTorch, and plots them.

    python benchmarks/fused_mlp.py [--width=64] [--plot=fused_mlp.png] [--plain_paths]

As in that project, training is the forward and backward pass with no loss or optimizer, and counts as three forward
passes. Everything is float32 with ReLU. Shares are of the faster library's large matrix product in the same run.
"""

from __future__ import annotations

import argparse
import functools
import itertools
import statistics
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from turns import MATRIX_FLOP, TUNED_HEAP, Contender, Step, matrix_product, serve, start_like_the_engine

OURS = "tf-examples"
ONE_THREAD = "one thread"
TUNED_PYTORCH = "PyTorch+malloc"

# The targets: a share of the large matrix product's rate, and the gain of all threads over one.
LEAST_SHARE = 0.8
LEAST_THREAD_GAIN = 1.8

SWEEP_POWERS = range(10, 22)
SECONDS_A_TURN = 0.1


class Setup(NamedTuple):
    """A contender: the `kind` of step that it runs, and its environment variables."""

    kind: str
    env: Mapping[str, str] = {}


USUAL_SETUPS = {
    OURS: Setup(OURS),
    "Keras": Setup("keras"),
    "PyTorch": Setup("pytorch"),
    TUNED_PYTORCH: Setup("pytorch", TUNED_HEAP),
    ONE_THREAD: Setup(OURS, {"TF_NUM_INTRAOP_THREADS": "1"}),
}
PLAIN_SETUPS = {
    "no compiler": Setup(OURS, {"TF_EXAMPLES_KERNELS": "off"}),
    "XLA": Setup("xla"),
    "untiled": Setup("plain"),
}


class Case(NamedTuple):
    """One network at one batch size."""

    name: str
    batch: int
    inputs: int
    width: int
    hidden_layers: int
    outputs: int
    training: bool
    in_sweep: bool = False

    @property
    def sizes(self) -> list[int]:
        """The number of values in the inputs, in each hidden layer, and in the outputs."""
        hidden_sizes = [self.width] * self.hidden_layers
        return [self.inputs, *hidden_sizes, self.outputs]

    @property
    def flop(self) -> int:
        """The arithmetic of one step. Each weight costs a multiplication and an addition for each row and pass."""
        weights = sum(inputs * outputs for inputs, outputs in itertools.pairwise(self.sizes))
        passes = 3 if self.training else 1
        return 2 * passes * self.batch * weights


class Result(NamedTuple):
    """Each contender's speed on one case, in GFLOP/s."""

    case: Case
    rates: dict[str, float]


def cases(width: int, training: bool) -> list[Case]:
    """Return tiny-dpcpp-nn's four named cases, and then its sweep of batch sizes."""
    case = functools.partial(Case, width=width, training=training)
    named = [
        case("function approximation", batch=2**17, inputs=width, hidden_layers=11, outputs=width),
        case("image compression", batch=2**22, inputs=width, hidden_layers=2, outputs=1),
        case("NeRF", batch=2**20, inputs=width, hidden_layers=4, outputs=4),
        case("physics-informed", batch=2**17, inputs=3, hidden_layers=5, outputs=3),
    ]
    sweep = [
        case(f"2^{power}", batch=2**power, inputs=width, hidden_layers=4, outputs=width, in_sweep=True)
        for power in SWEEP_POWERS
    ]
    return named + sweep


def keras_step(kind: str, case: Case) -> Step:
    """Return a step of Dense layers if `kind` is `keras`, and else of a FusedMLP."""
    import keras
    import tensorflow as tf

    import tf_examples
    from tf_examples.kernels.overrides import staying_in_process
    from tf_examples.models import FusedMLP

    if kind == "keras":
        layers = [keras.layers.Dense(case.width, "relu", use_bias=False) for _ in range(case.hidden_layers)]
        layers.append(keras.layers.Dense(case.outputs, use_bias=False))
    else:
        layers = [FusedMLP(case.outputs, case.width, case.hidden_layers)]
    model = keras.Sequential([keras.Input([case.inputs]), *layers])
    if kind == OURS:
        tf_examples.accelerate(model)

    @tf.function(jit_compile=kind == "xla", autograph=False)
    def run(x: tf.Tensor, dy: tf.Tensor) -> Any:
        if not case.training:
            return model(x)
        with tf.GradientTape() as tape:
            y = model(x)
        return y, tape.gradient(y, model.trainable_variables, dy)

    x = tf.fill([case.batch, case.inputs], 0.1)
    dy = tf.fill([case.batch, case.outputs], 0.1)
    # As inside `model.predict`.
    with staying_in_process():
        return functools.partial(run.get_concrete_function(x, dy), x, dy)


def pytorch_step(case: Case) -> Step:
    """Return a step of PyTorch's Linear layers."""
    import torch

    layers = []
    for inputs, outputs in itertools.pairwise(case.sizes):
        layers += [torch.nn.Linear(inputs, outputs, bias=False), torch.nn.ReLU(inplace=True)]
    # No ReLU follows the last layer.
    model = torch.nn.Sequential(*layers[:-1])
    x = torch.full([case.batch, case.inputs], 0.1)
    dy = torch.full([case.batch, case.outputs], 0.1)

    def step() -> None:
        with torch.set_grad_enabled(case.training):
            y = model(x)
        if case.training:
            model.zero_grad()
            y.backward(dy)

    return step


def prepare(kind: str, case_fields: list[Any] | None) -> Step:
    """In a contender's process, return the step for a case that came as JSON. None asks for the matrix product."""
    if case_fields is None:
        return matrix_product(kind)
    case = Case(*case_fields)
    return pytorch_step(case) if kind == "pytorch" else keras_step(kind, case)


def measure(contenders: Mapping[str, Contender], case: Case | None, rounds: int) -> dict[str, float]:
    """Return each contender's median GFLOP/s on a case, or on the large matrix product for None."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            seconds[name].append(contender.time(case, SECONDS_A_TURN)["seconds"])
    flop = case.flop if case else MATRIX_FLOP
    return {name: flop / statistics.median(times) / 1e9 for name, times in seconds.items()}


def compare(options: argparse.Namespace) -> tuple[list[Result], float]:
    """Time every contender on every case, and print a table. Returns the results and the matrix product's rate."""
    setups = USUAL_SETUPS | PLAIN_SETUPS if options.plain_paths else USUAL_SETUPS
    contenders = {name: Contender(__file__, [f"--contender={setup.kind}"], setup.env) for name, setup in setups.items()}
    libraries = {name: contenders[name] for name in (OURS, TUNED_PYTORCH)}
    matrix_rate = max(measure(libraries, None, options.rounds).values())
    print(f"large matrix product: {matrix_rate:.0f} GFLOP/s")
    print(f"{'GFLOP/s':<34}{'share':>6}", *(f"{name:>14}" for name in contenders))

    results = []
    for mode, training in (("train", True), ("infer", False)):
        for case in cases(options.width, training)[: options.cases]:
            rates = measure(contenders, case, options.rounds)
            results.append(Result(case, rates))
            title = f"{mode} {case.name}"
            cells = [f"{rate:14.0f}" for rate in rates.values()]
            print(f"{title:<34}{rates[OURS] / matrix_rate:6.0%}", *cells, flush=True)
    for contender in contenders.values():
        contender.close()
    return results, matrix_rate


def summarise(results: Sequence[Result], matrix_rate: float) -> bool:
    """Print the geometric means over the named training cases, and return whether they meet the targets."""
    named = [result.rates for result in results if result.case.training and not result.case.in_sweep]
    share = statistics.geometric_mean(rates[OURS] / matrix_rate for rates in named)
    gains = {}
    for name in named[0]:
        if name != OURS:
            gains[name] = statistics.geometric_mean(rates[OURS] / rates[name] for rates in named)
    comparisons = "; ".join(f"{gain:.2f}x {name}" for name, gain in gains.items())
    print(f"training, over the named cases: {share:.0%} of the matrix rate; {comparisons}")
    return share >= LEAST_SHARE and gains[ONE_THREAD] >= LEAST_THREAD_GAIN


def plot(results: Sequence[Result], matrix_rate: float, path: str) -> None:
    """Draw the named cases as bars and the sweep as lines, with training above and inference below."""
    from matplotlib.figure import Figure

    names = list(results[0].rates)
    bar_width = 0.8 / len(names)
    figure = Figure((13, 8), layout="constrained")
    for (bars, lines), training in zip(figure.subplots(2, 2, sharey=True), (True, False), strict=True):
        in_mode = [result for result in results if result.case.training == training]
        named = [result for result in in_mode if not result.case.in_sweep]
        sweep = [result for result in in_mode if result.case.in_sweep]
        positions = np.arange(len(named))
        batches = [result.case.batch for result in sweep]
        for number, name in enumerate(names):
            bars.bar(positions + number * bar_width, [result.rates[name] for result in named], bar_width)
            lines.semilogx(batches, [result.rates[name] for result in sweep], "o-", base=2, label=name)
        bars.set_xticks(positions + bar_width * (len(names) - 1) / 2, [result.case.name for result in named])
        bars.set_ylabel("training, GFLOP/s" if training else "inference, GFLOP/s")
        lines.set_xlabel("batch")
        for axes in (bars, lines):
            axes.axhline(matrix_rate, color="grey", linestyle="--", label="large matrix product")
    lines.legend()
    figure.savefig(path, dpi=100)


def main() -> None:
    """Run the comparison, or with `--contender` be one of its processes."""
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
        return

    results, matrix_rate = compare(options)
    if options.plot:
        plot(results, matrix_rate, options.plot)
    if not summarise(results, matrix_rate):
        print(f"FAIL: the targets are {LEAST_SHARE:.0%}, and {LEAST_THREAD_GAIN}x one thread")
        sys.exit(1)
    print("pass")


if __name__ == "__main__":
    main()
