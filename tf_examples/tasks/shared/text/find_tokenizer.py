"""Decides which tokenizer a text task uses."""

from __future__ import annotations

from pathlib import Path
from typing import Any, TypeVar

from tf_examples.config.recipe import Recipe
from tf_examples.data.text.google_bert import converted_bundle
from tf_examples.data.text.subwords import SUBWORDS_FILE, SUBWORDS_SUFFIX, Subwords
from tf_examples.data.text.tokenizer import Tokenizer, load_tokenizer
from tf_examples.errors import UsageError
from tf_examples.models.convert.locate import locate
from tf_examples.models.convert.tensors import run_metadata
from tf_examples.tasks.definition import Context
from tf_examples.tasks.shared.text.config import TextRecipe
from tf_examples.tasks.shared.text.data import SECOND_TYPE

RecipeT = TypeVar("RecipeT", bound=Recipe)


def with_converted_weights(recipe: RecipeT, context: Context) -> RecipeT:
    """If the weights are Google's BERT bundle, return a recipe that names its conversion instead."""
    if not recipe.model.weights:
        return recipe
    converted = converted_bundle(recipe.model.weights, context.cache_dir)
    if converted is None:
        return recipe
    return recipe.with_changes({"model.weights": str(converted)})


def find_tokenizer(recipe: Any, context: Context) -> Tokenizer | None:
    """Return the stored run's tokenizer, else that of `data.tokenizer`, else that of the weights, else None."""
    named = recipe.data.tokenizer
    origin = context.run_folder or named or recipe.model.weights
    if not origin:
        return None
    path = locate(origin)
    if path.is_file() and origin != named:
        # A weights file has its tokenizer beside it.
        path = path.parent
    tokenizer = _load_any_tokenizer(path)
    if tokenizer is None:
        raise UsageError(f"{origin} has no tokenizer.json or vocab.txt; name one with --set data.tokenizer=NAME")
    if isinstance(recipe, TextRecipe):
        # A trained model keeps the token types that it learned with.
        of_run = context.stored_metadata or context.resumed_metadata or run_metadata(path)
        tokenizer.second_type = of_run.get(SECOND_TYPE, 1) if of_run else tokenizer.usual_second_type()
    return tokenizer


def require_tokenizer(recipe: Any, context: Context) -> Tokenizer:
    """Return what `find_tokenizer` finds, where there is no data to learn a vocabulary from."""
    tokenizer = find_tokenizer(recipe, context)
    if tokenizer is None:
        raise UsageError("no tokenizer came with the weights; name one with --set data.tokenizer=NAME")
    return tokenizer


def _load_any_tokenizer(path: Path) -> Tokenizer | None:
    for file in (path / SUBWORDS_FILE, path):
        if file.suffix == SUBWORDS_SUFFIX and file.is_file():
            return Subwords(file)
    return load_tokenizer(path)
