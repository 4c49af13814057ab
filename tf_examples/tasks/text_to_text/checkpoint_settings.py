"""Translates between a Hugging Face checkpoint's generation settings and the recipe's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from tf_examples.console import say
from tf_examples.data.text.tokenizer import Tokenizer
from tf_examples.errors import UsageError
from tf_examples.models.convert.generation_config import read_generation_config
from tf_examples.models.convert.locate import WeightsError
from tf_examples.tasks.text_to_text.config import TextToTextRecipe

# Each recipe field, and the key that means the same.
_KEY_OF_FIELD = {
    "beams": "num_beams",
    "length_penalty": "length_penalty",
    "early_stopping": "early_stopping",
    "min_new_tokens": "min_new_tokens",
    "max_new_tokens": "max_new_tokens",
    "no_repeat_ngram_size": "no_repeat_ngram_size",
    "repetition_penalty": "repetition_penalty",
    "first_token_id": "forced_bos_token_id",
}
# The keys that count the decoder's start token too, and the value of each that transformers writes when it is not set.
_LENGTH_KEYS = {"min_new_tokens": ("min_length", 0), "max_new_tokens": ("max_length", 20)}
_BEAM_FIELDS = {"beams", "length_penalty", "early_stopping"}
_WAY_OUT = "to generate without its settings, --set use_generation_config=false"


def with_generation_config(recipe: TextToTextRecipe) -> TextToTextRecipe:
    """Return the recipe with the generation settings of its checkpoint, except for those that the user has set."""
    fields = _recipe_fields(_stored_settings(recipe))
    try:
        completed = recipe.with_defaults(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        raise UsageError(f"{recipe.model.weights} has a bad {problem['loc'][0]}: {problem['msg']}") from error
    before = recipe.model_dump()
    changes = [f"{name}={value}" for name, value in completed.model_dump().items() if value != before[name]]
    if changes:
        say(f"generating as {recipe.model.weights} does: {', '.join(changes)}")
    return completed


def check_end_mark(recipe: TextToTextRecipe, tokenizer: Tokenizer) -> None:
    """Refuse a checkpoint whose texts end with another token than the tokenizer's end mark."""
    stored = _stored_settings(recipe)
    for key in ("eos_token_id", "forced_eos_token_id"):
        if key in stored and stored[key] not in (tokenizer.end_id, [tokenizer.end_id]):
            problem = f"has {key}={stored[key]}, but the tokenizer's end mark is {tokenizer.end_id}"
            raise UsageError(f"{recipe.model.weights} {problem}; {_WAY_OUT}")


def _stored_settings(recipe: TextToTextRecipe) -> dict[str, Any]:
    if not (recipe.model.weights and recipe.use_generation_config):
        return {}
    try:
        return read_generation_config(recipe.model.weights)
    except WeightsError as error:
        raise UsageError(f"{error}; {_WAY_OUT}") from error


def _recipe_fields(stored: Mapping[str, Any]) -> dict[str, Any]:
    fields = {name: stored[key] for name, key in _KEY_OF_FIELD.items() if key in stored}
    for name, (key, when_unset) in _LENGTH_KEYS.items():
        length = stored.get(key, when_unset)
        if length != when_unset:
            # Anything but a number is left for the recipe to refuse.
            fields.setdefault(name, length - 1 if isinstance(length, int) else length)
    if "forced_eos_token_id" in stored:
        fields["force_end"] = True
    if _BEAM_FIELDS & fields.keys():
        fields["beam_search"] = "transformers"
        fields.setdefault("length_penalty", 1.0)
    return fields


def generation_config(recipe: TextToTextRecipe, end_id: int) -> dict[str, Any]:
    """Return what a `generation_config.json` says of this recipe's search."""
    values = recipe.model_dump()
    values["max_new_tokens"] = min(recipe.max_new_tokens or recipe.data.target_limit, recipe.data.target_limit)
    # transformers refuses to save the settings of a beam search that has one beam.
    names = _KEY_OF_FIELD.keys() if recipe.beams > 1 else _KEY_OF_FIELD.keys() - _BEAM_FIELDS
    config = {_KEY_OF_FIELD[name]: values[name] for name in sorted(names) if values[name] is not None}
    if recipe.force_end:
        config["forced_eos_token_id"] = end_id
    return config
