"""Trains `attention_quick` from several seeds, and checks that its jets are sharper than the tuned rules'.

    python benchmarks/mlpf_attention_jets.py [--seeds 0 1 2] [--keep=DIR]

The resolution is the interquartile range of a jet's pt response, over its median. An error in brackets is statistical,
from resampling the test events. Every seed is scored on the same events, so that error does not shrink in the mean.
The recipe was chosen on other events, those of `data.simulation_seed=100`. With `--keep`, a stopped benchmark resumes.
"""

from __future__ import annotations

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from turns import finish

Metrics = Mapping[str, float]

REFERENCES = {"jet_iqr": "target jets", "gen_jet_iqr": "generator jets"}
# The mean gain must be this many times its error.
LEAST_SIGNIFICANCE = 3
# A model could also narrow the response by losing the jets that are hard.
LEAST_SHARE_OF_MATCHES = 0.98


def train(seed: int, runs: Path) -> Metrics:
    """Train one seed, and return its metrics on the test events."""
    command = [sys.executable, "-m", "tf_examples", "train", "--model=mlpf", "--recipe=attention_quick"]
    command += ["--dataset=simulated", f"--seed={seed}", f"--model_dir={runs / f'seed-{seed}'}"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)["metrics"]


def compare(name: str, by_seed: Mapping[int, Metrics]) -> Sequence[str]:
    """Print one resolution for the rules and for each seed, and return what falls short."""
    runs = list(by_seed.values())
    print(f"against {REFERENCES[name]}")
    print(f"  rules   {runs[0][f'baseline_{name}']:.4f} ({runs[0][f'baseline_{name}/uncertainty']:.4f})")
    for seed, metrics in by_seed.items():
        gain = f"{metrics[f'{name}/gain']:.4f} ({metrics[f'{name}/gain_uncertainty']:.4f})"
        print(f"  seed {seed}  {metrics[name]:.4f} ({metrics[f'{name}/uncertainty']:.4f}), a gain of {gain}")

    gains = [metrics[f"{name}/gain"] for metrics in runs]
    from_seeds = statistics.stdev(gains) / math.sqrt(len(gains))
    from_events = statistics.mean(metrics[f"{name}/gain_uncertainty"] for metrics in runs)
    print(f"  mean gain {statistics.mean(gains):.4f} +- {from_seeds:.4f} (seeds) +- {from_events:.4f} (events)")
    is_clear = min(gains) > 0 and statistics.mean(gains) > LEAST_SIGNIFICANCE * math.hypot(from_seeds, from_events)
    return [] if is_clear else [f"no clear gain against {REFERENCES[name]}"]


def main() -> None:
    """Train the seeds one after another, and fail unless each beats the rules and the mean does so clearly."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--keep", type=Path, help="keep the run folders here")
    arguments = parser.parse_args()
    if len(set(arguments.seeds)) < 2:
        parser.error("an error needs at least two seeds")
    with tempfile.TemporaryDirectory() as scratch:
        by_seed = {seed: train(seed, arguments.keep or Path(scratch)) for seed in arguments.seeds}

    missed = [problem for name in REFERENCES for problem in compare(name, by_seed)]
    for seed, metrics in by_seed.items():
        matched = f"{metrics['jet_matched']:.3f} of the jets (rules {metrics['baseline_jet_matched']:.3f})"
        print(f"seed {seed} finds {matched}, with a median response of {metrics['jet_median']:.3f}")
        if metrics["jet_matched"] < LEAST_SHARE_OF_MATCHES * metrics["baseline_jet_matched"]:
            missed.append(f"seed {seed} loses jets")
    finish(missed)


if __name__ == "__main__":
    main()
