"""What follows from a step's gradients being finite or not."""

from __future__ import annotations

from tf_examples.config.recipe import Recipe
from tf_examples.engine.state import Progress

_LOWEST_SCALE = 1.0
_HIGHEST_SCALE = 2.0**24


def record_step(progress: Progress, recipe: Recipe, *, applied: bool, finite_loss: bool) -> None:
    """Count the step. In fp16, halve the loss scale after an overflow and double it after a calm stretch."""
    progress.step += 1
    if applied:
        progress.hopeless_steps = 0
        progress.steady_steps += 1
        if recipe.dtype == "fp16" and progress.steady_steps >= recipe.loss_scale.growth_steps:
            progress.loss_scale, progress.steady_steps = min(_HIGHEST_SCALE, progress.loss_scale * 2), 0
        return
    progress.skipped_steps += 1
    progress.steady_steps = 0
    if finite_loss and progress.loss_scale > _LOWEST_SCALE:
        progress.loss_scale = max(_LOWEST_SCALE, progress.loss_scale / 2)
    else:
        progress.hopeless_steps += 1
