"""Brings a Hugging Face checkpoint's generation settings into a recipe."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import ValidationError

from tf_examples.console import say
from tf_examples.errors import UsageError
from tf_examples.models.convert.generation_config import read_generation_config
from tf_examples.models.convert.locate import WeightsError
from tf_examples.tasks.shared.text.config import GenerationRecipe

RecipeT = TypeVar("RecipeT", bound=GenerationRecipe)

# Each field of every task that generates, and the key that means the same.
KEY_OF_FIELD = {
    "beams": "num_beams",
    "length_penalty": "length_penalty",
    "early_stopping": "early_stopping",
    "min_new_tokens": "min_new_tokens",
    "max_new_tokens": "max_new_tokens",
    "no_repeat_ngram_size": "no_repeat_ngram_size",
    "repetition_penalty": "repetition_penalty",
}
BEAM_FIELDS = {"beams", "length_penalty", "early_stopping"}
WAY_OUT = "to generate without its settings, --set use_generation_config=false"


def stored_settings(recipe: GenerationRecipe, decoder_only: bool = False) -> dict[str, Any]:
    """Return what `read_generation_config` does for the recipe's checkpoint, unless the recipe leaves that out."""
    if not (recipe.model.weights and recipe.use_generation_config):
        return {}
    try:
        return read_generation_config(recipe.model.weights, decoder_only)
    except WeightsError as error:
        raise UsageError(f"{error}; {WAY_OUT}") from error


def with_checkpoints_fields(recipe: RecipeT, fields: Mapping[str, Any]) -> RecipeT:
    """Return the recipe with these values from its checkpoint, except for those that the user has set, and say so."""
    try:
        completed = recipe.with_defaults(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        field = problem["loc"][0] if problem["loc"] else "search"
        raise UsageError(f"{recipe.model.weights} has a bad {field}: {problem['msg']}; {WAY_OUT}") from error
    before = recipe.model_dump()
    changes = [f"{name}={value}" for name, value in completed.model_dump().items() if value != before[name]]
    if changes:
        say(f"generating as {recipe.model.weights} does: {', '.join(changes)}")
    return completed


def settings_to_store(recipe: GenerationRecipe) -> dict[str, Any]:
    """Return the recipe's fields of `KEY_OF_FIELD` under their keys, for a `generation_config.json`."""
    values = recipe.model_dump()
    # transformers refuses to save the settings of a beam search that has one beam.
    left_out = BEAM_FIELDS if recipe.beams == 1 else set()
    return {key: values[name] for name, key in KEY_OF_FIELD.items() if name not in left_out}
