"""Trains `quick` recipes on real data, and checks each against its floor and its time limit.

    python benchmarks/quick_floors.py --samples=DIR [NAME ...]

The cases are in floors/*.yaml. Run it on a quiet machine.
"""

from __future__ import annotations

import argparse
import json
import resource
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import yaml


def read_cases() -> dict[str, dict[str, Any]]:
    files = sorted((Path(__file__).parent / "floors").glob("*.yaml"))
    return {name: case for file in files for name, case in yaml.safe_load(file.read_text()).items()}


def check(name: str, case: dict[str, Any], samples: Path, runs: Path) -> bool:
    """A case has a `command` and its `minutes`.

    Bounds under `at_least` and `at_most` are numbers, or [factor, metric]. `improves` has the direction in which each
    metric must move from its untrained value.
    """
    arguments = [word.format(samples=samples) for word in shlex.split(case["command"])]
    started, used = time.monotonic(), resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "tf_examples", *arguments, f"--model_dir={runs / name}"]
    metrics = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)["metrics"]
    minutes = (time.monotonic() - started) / 60
    cpu_minutes = (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(used[:2])) / 60
    passed, figures = minutes <= case["minutes"], []
    for kind, sign in (("at_least", 1), ("at_most", -1)):
        for metric, bound in case.get(kind, {}).items():
            limit = bound[0] * metrics[bound[1]] if isinstance(bound, list) else bound
            passed &= sign * metrics[metric] >= sign * limit
            figures.append(f"{metric} {metrics[metric]:.4f} ({kind.replace('_', ' ')} {limit:.4g})")
    if "improves" in case:
        untrained = [*command[:-1], f"--model_dir={runs / name}-untrained", "--steps=1", "--learning_rate=0"]
        before = json.loads(subprocess.run(untrained, stdout=subprocess.PIPE, check=True).stdout)["metrics"]
        for metric, sign in case["improves"].items():
            passed &= sign * metrics[metric] > sign * before[metric]
            figures.append(f"{metric} {before[metric]:.4f} -> {metrics[metric]:.4f}")
    timing = f"{minutes:.1f} min (limit {case['minutes']}), {cpu_minutes:.1f} CPU-min"
    print(f"{'pass' if passed else 'FAIL'}  {name}: {', '.join(figures)}; {timing}", flush=True)
    return passed


def main() -> None:
    cases = read_cases()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(cases)}")
    parser.add_argument("--samples", type=Path, required=True, help="the folder that holds cifar10/ and the others")
    parser.add_argument("--keep", type=Path, help="keep the run folders here")
    options = parser.parse_args()
    if unknown := set(options.names) - cases.keys():
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as scratch:
        runs = options.keep or Path(scratch)
        results = [check(name, cases[name], options.samples, runs) for name in options.names or cases]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
