"""Scores any model's particles by their physics, in evaluation and in prediction alike."""

from __future__ import annotations

import dataclasses
import math
import shlex
import weakref
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tf_examples.console import say, warn
from tf_examples.data.source import Arrays
from tf_examples.models.physics.columns import ELEMENT_TYPE
from tf_examples.models.physics.schemas import Schema
from tf_examples.tasks.base import KEEP, Batch, Rows
from tf_examples.tasks.particle_flow.comparison import Comparison, compare
from tf_examples.tasks.particle_flow.config import LEAST_EVENTS_TO_DRAW, ParticleFlowRecipe
from tf_examples.tasks.particle_flow.events.columns import JET_KEYS, PADDING, Element, Jet
from tf_examples.tasks.particle_flow.events.jets import PARTICLE_SETS, JetDefinition, event_jets, published_jets
from tf_examples.tasks.particle_flow.events.source import Sample
from tf_examples.tasks.particle_flow.metrics import physics_metrics
from tf_examples.tasks.particle_flow.plots import HEADLINE, draw_plots
from tf_examples.tasks.particle_flow.plots.caption import Caption
from tf_examples.tasks.particle_flow.predictions_file import PREDICTIONS_FILE, write_predictions

_GENERATOR_KEYS = (*JET_KEYS, "genmet")
_SAME_JET_TOLERANCE = 0.01


def jet_definition(recipe: ParticleFlowRecipe, schema: Schema, sample: Sample) -> JetDefinition:
    """Return the recipe's jets. What it leaves open follows the detector and the version of the data."""
    published = published_jets(schema.detector, sample.version, recipe.jet_algorithm)
    radius = recipe.jet_radius or published.radius
    return JetDefinition(published.algorithm, radius, recipe.least_jet_pt or published.least_pt)


class PhysicsScorer:
    """Measures jets, missing momentum and particle classes in the first `physics_events` events.

    Args:
        recipe: Says how many events are measured, and may say what a jet is.
        schema: The detector.
        sample: Where the events come from.
    """

    def __init__(self, recipe: ParticleFlowRecipe, schema: Schema, sample: Sample) -> None:
        self._physics_events = recipe.physics_events
        self._schema = schema
        self._sample = sample
        self._jets = jet_definition(recipe, schema, sample)
        self._has_checked_jets = False
        # Finding jets is slow, and both `metrics` and `report` need those of the last evaluation.
        self._comparisons: weakref.WeakKeyDictionary[Rows, Comparison | None] = weakref.WeakKeyDictionary()

    def rows(self, batch: Batch, particles: tf.Tensor) -> Batch:
        """Return the `Scores.rows` of a batch, whose predicted `particles` are [events, elements, 7]."""
        rows = {key: batch[key] for key in ("truth", "baseline", *_GENERATOR_KEYS) if key in batch}
        measured = batch["index"] < self._physics_events
        return {**rows, "X": batch["X"][..., ELEMENT_TYPE], "model": particles, KEEP: measured}

    def metrics(self, rows: Rows) -> dict[str, float]:
        """Return the scores of an evaluation's gathered rows."""
        comparison = self._comparison_of(rows)
        return physics_metrics(comparison, self._schema.classes) if comparison else {}

    def report(self, rows: Rows, folder: Path | None) -> None:
        """Draw the main plots into the run's `pictures`."""
        comparison = self._comparison_of(rows) if folder else None
        if folder is None or comparison is None:
            return
        if comparison.event_count >= LEAST_EVENTS_TO_DRAW:
            draw_plots(comparison, Caption(self._schema, self._sample.names, self._jets), folder / "pictures", HEADLINE)
        say(f"`tf-examples mlpf plots --train-dir {shlex.quote(str(folder))}` draws all the plots")

    def write_and_score(self, batches: Iterable[list[Arrays]], output: Path) -> dict[str, Any]:
        """Write `predictions.parquet` into `output`, and return the result of `predict`, with the `metrics`.

        Args:
            batches: Events as `Events.read` gives them, each with its predicted particles as `model`, [elements, 7],
                and its class `probabilities`, [elements, classes].
            output: A folder.
        """
        measured: list[Arrays] = []
        measured_jets: list[Arrays] = []

        def with_jets() -> Iterator[tuple[list[Arrays], list[Arrays]]]:
            for events in batches:
                jets = [event_jets(event, self._jets) for event in events] if self._physics_events else []
                wanted = self._physics_events - len(measured)
                measured.extend(_for_scores(event) for event in events[:wanted])
                measured_jets.extend(jets[:wanted])
                yield events, jets

        path = output / PREDICTIONS_FILE
        notes = {"schema": self._schema.name, "samples": self._sample.names, "jets": dataclasses.asdict(self._jets)}
        count = write_predictions(with_jets(), path, notes)
        metrics = physics_metrics(self._compare(measured, measured_jets), self._schema.classes) if measured else {}
        json_metrics = {name: value if math.isfinite(value) else None for name, value in metrics.items()}
        return {"examples": count, "files": [str(path)], "metrics": json_metrics}

    def _comparison_of(self, rows: Rows) -> Comparison | None:
        if rows not in self._comparisons:
            events = [_for_scores(row) for row in rows]
            failed = sum(not np.isfinite(event["model"]).all() for event in events)
            if failed:
                warn(f"the model's outputs are not finite in {failed} of {len(events)} events, so no jets are measured")
            self._comparisons[rows] = None
            if events and not failed:
                self._comparisons[rows] = self._compare(events, [event_jets(event, self._jets) for event in events])
        return self._comparisons[rows]

    def _compare(self, events: Sequence[Arrays], jets: Sequence[Arrays]) -> Comparison:
        if "targetjets" in events[0] and not self._has_checked_jets:
            self._has_checked_jets = True
            self._warn_of_other_jets(events, jets)
        return compare(events, self._jets, jets)

    def _warn_of_other_jets(self, events: Sequence[Arrays], jets: Sequence[Arrays]) -> None:
        """The data does not say how its generator jets were found, but its target jets were found the same way."""
        stored = np.array([event["targetjets"][:, Jet.pt].max(initial=0) for event in events])
        found = np.array([each["truth"][:, Jet.pt].max(initial=0) for each in jets])
        comparable = stored > self._jets.least_pt
        differing = np.sum(comparable & ~np.isclose(found, stored, rtol=_SAME_JET_TOLERANCE))
        if differing > comparable.sum() / 2:
            warn(
                f"in {differing:,} of {comparable.sum():,} events, the data's leading target jet is not the one found "
                f"with {self._jets.algorithm} and R = {self._jets.radius:g}, so the scores against the generator's "
                "jets may compare two kinds of jet; see jet_algorithm and jet_radius"
            )


def _for_scores(event: Arrays) -> Arrays:
    """Return no more of an event than the scores need, and no padding among its elements."""
    is_real = event["X"][:, Element.elemtype] != PADDING
    kept = {key: event[key][is_real] for key in PARTICLE_SETS}
    kept["X"] = event["X"][is_real, ELEMENT_TYPE]
    return kept | {key: event[key] for key in _GENERATOR_KEYS if key in event}
