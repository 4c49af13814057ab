"""Translates between a Hugging Face checkpoint's generation settings and the recipe's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tf_examples.data.text.tokenizer import Tokenizer
from tf_examples.errors import UsageError
from tf_examples.tasks.shared.text.generation_settings import (
    BEAM_FIELDS,
    KEY_OF_FIELD,
    WAY_OUT,
    settings_to_store,
    stored_settings,
    with_checkpoints_fields,
)
from tf_examples.tasks.text_to_text.config import TextToTextRecipe

# Each recipe field, and the key that means the same.
_KEY_OF_FIELD = {**KEY_OF_FIELD, "first_token_id": "forced_bos_token_id"}
# The keys that count the decoder's start token too, and the value of each that transformers writes when it is not set.
_LENGTH_KEYS = {"min_new_tokens": ("min_length", 0), "max_new_tokens": ("max_length", 20)}


def with_generation_config(recipe: TextToTextRecipe) -> TextToTextRecipe:
    """Return the recipe with the generation settings of its checkpoint, except for those that the user has set."""
    return with_checkpoints_fields(recipe, _recipe_fields(stored_settings(recipe)))


def check_end_mark(recipe: TextToTextRecipe, tokenizer: Tokenizer) -> None:
    """Refuse a checkpoint whose texts end with another token than the tokenizer's end mark."""
    stored = stored_settings(recipe)
    for key in ("eos_token_id", "forced_eos_token_id"):
        if key in stored and stored[key] not in (tokenizer.end_id, [tokenizer.end_id]):
            problem = f"has {key}={stored[key]}, but the tokenizer's end mark is {tokenizer.end_id}"
            raise UsageError(f"{recipe.model.weights} {problem}; {WAY_OUT}")


def _recipe_fields(stored: Mapping[str, Any]) -> dict[str, Any]:
    fields = {name: stored[key] for name, key in _KEY_OF_FIELD.items() if key in stored}
    for name, (key, when_unset) in _LENGTH_KEYS.items():
        length = stored.get(key, when_unset)
        if not isinstance(length, int | float):
            raise UsageError(f"the checkpoint's {key} should be a number, not {length!r}")
        if length != when_unset:
            fields.setdefault(name, length - 1)
    if "forced_eos_token_id" in stored:
        fields["force_end"] = True
    if BEAM_FIELDS & fields.keys():
        fields["beam_search"] = "transformers"
        fields.setdefault("length_penalty", 1.0)
    return fields


def generation_config(recipe: TextToTextRecipe, end_id: int) -> dict[str, Any]:
    """Return what a `generation_config.json` says of this recipe's search."""
    config = settings_to_store(recipe)
    config["max_new_tokens"] = min(recipe.max_new_tokens or recipe.data.target_limit, recipe.data.target_limit)
    if recipe.first_token_id is not None:
        config["forced_bos_token_id"] = recipe.first_token_id
    if recipe.force_end:
        config["forced_eos_token_id"] = end_id
    return config
