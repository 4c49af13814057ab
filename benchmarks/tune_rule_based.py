"""Tunes the simulation's rule-based particle flow for jet resolution, one rule at a time, on events of its own.

python benchmarks/tune_rule_based.py [--events=1500]
"""

from __future__ import annotations

import argparse
import itertools

import numpy as np

from tf_examples.tasks.particle_flow.events.columns import Y, four_vectors
from tf_examples.tasks.particle_flow.events.generate import events
from tf_examples.tasks.particle_flow.events.jets import find_jets
from tf_examples.tasks.particle_flow.events.rule_based import Rules, reconstruct
from tf_examples.tasks.particle_flow.measure import match, median_and_spread


def jets_of(particles: np.ndarray) -> np.ndarray:
    return find_jets(four_vectors(particles[particles[:, Y.PDG] > 0]), "ee_genkt", 5.0)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1500)
    sample = [
        (event["X"], jets_of(event["ygen"]))
        for event in itertools.islice(events("ttbar", 1), parser.parse_args().events)
    ]

    def cost(rules: Rules) -> float:
        """The mean width of several central ranges, which is less noisy than the quartiles' alone."""
        pairs = np.concatenate([match(true, jets_of(reconstruct(elements, rules))) for elements, true in sample])
        tails, (median, spread) = np.linspace(0.1, 0.4, 13), median_and_spread(pairs)
        width = np.diff(np.quantile(pairs[:, 1] / pairs[:, 0], [tails, 1 - tails]), axis=0).mean() / median
        print(f"width {width:.4f}, IQR / median {spread:.4f}, median {median:.4f}, {len(pairs)} jets", flush=True)
        return float(width + max(0, abs(median - 1) - 0.01))

    best = Rules()
    lowest = cost(best)
    for step, name in itertools.product((0.3, 0.1), Rules._fields):
        for factor in (1 + step, 1 / (1 + step)):
            factor, before = factor ** (0.2 if name.endswith(("weight", "ecal_share")) else 1), best
            while (
                value := cost(tried := best._replace(**{name: round(getattr(best, name) * factor, 2)}))
            ) < lowest - 5e-5:
                best, lowest = tried, value
            if best != before:
                break
    print(best)


if __name__ == "__main__":
    main()
