"""Tunes the simulation's rule-based particle flow for jet resolution, one rule at a time, on events of its own.

python benchmarks/tune_rule_based.py [--events=1500] [--version=1]
"""

from __future__ import annotations

import argparse
import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tf_examples.tasks.particle_flow.events.columns import Jet
from tf_examples.tasks.particle_flow.events.jets import JetDefinition, jets_of_particles, match_jets, published_jets
from tf_examples.tasks.particle_flow.simulation.generate import simulated_events
from tf_examples.tasks.particle_flow.simulation.rule_based import Rules, reconstruct

# Each rule is changed by these shares: first all in coarse steps, and then all in fine ones.
STEPS = (0.3, 0.1)
# These rules must stay near 1, so their factor is raised to this power.
SENSITIVE_RULES = ("ecal_weight", "hcal_weight", "photon_ecal_share")
SENSITIVE_POWER = 0.2
LEAST_GAIN = 5e-5
MEDIAN_TOLERANCE = 0.01


class Event(NamedTuple):
    """What the detector saw, and the jets that should be found in it."""

    elements: np.ndarray
    true_jets: np.ndarray
    definition: JetDefinition


class Trial(NamedTuple):
    """Some rules, and their cost."""

    rules: Rules
    cost: float


def responses_of(rules: Rules, event: Event) -> np.ndarray:
    """Return the reconstructed pt over the true one, for each jet of an event that the rules find."""
    jets = jets_of_particles(reconstruct(event.elements, rules), event.definition)
    true_rows, rows = match_jets(event.true_jets, jets).T
    return jets[rows, Jet.pt] / event.true_jets[true_rows, Jet.pt]


def try_rules(rules: Rules, events: Sequence[Event]) -> Trial:
    """The cost is the width of the jet response, plus a penalty if its median is off."""
    responses = np.concatenate([responses_of(rules, event) for event in events])
    lower_quartile, median, upper_quartile = np.quantile(responses, [0.25, 0.5, 0.75])
    spread = (upper_quartile - lower_quartile) / median
    # The mean width of several central ranges is less noisy than the interquartile range alone.
    tails = np.linspace(0.1, 0.4, 13)
    low, high = np.quantile(responses, [tails, 1 - tails])
    width = np.mean(high - low) / median
    print(f"width {width:.4f}, IQR / median {spread:.4f}, median {median:.4f}, {len(responses)} jets", flush=True)
    return Trial(rules, float(width + max(0, abs(median - 1) - MEDIAN_TOLERANCE)))


def scale_while_better(best: Trial, name: str, factor: float, events: Sequence[Event]) -> Trial:
    """Multiply one rule by `factor` again and again, for as long as that lowers the cost."""
    while True:
        value = round(dataclasses.asdict(best.rules)[name] * factor, 2)
        trial = try_rules(dataclasses.replace(best.rules, **{name: value}), events)
        if not trial.cost < best.cost - LEAST_GAIN:
            return best
        best = trial


def tune_rule(best: Trial, name: str, step: float, events: Sequence[Event]) -> Trial:
    """Raise one rule, and lower it if raising did not help."""
    power = SENSITIVE_POWER if name in SENSITIVE_RULES else 1
    raised = scale_while_better(best, name, (1 + step) ** power, events)
    if raised != best:
        return raised
    return scale_while_better(best, name, (1 / (1 + step)) ** power, events)


def main() -> None:
    """Print each trial, and at last the best rules."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1500)
    parser.add_argument("--version", type=int, choices=(1, 3), default=1, help="whose jets: R = 0.7 or 0.4")
    flags = parser.parse_args()
    definition = published_jets("CLIC", flags.version)
    simulated = itertools.islice(simulated_events("ttbar", seed=1), flags.events)
    events = [Event(event["X"], jets_of_particles(event["ygen"], definition), definition) for event in simulated]

    best = try_rules(Rules(), events)
    for step in STEPS:
        for rule in dataclasses.fields(Rules):
            best = tune_rule(best, rule.name, step, events)
    print(best.rules)


if __name__ == "__main__":
    main()
