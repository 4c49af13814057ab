"""What particle flow learns, and how it is scored."""

from __future__ import annotations

import weakref
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from tf_examples.console import warn
from tf_examples.data.source import Arrays
from tf_examples.models.physics.schemas import Schema
from tf_examples.tasks.base import KEEP, Batch, Rows, Scores, Task, Totals, weighted_sum
from tf_examples.tasks.particle_flow.config import ParticleFlowRecipe
from tf_examples.tasks.particle_flow.events.columns import PADDING, Element
from tf_examples.tasks.particle_flow.losses import check_loss, event_losses, loss_counts
from tf_examples.tasks.particle_flow.metrics import LOWER_IS_BETTER, METHODS, Comparison, compare, physics_metrics
from tf_examples.tasks.particle_flow.outputs import Outputs, predicted_particles
from tf_examples.tasks.particle_flow.plots import plot_physics


class ParticleFlow(Task):
    """Predicts a particle, or none, for each track and cluster of an event.

    A batch has the elements `X`, and the `truth` and the rule-based `baseline` in the columns of `Particle`.

    Args:
        recipe: Gives the loss and how jets are found.
        schema: Gives the names of the classes.
        is_attention: Whether the model is the attention network, which has other heads and another loss.
    """

    lower_is_better = LOWER_IS_BETTER

    def __init__(self, recipe: ParticleFlowRecipe, schema: Schema, is_attention: bool = False) -> None:
        check_loss(recipe.loss, is_attention)
        self._is_attention = is_attention
        self._recipe = recipe
        self._class_names = schema.classes
        # Finding jets is slow, and both `metrics` and `report` need those of the last evaluation.
        self._comparisons_cache: weakref.WeakKeyDictionary[Rows, dict[str, Comparison]] = weakref.WeakKeyDictionary()

    def losses(self, model: keras.Model, batch: Batch, training: bool) -> dict[str, tf.Tensor]:
        """Return each term of the loss, summed over the batch."""
        return self._summed_losses(model(batch["X"], training=training), batch)

    def counts(self, batch: Batch) -> dict[str, tf.Tensor]:
        """Return what the terms of single elements are divided by. The others are divided by the number of events."""
        counts = loss_counts(batch["X"], batch[self._recipe.data.target], self._is_attention)
        return {name: weighted_sum(per_event, batch) for name, per_event in counts.items()}

    def score(self, model: keras.Model, batch: Batch) -> Scores:
        """Return the losses, and gather the particles of the first `physics_events` events."""
        outputs = model(batch["X"], training=False)
        rows = {
            "element_type": batch["X"][..., Element.elemtype],
            "truth": batch["truth"],
            "baseline": batch["baseline"],
            "model": predicted_particles(batch["X"], outputs),
            KEEP: batch["index"] < self._recipe.physics_events,
        }
        return Scores(self._summed_losses(outputs, batch), rows=rows)

    def metrics(self, totals: Totals) -> dict[str, float]:
        """Return the physics metrics of the model and of the baseline."""
        return physics_metrics(self._comparisons(totals.rows), self._class_names)

    def report(self, totals: Totals, folder: Path | None) -> None:
        """Draw the physics into the run's `pictures`."""
        if folder is None:
            return
        comparisons = self._comparisons(totals.rows)
        if comparisons:
            plot_physics(comparisons, self._class_names, folder / "pictures")

    def _summed_losses(self, outputs: Outputs, batch: Batch) -> dict[str, tf.Tensor]:
        targets = batch[self._recipe.data.target]
        terms = event_losses(self._recipe.loss, batch["X"], targets, outputs)
        return {name: weighted_sum(per_event, batch) for name, per_event in terms.items()}

    def _comparisons(self, rows: Rows) -> dict[str, Comparison]:
        if rows not in self._comparisons_cache:
            self._comparisons_cache[rows] = self._compare(rows)
        return self._comparisons_cache[rows]

    def _compare(self, rows: Rows) -> dict[str, Comparison]:
        events = [_without_padding(row) for row in rows]
        not_finite = sum(not np.isfinite(event["model"]).all() for event in events)
        if not_finite:
            warn(f"the model's outputs are not finite in {not_finite} of {len(events)} events, so no jets are measured")
            return {}
        return compare(events, self._recipe.jet_algorithm, self._recipe.least_jet_pt)


def _without_padding(row: Arrays) -> Arrays:
    is_real = row["element_type"] != PADDING
    return {key: row[key][is_real] for key in ("truth", *METHODS)}
