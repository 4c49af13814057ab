"""Checks that transfer learning pays, on the sample data.

    python benchmarks/transfer_learning.py --samples=DIR [NAME ...]

Each case trains twice for the same steps. `lora` must come within two points of full fine-tuning, with under 2% of the
weights trained. In `camvid` and `bccd`, a pretrained encoder must beat the same model from scratch.
"""

from __future__ import annotations

import argparse
import json
import re
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Case:
    """Two runs that share `flags`. The candidate's `metric` must be over the baseline's plus `margin`."""

    flags: str
    baseline: str
    candidate: str
    metric: str
    margin: float = 0.0
    largest_trained_share: float = 1.0


# The same network with random weights, all of which train at the whole rate.
FROM_SCRATCH = "--set model.weights=null --set model.backbone=resnet18 --set freeze=[]"

CASES = {
    "lora": Case(
        flags="--model=bert --recipe=quick --weights=sentence-transformers/all-MiniLM-L6-v2 --steps=300 "
        "--data_dir={samples}/glue/SST-2",
        baseline="--learning_rate=1e-4",
        candidate="--learning_rate=1e-3 --set lora.rank=4 --set lora.projections=[query,key,value,out,expand,contract]",
        metric="accuracy",
        margin=-0.02,
        largest_trained_share=0.02,
    ),
    "camvid": Case(
        flags="--model=unet2d --recipe=finetune --steps=150 --batch_size=4 --set data.patch=[128,160] "
        "--set data.resize=[128,160] --data_dir={samples}/camvid",
        baseline=FROM_SCRATCH,
        candidate="",
        metric="miou",
    ),
    "bccd": Case(
        flags="--model=retinanet --recipe=finetune --steps=150 --batch_size=4 --set data.size=[160,224] "
        "--set model.top_level=5 --set model.pyramid_width=64 --data_dir={samples}/bccd",
        baseline=FROM_SCRATCH,
        candidate="",
        metric="ap",
    ),
}


def train(flags: str, samples: Path, model_dir: Path) -> tuple[dict[str, float], float]:
    """Return a run's metrics, and the share of its weights that it trained."""
    arguments = [word.format(samples=samples) for word in shlex.split(flags)]
    command = [sys.executable, "-m", "tf_examples", "train", *arguments, f"--model_dir={model_dir}"]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    if finished.returncode:
        sys.exit(finished.stderr)
    percentage = re.search(r"^trains .*\(([\d.]+)%\)", finished.stderr, re.MULTILINE)
    return json.loads(finished.stdout)["metrics"], float(percentage[1]) / 100 if percentage else 1.0


def check(name: str, case: Case, samples: Path, runs: Path) -> bool:
    candidate, share = train(f"{case.flags} {case.candidate}", samples, runs / name)
    baseline, _ = train(f"{case.flags} {case.baseline}", samples, runs / f"{name}-baseline")
    passed = candidate[case.metric] > baseline[case.metric] + case.margin and share <= case.largest_trained_share
    figures = f"{case.metric} {candidate[case.metric]:.4f}, against {baseline[case.metric]:.4f}"
    if case.largest_trained_share < 1:
        figures += f"; {share:.2%} of the weights trained"
    print(f"{'pass' if passed else 'FAIL'}  {name}: {figures}", flush=True)
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(CASES)}")
    parser.add_argument("--samples", type=Path, required=True, help="the folder that holds glue/, camvid/ and bccd/")
    parser.add_argument("--keep", type=Path, help="keep the run folders here")
    options = parser.parse_args()
    unknown = set(options.names) - CASES.keys()
    if unknown:
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as scratch:
        runs = options.keep or Path(scratch)
        results = [check(name, CASES[name], options.samples, runs) for name in options.names or CASES]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
