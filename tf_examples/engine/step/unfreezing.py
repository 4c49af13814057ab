"""Keeps some layers frozen for the first part of a run."""

from __future__ import annotations

import keras

from tf_examples.config.recipe import Recipe
from tf_examples.config.transfer import UnfreezeSection
from tf_examples.engine.setup.freezing import layers_matching
from tf_examples.errors import UsageError
from tf_examples.optimizers.schedules import RunLength
from tf_examples.private_apis import all_layers


class Unfreezing:
    """The layers that thaw during a run. They are trainable when this is created, and `freeze` is called first.

    Attributes:
        step: The first step that trains them, counted from 0.
        variable_ids: The `id` of each weight that thaws.
    """

    def __init__(self, model: keras.Model, recipe: Recipe, length: RunLength) -> None:
        assert recipe.unfreeze is not None
        self.step = _first_thawed_step(recipe.unfreeze, length)
        if self.step >= length.total_steps and recipe.unfreeze.unit != "fraction" and not recipe.as_written:
            raise UsageError(
                f"unfreeze.at={recipe.unfreeze.at:g} (unfreeze.unit={recipe.unfreeze.unit}) is not reached in this "
                f"run's {length.total_steps:,} steps; lower it, or raise --epochs or --steps"
            )
        self._layers = layers_matching(model, recipe.freeze, "freeze")
        # Keras passes `trainable` down to every inner layer and weight, so each one's own value is kept, parents first.
        self._was_trainable: list[tuple[keras.Layer | keras.Variable, bool]] = []
        self.variable_ids: set[int] = set()
        for layer in self._layers:
            self._was_trainable += [(item, item.trainable) for item in (*all_layers(layer), *layer.weights)]
            self.variable_ids.update(id(weight) for weight in layer.trainable_weights)
        if not self.variable_ids:
            raise UsageError("unfreeze: no weight of the layers in `freeze` is left to train")

    def freeze(self) -> None:
        """Freeze the layers. Their batch norm then uses its stored statistics, and leaves them alone."""
        for layer in self._layers:
            layer.trainable = False

    def thaw(self) -> None:
        """Undo `freeze`."""
        for item, trainable in self._was_trainable:
            item.trainable = trainable


def _first_thawed_step(settings: UnfreezeSection, length: RunLength) -> int:
    if settings.unit == "fraction":
        if settings.at >= 1:
            raise UsageError(f"unfreeze.at={settings.at:g} should be below 1, or see unfreeze.unit, which is fraction")
        return int(settings.at * length.total_steps)
    if settings.unit == "steps":
        return round(settings.at)
    if settings.at and not length.steps_per_epoch:
        raise UsageError("the data has no end, so it has no epochs; set unfreeze.unit to steps or fraction")
    return round(settings.at * length.steps_per_epoch)
