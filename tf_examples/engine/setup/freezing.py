"""Decides which of a model's weights train: the recipe's `freeze`, `unfreeze` and `lora`."""

from __future__ import annotations

import fnmatch
from collections.abc import Sequence

import keras

from tf_examples.config.recipe import Recipe
from tf_examples.config.transfer import LoraSection
from tf_examples.errors import UsageError, suggest
from tf_examples.models.convert.load_report import load_report
from tf_examples.models.lora import add_lora
from tf_examples.private_apis import all_layers

# `freeze: [backbone]` means every layer but those whose names start like this.
_HEAD_PREFIXES = ("logits", "head_")


def freeze_for_whole_run(model: keras.Model, recipe: Recipe) -> None:
    """Freeze the layers that never train. Those that thaw on the way are left to `step.unfreezing`."""
    if recipe.unfreeze:
        layers = layers_matching(model, recipe.unfreeze.keep_frozen, "unfreeze.keep_frozen")
    else:
        layers = layers_matching(model, recipe.freeze, "freeze")
    for layer in layers:
        layer.trainable = False


def layers_matching(model: keras.Model, patterns: Sequence[str], key: str) -> list[keras.Layer]:
    """Return the layers that the patterns of the recipe's `key` name. Each pattern must name one.

    A pattern that names none of the model's own layers is looked for among those inside them.
    """
    inner_layers = all_layers(model)[1:]
    matching = []
    for pattern in patterns:
        if pattern == "backbone":
            layers = [layer for layer in model.layers if not layer.name.startswith(_HEAD_PREFIXES)]
        else:
            layers = _named(model.layers, pattern) or _named(inner_layers, pattern)
        if not layers:
            names = [
                "backbone",
                *dict.fromkeys(layer.name for layer in (*model.layers, *inner_layers) if layer.weights),
            ]
            raise UsageError(f"{key}: no layer is called {pattern}; {suggest(pattern, names)}")
        matching += layers
    return matching


def _named(layers: Sequence[keras.Layer], pattern: str) -> list[keras.Layer]:
    return [layer for layer in layers if fnmatch.fnmatchcase(layer.name, pattern)]


def add_adapters(model: keras.Model, lora: LoraSection) -> None:
    """Give the model the recipe's adapters. No layer may stay at random weights for it."""
    new_layers = [layer for layer in model.layers if layer.name in load_report(model).new_layers]
    trainable_before = [layer for layer in new_layers if layer.trainable_weights]
    try:
        add_lora(model, lora.rank, lora.alpha, lora.projections, lora.also_train)
    except ValueError as error:
        raise UsageError(f"lora: {error}") from error
    for layer in trainable_before:
        if not any(weight.trainable and "lora" not in weight.name for weight in layer.weights):
            raise UsageError(
                f"lora: {layer.name} is not in --weights, and would stay random; list it in lora.also_train"
            )
