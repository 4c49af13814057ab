"""Compares a job of two ranks with two processes that never communicate, for ResNet-50 and BERT.

    python benchmarks/scaling.py [--rounds=3] [MODEL ...]

Each process has half of the cores. In each round the independent processes run first, and then each strategy.
"""

from __future__ import annotations

import argparse
import sys

from turns import Spread, compile_kernels, finish
from workloads import SAME_WORK

from tf_examples.distributed.launch.job import Job
from tf_examples.distributed.launch.scaling import independent_speed, run_job
from tf_examples.distributed.strategies import has_horovod
from tf_examples.distributed.topology import allowed_cpus, physical_cores

MODELS = ("resnet50", "bert_base")
TARGETS = {"multi_worker": 0.92, "horovod": 0.95}
RANKS = 2


def missed_targets(model: str, strategies: list[str], rounds: int, steps: int) -> list[str]:
    """Print a model's speeds, and return the strategies that are too slow."""
    batch_each, settings = SAME_WORK[model]
    command = [sys.executable, "-m", "tf_examples", "benchmark", f"--model={model}", "--dataset=synthetic"]
    command += ["--device=cpu", f"--steps={steps}", "--warmup_steps=2", f"--per_device_batch_size={batch_each}"]
    command += [f"--set={key}={value}" for key, value in settings.items()]
    cores = str(max(1, len(physical_cores(allowed_cpus())) // RANKS))

    independent = []
    together: dict[str, list[float]] = {strategy: [] for strategy in strategies}
    for _ in range(rounds):
        independent.append(independent_speed(Job(RANKS, command, cores=cores)))
        for strategy, speeds in together.items():
            result = run_job(Job(RANKS, [*command, f"--strategy={strategy}"], cores=cores))
            speeds.append(result["examples_per_second"])

    missed = []
    for strategy, speeds in together.items():
        share = Spread(speeds).over(Spread(independent))
        print(f"{model}, {strategy}: {Spread(speeds)} examples/s, independent {Spread(independent)}; {share:.1%}")
        if share < TARGETS[strategy]:
            missed.append(f"{model} at {TARGETS[strategy]:.0%} under {strategy}")
    return missed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=MODELS, help=f"Any of {', '.join(SAME_WORK)}.")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=5, help="The steps that are timed in each run.")
    options = parser.parse_args()

    compile_kernels()
    missed = [] if has_horovod() else ["Horovod is not installed"]
    strategies = list(TARGETS) if has_horovod() else ["multi_worker"]
    for model in options.models:
        missed += missed_targets(model, strategies, options.rounds, options.steps)
    finish(missed)


if __name__ == "__main__":
    main()
