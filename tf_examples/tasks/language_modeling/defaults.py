"""Fills in the settings that follow from the checkpoint, or from the model's context."""

from __future__ import annotations

from tf_examples.errors import UsageError
from tf_examples.models.convert.gpt2 import stored_arguments
from tf_examples.tasks.definition import Context
from tf_examples.tasks.language_modeling.checkpoint_settings import with_generation_config
from tf_examples.tasks.language_modeling.config import LanguageModelingRecipe
from tf_examples.tasks.shared.text.lengths import with_lengths

_USUAL_POSITIONS = 1024


def complete_recipe(recipe: LanguageModelingRecipe, context: Context) -> LanguageModelingRecipe:
    """Settle the model's positions, the length of a row, and how a text is continued."""
    recipe = with_generation_config(recipe)
    positions = _positions(recipe)
    if not recipe.model.weights:
        recipe = recipe.with_changes({"model.max_positions": positions})
    recipe = with_lengths(recipe, {"max_length": positions})
    if recipe.data.length_limit > positions:
        raise UsageError(f"data.max_length={recipe.data.length_limit}, but the model has {positions} positions")
    if recipe.max_new_tokens >= positions:
        recipe = recipe.with_defaults({"max_new_tokens": positions // 2})
    return recipe


def _positions(recipe: LanguageModelingRecipe) -> int:
    """A new model has as many as a row has tokens, since any further ones would never be trained."""
    positions = recipe.model.arguments.get("max_positions")
    if recipe.model.weights:
        positions = stored_arguments(recipe.model.weights).get("max_positions", positions)
    elif positions is None:
        positions = recipe.data.max_length
    if positions is None:
        return _USUAL_POSITIONS
    if not isinstance(positions, int) or positions < 2:
        raise UsageError(f"model.max_positions should be a whole number above 1, not {positions!r}")
    return positions
