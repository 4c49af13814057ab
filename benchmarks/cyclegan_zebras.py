"""Checks CycleGAN's `quick` recipe on horse2zebra, with a small classifier that has seen only real training pictures.

python benchmarks/cyclegan_zebras.py --samples=DIR [--keep=DIR]
"""

from __future__ import annotations

import argparse
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import tf_examples
from tf_examples.config.options import Options
from tf_examples.jobs import run_prediction

LEAST_GAIN = 0.2


def zebra_score(runs: Path, pictures: Path) -> float:
    result = run_prediction(Options(model_dir=str(runs / "classifier")), [str(pictures)])
    rows = map(json.loads, Path(result["files"][0]).read_text().splitlines())
    return statistics.mean(entry["probability"] for row in rows for entry in row["top"] if entry["label"] == "trainB")


def check(data: Path, runs: Path) -> bool:
    flags: dict[str, Any] = {"recipe": "quick", "data": data}
    before = tf_examples.train("cyclegan", **flags, steps=1, model_dir=runs / "untrained")["metrics"]["cycle_error"]
    started = time.monotonic()
    after = tf_examples.train("cyclegan", **flags, model_dir=runs / "cyclegan")["metrics"]["cycle_error"]
    minutes = (time.monotonic() - started) / 60
    translated = Path(run_prediction(Options(model_dir=str(runs / "cyclegan")), [str(data / "testA")])["output"])
    settings = {"data.image_size": 64, "eval_epochs": None}
    judge = tf_examples.train(
        "resnet",
        recipe="quick",
        data=None,
        train_data=str(data / "train?"),
        batch_size=16,
        set=settings,
        model_dir=runs / "classifier",
    )
    horses, fakes, zebras = (zebra_score(runs, folder) for folder in (data / "testA", translated, data / "testB"))
    print(
        f"cycle error {before:.3f} -> {after:.3f} in {minutes:.1f} min; "
        f"classifier accuracy {judge['metrics']['accuracy']:.2f}"
    )
    print(f"zebra score: horses {horses:.2f}, translated horses {fakes:.2f}, zebras {zebras:.2f}")
    return after <= before / 2 and fakes >= horses + LEAST_GAIN and minutes <= 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=Path, required=True, help="the folder that holds horse2zebra/")
    parser.add_argument("--keep", type=Path, help="keep the run folders here")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        passed = check(options.samples / "horse2zebra", options.keep or Path(scratch))
    print("pass" if passed else "FAIL")
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
