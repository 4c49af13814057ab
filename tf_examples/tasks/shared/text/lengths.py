"""Fills in the lengths that the user left open, so that a text is cut only where the model cannot take it."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any, TypeVar

from tf_examples.config.recipe import Recipe
from tf_examples.models.convert.locate import locate
from tf_examples.models.convert.tensors import read_settings, run_arguments
from tf_examples.models.language.roberta import POSITION_OFFSET
from tf_examples.models.registry import get_constructor, list_models

RecipeT = TypeVar("RecipeT", bound=Recipe)

# The key that marks a predicted row whose text was cut.
TRUNCATED = "truncated"

_USUAL_ENCODER_LIMIT = 512
# Made-up data is for trying things out. Short rows keep that quick, and put windows and cutting to work.
_SYNTHETIC_ENCODER_LIMIT = 32


def with_lengths(recipe: RecipeT, lengths: Mapping[str, int]) -> RecipeT:
    """Return the recipe with `lengths` in those fields of `data` that are None. A run stores them."""
    stated = recipe.data.model_dump()
    return recipe.with_changes({f"data.{name}": value for name, value in lengths.items() if stated[name] is None})


def with_encoder_limit(recipe: RecipeT) -> RecipeT:
    """Return the recipe with the encoder's number of positions as `data.max_length`, unless that is set."""
    if recipe.data.model_dump()["max_length"] is not None:
        return recipe
    limit = _encoder_limit(recipe)
    if recipe.data.dataset == "synthetic":
        limit = min(limit, _SYNTHETIC_ENCODER_LIMIT)
    return with_lengths(recipe, {"max_length": limit})


def model_positions(recipe: Recipe) -> int | None:
    """Return the model's `max_positions`, if it has any: the checkpoint's, the recipe's, or else the preset's."""
    positions: Any = None
    if recipe.model.weights:
        path = locate(recipe.model.weights)
        positions = read_settings(path).get("max_position_embeddings") or run_arguments(path).get("max_positions")
    positions = positions or recipe.model.arguments.get("max_positions")
    if positions is None and recipe.model.name in list_models():
        parameter = inspect.signature(get_constructor(recipe.model.name)).parameters.get("max_positions")
        positions = parameter and parameter.default
    return positions if isinstance(positions, int) else None


def _encoder_limit(recipe: Recipe) -> int:
    positions = model_positions(recipe)
    if positions is None:
        return _USUAL_ENCODER_LIMIT
    return positions - POSITION_OFFSET if "roberta" in recipe.model.name.split("_") else positions
