"""Runs the scripts in examples/ at their default size, and checks the held-out score that each prints.

python benchmarks/example_scores.py [NAME ...]
"""

from __future__ import annotations

import argparse
import re
import subprocess
import sys
import time
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
# The range in which each score must lie. The runs are unseeded, so the ranges leave room for chance.
RANGES = {
    "classification": (0.97, 1),
    "segmentation": (0.8, 1),
    "detection": (0.85, 1),
    "gan": (0, 15),
    "text_classification": (0.9, 1),
    "translation": (0.9, 1),
    "pretraining": (1, 100),
    "tabular": (0.97, 1),
    "particle_flow": (0.92, 1),
    "neural_field": (30, 100),
    "plain_keras": (0.94, 1),
    "horovod_keras": (0.94, 1),
    "custom_loop": (0.94, 1),
}


def check(name: str) -> bool:
    """Run one script, print its last line with a verdict, and return whether it passed."""
    started = time.monotonic()
    finished = subprocess.run([sys.executable, EXAMPLES / f"{name}.py"], capture_output=True, text=True)
    seconds = time.monotonic() - started
    found = re.search(r"^held-out [^:]+: (\d+\.\d+).*", finished.stdout, re.MULTILINE)
    if finished.returncode or not found:
        print(f"FAIL  {name}: it printed no score\n{finished.stderr}", flush=True)
        return False
    least, most = RANGES[name]
    passed = least <= float(found[1]) <= most
    print(f"{'pass' if passed else 'FAIL'}  {name}: {found[0]}; {seconds:.0f} s", flush=True)
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(RANGES)}")
    names = parser.parse_args().names or list(RANGES)
    unknown = sorted(set(names) - RANGES.keys())
    if unknown:
        parser.error(f"no such example: {', '.join(unknown)}")
    results = [check(name) for name in names]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
