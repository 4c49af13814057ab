"""Measures what batching by length gains over the fixed padding of particleflow's job, with the same model and events.

python benchmarks/mlpf_padding.py [--rounds=12]
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from turns import Contender, engine_step, serve

BATCH_SIZE = 16
FIXED_LENGTH = 512
TARGET_SPEED_UP = 3.5


def training_options(pad_to: int, rounds: int) -> dict[str, Any]:
    """Return options that send events of 140 +- 40 elements through the published CLIC network."""
    # An epoch has one batch for each round, so that short and long events count as often as they occur.
    settings = {"physics_events": 0, "data.train_events": BATCH_SIZE * rounds, "data.pad_to": pad_to}
    return {"model": "mlpf", "recipe": "clic", "dataset": "synthetic", "batch_size": BATCH_SIZE, "set": settings}


def events_per_second(timings: Sequence[Mapping[str, Any]]) -> float:
    """Return the speed over all rounds."""
    return sum(timing["examples"] for timing in timings) / sum(timing["seconds"] for timing in timings)


def main() -> None:
    """Time both in alternating rounds, and fail if the gain is below the target."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=12)
    parser.add_argument("--contender", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.contender:
        serve(engine_step)

    by_length = Contender(__file__, ["--contender"])
    by_length_options = training_options(1, arguments.rounds)
    fixed = Contender(__file__, ["--contender"])
    fixed_options = training_options(FIXED_LENGTH, arguments.rounds)
    # An untimed epoch comes first, because each new length is set up once. Fixed padding has its first step for that.
    for _ in range(arguments.rounds):
        by_length.time(by_length_options)

    by_length_timings = []
    fixed_timings = []
    for _ in range(arguments.rounds):
        by_length_timings.append(by_length.time(by_length_options))
        fixed_timings.append(fixed.time(fixed_options))

    by_length_speed = events_per_second(by_length_timings)
    fixed_speed = events_per_second(fixed_timings)
    speed_up = by_length_speed / fixed_speed
    print(
        f"by length {by_length_speed:.1f} events/s; padded to {FIXED_LENGTH} {fixed_speed:.1f}; "
        f"{speed_up:.2f}x (target {TARGET_SPEED_UP})"
    )
    sys.exit(0 if speed_up >= TARGET_SPEED_UP else 1)


if __name__ == "__main__":
    main()
