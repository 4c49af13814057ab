"""CycleGAN's losses, and how its translations are scored."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import keras
import tensorflow as tf

from tf_examples.models.generative.cyclegan import (
    DIRECTIONS,
    DISCRIMINATOR_NAMES,
    DOMAINS,
    GENERATOR_NAMES,
    POOL_NAMES,
    ImagePool,
)
from tf_examples.tasks.base import KEEP, MAIN_PART, Batch, Part, Scores, Task, Totals, weighted_sum
from tf_examples.tasks.image_translation.config import ImageTranslationRecipe
from tf_examples.tasks.image_translation.data import UnpairedData
from tf_examples.tasks.shared.pictures import picture_grid, write_png

# The terms of the loss. Stored runs have logged them under these names, and may choose their best checkpoint by one.
ADVERSARIAL_LOSS = "fooling"
DISCRIMINATOR_LOSS = "judging"
CYCLE_LOSS = "cycle"
IDENTITY_LOSS = "identity"

DISCRIMINATORS_PART = "discriminators"

# The paper's losses are for pixels in -1..1, where one unit is this many grey levels.
_GREY_LEVELS_PER_UNIT = 127.5
_SHOWN_EXAMPLES = 6
_SHOWN_SIDE = 192


@dataclass(frozen=True)
class _Cycle:
    """A batch of real images of the domain `source`, their translations into `target`, and those translated back."""

    source: str
    target: str
    real: tf.Tensor
    fake: tf.Tensor
    restored: tf.Tensor


class ImageTranslationTask(Task):
    """Trains both generators with one optimizer and both discriminators with another, in the same step."""

    lower_is_better = {"cycle_error": True}  # noqa: RUF012

    def __init__(self, recipe: ImageTranslationRecipe, data: UnpairedData, model: keras.Model) -> None:
        self._weights = recipe.loss
        self._global_batch_size = recipe.batch_size
        self._pools = {layer.name: layer for layer in model.layers if isinstance(layer, ImagePool)}

    def parts(self, model: keras.Model) -> list[Part]:
        generator_variables = []
        discriminator_variables = []
        for domain in DOMAINS:
            generator_variables += model.get_layer(GENERATOR_NAMES[domain]).trainable_variables
            discriminator_variables += model.get_layer(DISCRIMINATOR_NAMES[domain]).trainable_variables
        generator_terms = [ADVERSARIAL_LOSS, CYCLE_LOSS]
        if self._weights.identity:
            generator_terms.append(IDENTITY_LOSS)
        return [
            Part(MAIN_PART, generator_variables, tuple(generator_terms)),
            Part(DISCRIMINATORS_PART, discriminator_variables, (DISCRIMINATOR_LOSS,)),
        ]

    def losses(self, model: keras.Model, batch: Batch, training: bool) -> dict[str, tf.Tensor]:
        losses, _ = self._run_both_directions(model, batch, training)
        return losses

    def score(self, model: keras.Model, batch: Batch) -> Scores:
        losses, cycles = self._run_both_directions(model, batch, training=False)
        errors = sum(_mean_distance(cycle.restored, cycle.real) for cycle in cycles) / (255 * len(cycles))
        pictures = []
        for cycle in cycles:
            pictures += [cycle.real, cycle.fake, cycle.restored]
        return Scores(
            losses,
            sums={"cycle_error": weighted_sum(errors, batch)},
            rows={"pictures": tf.cast(tf.stack(pictures, 1), tf.uint8), KEEP: batch["index"] < _SHOWN_EXAMPLES},
        )

    def metrics(self, totals: Totals) -> dict[str, float]:
        """Return `cycle_error`: the mean distance of a pixel from itself after a round trip, as a share of 255."""
        return {"cycle_error": totals.sums["cycle_error"] / totals.examples}

    def report(self, totals: Totals, folder: Path | None) -> None:
        """Draw the first images of both domains, each beside its translation and its round trip."""
        if folder is None:
            return
        grid = picture_grid(list(totals.rows.column("pictures")), _SHOWN_SIDE)
        write_png(folder / "pictures" / "original-translated-restored.png", grid)

    def _run_both_directions(
        self, model: keras.Model, batch: Batch, training: bool
    ) -> tuple[dict[str, tf.Tensor], list[_Cycle]]:
        cycles = []
        terms = []
        for source, target in DIRECTIONS:
            fake = model.get_layer(GENERATOR_NAMES[target])(batch[source], training=training)
            restored = model.get_layer(GENERATOR_NAMES[source])(fake, training=training)
            cycle = _Cycle(source, target, batch[source], fake, restored)
            cycles.append(cycle)
            terms.append(self._losses_of(model, cycle, batch, training))
        to_b, to_a = terms
        return {name: weighted_sum(to_b[name] + to_a[name], batch) for name in to_b}, cycles

    def _losses_of(self, model: keras.Model, cycle: _Cycle, batch: Batch, training: bool) -> dict[str, tf.Tensor]:
        """One direction's terms, for each example. The adversarial ones are least squares, with 1 for real."""
        discriminator = model.get_layer(DISCRIMINATOR_NAMES[cycle.target])
        real_target = batch[cycle.target]
        earlier_fake = tf.stop_gradient(self._through_pool(cycle, batch) if training else cycle.fake)

        adversarial = _mean_square(discriminator(cycle.fake) - 1)
        cycle_loss = self._weights.cycle * _mean_distance(cycle.restored, cycle.real) / _GREY_LEVELS_PER_UNIT
        on_real = _mean_square(discriminator(real_target) - 1)
        on_fake = _mean_square(discriminator(earlier_fake))
        terms = {ADVERSARIAL_LOSS: adversarial, CYCLE_LOSS: cycle_loss, DISCRIMINATOR_LOSS: on_real + on_fake}
        if self._weights.identity:
            unchanged = model.get_layer(GENERATOR_NAMES[cycle.target])(real_target)
            change = _mean_distance(unchanged, real_target)
            terms[IDENTITY_LOSS] = self._weights.identity * change / _GREY_LEVELS_PER_UNIT
        return terms

    def _through_pool(self, cycle: _Cycle, batch: Batch) -> tf.Tensor:
        """Swap half of the fakes for earlier ones.

        Each position in the global batch has slots of its own, so no two replicas write the same one.
        """
        pool = self._pools.get(POOL_NAMES[cycle.target])
        if pool is None:
            return cycle.fake
        # The seeds are hashes already. Their lowest bit decides whether to swap, and the rest choose the slot.
        random_numbers = batch["seed"][:, DOMAINS.index(cycle.target)]
        swap = random_numbers % 2 == 0
        slots_per_position = max(1, pool.size // self._global_batch_size)
        own_slot = random_numbers // 2 % slots_per_position
        slots = tf.cast(batch["place"], tf.int32) + self._global_batch_size * own_slot
        return pool.exchange(tf.stop_gradient(cycle.fake), slots, swap)


def _mean_square(values: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(values**2, [1, 2, 3])


def _mean_distance(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(tf.abs(first - second), [1, 2, 3])
