"""What particle flow learns, and how it is scored."""

from __future__ import annotations

from pathlib import Path

import keras
import tensorflow as tf

from tf_examples.models.physics.schemas import Schema
from tf_examples.tasks.base import Batch, Scores, Task, Totals, weighted_sum
from tf_examples.tasks.particle_flow.config import ParticleFlowRecipe
from tf_examples.tasks.particle_flow.events.source import SYNTHETIC, Sample
from tf_examples.tasks.particle_flow.losses import check_loss, event_losses, loss_counts
from tf_examples.tasks.particle_flow.metrics import LOWER_IS_BETTER
from tf_examples.tasks.particle_flow.outputs import Outputs, predicted_particles
from tf_examples.tasks.particle_flow.scoring import PhysicsScorer


class ParticleFlow(Task):
    """Predicts a particle, or none, for each track and cluster of an event.

    A batch has the elements `X`, and the `truth` and the rule-based `baseline` in the columns of `Particle`.

    Args:
        recipe: Gives the loss and how jets are found.
        schema: Gives the names of the classes.
        is_attention: Whether the model is the attention network, which has other heads and another loss.
        sample: Where the evaluated events come from.
    """

    lower_is_better = LOWER_IS_BETTER

    def __init__(
        self, recipe: ParticleFlowRecipe, schema: Schema, is_attention: bool = False, sample: Sample = SYNTHETIC
    ) -> None:
        check_loss(recipe.loss, is_attention)
        self._is_attention = is_attention
        self._recipe = recipe
        self._scorer = PhysicsScorer(recipe, schema, sample)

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
        rows = self._scorer.rows(batch, predicted_particles(batch["X"], outputs))
        return Scores(self._summed_losses(outputs, batch), rows=rows)

    def metrics(self, totals: Totals) -> dict[str, float]:
        """Return the physics metrics of the model and of the baseline."""
        return self._scorer.metrics(totals.rows)

    def report(self, totals: Totals, folder: Path | None) -> None:
        """Draw the physics into the run's `pictures`."""
        self._scorer.report(totals.rows, folder)

    def _summed_losses(self, outputs: Outputs, batch: Batch) -> dict[str, tf.Tensor]:
        targets = batch[self._recipe.data.target]
        terms = event_losses(self._recipe.loss, batch["X"], targets, outputs)
        return {name: weighted_sum(per_event, batch) for name, per_event in terms.items()}
