"""Builds every `reference` recipe at full size, and takes two steps with a batch of one.

    python benchmarks/reference_steps.py [--samples=DIR] [FAMILY ...]

The data is synthetic, except that with --samples the detectors read its COCO sample.
"""

from __future__ import annotations

import argparse
import math
import sys

from turns import Contender, engine_step, serve

from tf_examples.config.families import public_families


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", metavar="FAMILY")
    parser.add_argument("--samples")
    parser.add_argument("--contender", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.contender:
        serve(engine_step)
    passed = True
    for family in public_families():
        if options.families and family.name not in options.families:
            continue
        is_real = options.samples and "detection" in family.tasks
        data = {"data_dir": f"{options.samples}/coco"} if is_real else {"dataset": "synthetic"}
        contender = Contender(__file__, ["--contender"])
        report = contender.time({"model": family.name, "batch_size": 1, "accumulation_steps": 1, **data})
        contender.close()
        passed &= math.isfinite(report["loss"])
        print(
            f"{family.name:<16} {report['parameters']:>12,} parameters  loss {report['loss']:9.3f}  "
            f"{report['seconds']:6.2f} s  {report['mb']:6,} MB",
            flush=True,
        )
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
