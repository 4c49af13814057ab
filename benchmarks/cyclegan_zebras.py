"""Checks CycleGAN's `quick` recipe on horse2zebra, with a small classifier that has seen only real training images.

python benchmarks/cyclegan_zebras.py --samples=DIR [--keep=DIR]
"""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tf_examples

# Translation must make a horse at least this much more likely to be taken for a zebra.
LEAST_GAIN = 0.2
MOST_MINUTES = 10
# The classifier's classes are the names of its folders.
ZEBRA_LABEL = "trainB"


def train_cyclegan(data: Path, model_dir: Path, steps: int | None = None) -> float:
    """Train the `quick` recipe, by default for its own number of steps, and return its cycle error."""
    result = tf_examples.train("cyclegan", recipe="quick", data=data, steps=steps, model_dir=model_dir)
    return result["metrics"]["cycle_error"]


def train_classifier(data: Path, model_dir: Path) -> float:
    """Train a ResNet to tell real horses from real zebras, and return its accuracy."""
    result = tf_examples.train(
        "resnet",
        recipe="quick",
        data=None,
        train_data=str(data / "train?"),
        batch_size=16,
        set={"data.image_size": 64, "eval_epochs": None},
        model_dir=model_dir,
    )
    return result["metrics"]["accuracy"]


def zebra_score(predictions: Sequence[dict[str, Any]]) -> float:
    """Return the mean probability that the classifier's predictions give to `zebra`."""
    probabilities = []
    for prediction in predictions:
        by_label = {entry["label"]: entry["probability"] for entry in prediction["top"]}
        probabilities.append(by_label[ZEBRA_LABEL])
    return statistics.mean(probabilities)


def check(data: Path, runs: Path) -> bool:
    """Train, print the figures, and return whether they pass."""
    error_before = train_cyclegan(data, runs / "untrained", steps=1)
    started = time.monotonic()
    error_after = train_cyclegan(data, runs / "cyclegan")
    minutes = (time.monotonic() - started) / 60
    accuracy = train_classifier(data, runs / "classifier")

    horses = sorted((data / "testA").glob("*.jpg"))
    zebras = sorted((data / "testB").glob("*.jpg"))
    fakes = [result["image"] for result in tf_examples.load(runs / "cyclegan").predict(horses)]
    classifier = tf_examples.load(runs / "classifier")
    on_horses = zebra_score(classifier.predict(horses))
    on_fakes = zebra_score(classifier.predict(fakes))
    on_zebras = zebra_score(classifier.predict(zebras))

    print(
        f"cycle error {error_before:.3f} -> {error_after:.3f} in {minutes:.1f} min; classifier accuracy {accuracy:.2f}"
    )
    print(f"zebra score: horses {on_horses:.2f}, translated horses {on_fakes:.2f}, zebras {on_zebras:.2f}")
    return error_after <= error_before / 2 and on_fakes >= on_horses + LEAST_GAIN and minutes <= MOST_MINUTES


def main() -> None:
    """Run the check, and exit with 1 if it fails."""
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
