"""What batching by length gains over the fixed padding of particleflow's job, with the same model and events.

python benchmarks/mlpf_padding.py [--rounds=12]
"""

from __future__ import annotations

import argparse
import sys

from turns import Contender, engine_step, serve

# Events of 140 +- 40 elements, through the published CLIC network.
MLPF = {"model": "mlpf", "recipe": "clic", "dataset": "synthetic", "batch_size": 16}
TARGET = 3.5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=12)
    parser.add_argument("--contender", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.contender:
        serve(engine_step)
    # One round for each batch of an epoch, so that short and long events count as often as they occur.
    settings = {"physics_events": 0, "data.train_events": 16 * options.rounds}
    cases = [{**MLPF, "set": {**settings, "data.pad_to": length}} for length in (1, 512)]
    contenders = [Contender(__file__, ["--contender"]) for _ in cases]
    # An untimed epoch first, because each new length costs a set-up once. Fixed padding has its first step for that.
    for _ in range(options.rounds):
        contenders[0].time(cases[0])
    rounds = [[one.time(case) for one, case in zip(contenders, cases, strict=True)] for _ in range(options.rounds)]
    speeds = [sum(r["examples"] for r in each) / sum(r["seconds"] for r in each) for each in zip(*rounds, strict=True)]
    ratio = speeds[0] / speeds[1]
    print(f"by length {speeds[0]:.1f} events/s; padded to 512 {speeds[1]:.1f}; {ratio:.2f}x (target {TARGET})")
    sys.exit(0 if ratio >= TARGET else 1)


if __name__ == "__main__":
    main()
