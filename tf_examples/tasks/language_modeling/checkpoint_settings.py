"""Takes the end mark and the search from a Hugging Face checkpoint."""

from __future__ import annotations

from typing import Any

from tf_examples.errors import UsageError
from tf_examples.models.convert.locate import locate
from tf_examples.models.convert.tensors import read_settings
from tf_examples.tasks.language_modeling.config import LanguageModelingRecipe
from tf_examples.tasks.shared.text.generation_settings import (
    KEY_OF_FIELD,
    stored_settings,
    with_checkpoints_fields,
)

# What transformers samples with, where a checkpoint does not say.
_USUAL_SAMPLING = {"temperature": 1.0, "top_k": 50, "top_p": None}


def with_generation_config(recipe: LanguageModelingRecipe) -> LanguageModelingRecipe:
    """Return the recipe with its checkpoint's end mark and search, except where the user has chosen otherwise."""
    if not recipe.model.weights:
        return recipe
    stored = stored_settings(recipe, decoder_only=True)
    fields = {name: stored[key] for name, key in KEY_OF_FIELD.items() if key in stored}
    if recipe.samples:
        fields.pop("beams", None)
    if stored.get("do_sample") and recipe.beams == 1:
        fields |= {name: stored.get(name, usual) for name, usual in _USUAL_SAMPLING.items()}
        # transformers writes 0 for no limit.
        fields["top_k"] = fields["top_k"] or None
    recipe = with_checkpoints_fields(recipe, fields)
    if recipe.data.end_id is None:
        recipe = recipe.with_changes({"data.end_id": _stored_end_id(recipe.model.weights or "", stored)})
    return recipe


def _stored_end_id(weights: str, stored: dict[str, Any]) -> int | None:
    """The end mark of a checkpoint, or of the run that the weights are from."""
    path = locate(weights)
    of_run = (read_settings(path, "config.yaml").get("data") or {}).get("end_id")
    end_id = stored.get("eos_token_id", read_settings(path).get("eos_token_id", of_run))
    if isinstance(end_id, list) and len(end_id) == 1:
        (end_id,) = end_id
    if end_id is not None and (not isinstance(end_id, int) or end_id < 0):
        raise UsageError(f"{weights} has eos_token_id={end_id}, which is not one token; --set data.end_id=ID")
    return end_id
