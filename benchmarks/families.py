"""Times every family's training step and its start-up, in turn with those of an earlier commit.

    python benchmarks/families.py --samples=DIR --commit=ab8b264 [--rounds=3] [MODEL ...]

Both train on the same batches. The first step counts from the start of the imports, with the kernels compiled.
"""

from __future__ import annotations

import argparse
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from arithmetic import flop_of_batch
from turns import (
    MATRIX_FLOP,
    Contender,
    Spread,
    Step,
    checked_out,
    compile_kernels,
    engine_step,
    engine_trainer,
    finish,
    matrix_product,
    print_header,
    print_row,
    serve,
    step_of,
)
from workloads import SENTENCES, Case, case_of, every_model

# Each of these should gain that much on the earlier commit, or else pass that share of the matrix rate.
WATCHED = ("efficientdet", "electra", "roberta", "mobilenet_v2", "mlpf", "t5", "distilbert", "densenet", "resnext")
GAIN_TARGET = 1.5
RATE_TARGET = 0.6
START_TARGET = 0.5
TURN_SECONDS = 1.5


class Result(NamedTuple):
    gain: float
    matrix_share: float
    first_seconds: float
    earlier_first_seconds: float


class RecordedSteps:
    """Trains, and notes each step's shapes. Given the case "count", it reports the arithmetic of every step so far."""

    def __init__(self) -> None:
        self._trainer: Any = None
        self._shapes_of_steps: list[str] = []
        self._batches_by_shapes: dict[str, Any] = {}

    def __call__(self, case: Any) -> Step:
        if case == "count":
            flop = {shapes: flop_of_batch(self._trainer, batch) for shapes, batch in self._batches_by_shapes.items()}
            return lambda: {"flop": [flop[shapes] for shapes in self._shapes_of_steps]}
        self._trainer = engine_trainer(case)
        next_batches = self._trainer.next_batches

        def recording() -> Any:
            ((batch,),) = batches = next_batches()
            shapes = repr([value.shape for value in batch.values()])
            self._shapes_of_steps.append(shapes)
            self._batches_by_shapes.setdefault(shapes, batch)
            return batches

        self._trainer.next_batches = recording
        return step_of(self._trainer)


STEPS: dict[str, Callable[[Any], Step]] = {"now": RecordedSteps(), "earlier": engine_step, "matrix": matrix_product}


def compare(model: str, case: Case, earlier_source: Path, matrix: Contender, rounds: int) -> Result:
    """Print the model's row."""
    now = Contender(__file__, ["--contender=now"])
    earlier = Contender(__file__, ["--contender=earlier"], {"PYTHONPATH": str(earlier_source)})
    turns = []
    earlier_turns = []
    matrix_rates = []
    for _ in range(rounds):
        turns.append(now.time(case, TURN_SECONDS))
        matrix_rates.append(MATRIX_FLOP / matrix.time("tensorflow", 0.4)["seconds"])
        earlier_turns.append(earlier.time(case, steps=int(turns[-1]["steps"])))
    earlier.close()
    figures: dict[str, Any] = now.time("count")
    now.close()

    # The first step is in no turn.
    flop_of_steps = iter(figures["flop"][1:])
    shares = []
    for turn, rate in zip(turns, matrix_rates, strict=True):
        flop = statistics.fmean(next(flop_of_steps) for _ in range(int(turn["steps"])))
        shares.append(flop / turn["seconds"] / rate)
    size = case["batch_size"]
    speed = Spread([size / turn["seconds"] for turn in turns])
    gain = speed.over(Spread([size / turn["seconds"] for turn in earlier_turns]))
    result = Result(gain, statistics.median(shares), turns[0]["first"], earlier_turns[0]["first"])
    waiting = statistics.median(turn["input_seconds"] / turn["seconds"] for turn in turns)
    print_row(
        f"`{model}`, {size:,}",
        speed,
        f"{gain:.2f}",
        f"{result.matrix_share:.0%}",
        f"{waiting:.0%}",
        f"{result.first_seconds:.0f} ({result.earlier_first_seconds:.0f})",
        f"{turns[-1]['mb']:,} ({earlier_turns[-1]['mb']:,})",
    )
    return result


def missed_targets(results: dict[str, Result]) -> list[str]:
    missed = []
    for model, result in results.items():
        if model in (*WATCHED, SENTENCES) and result.gain < GAIN_TARGET and result.matrix_share <= RATE_TARGET:
            missed.append(f"{model} at {GAIN_TARGET} times its earlier speed, or {RATE_TARGET:.0%} of the matrix rate")
    first = statistics.fmean(result.first_seconds for result in results.values())
    earlier_first = statistics.fmean(result.earlier_first_seconds for result in results.values())
    print(f"mean time to the first step: {first:.1f} s, which is {first / earlier_first:.2f} of {earlier_first:.1f} s")
    if first > START_TARGET * earlier_first:
        missed.append("the first step in half the time")
    return missed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL", help="default: one for each family")
    parser.add_argument("--samples", type=Path, default=Path(), help="the folder that holds glue/SST-2 and coco")
    parser.add_argument("--commit", default="ab8b264", help="what to compare with; the default is version 0.4.0")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--contender", choices=STEPS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.contender:
        serve(STEPS[options.contender])

    with checked_out(options.commit) as earlier_source, tempfile.TemporaryDirectory() as scratch:
        compile_kernels()
        compile_kernels({"PYTHONPATH": str(earlier_source)})
        matrix = Contender(__file__, ["--contender=matrix"], {"TF_ENABLE_ONEDNN_OPTS": "1"})
        columns = ["Examples/s (range)", "Gain", "Matrix rate", "Input wait", "First step, s", "Peak MB"]
        print_header("Model, batch", *columns)
        results = {}
        for model in options.models or every_model():
            case = case_of(model, options.samples, Path(scratch))
            results[model] = compare(model, case, earlier_source, matrix, options.rounds)
        matrix.close()
    finish(missed_targets(results))


if __name__ == "__main__":
    main()
