"""The parts of the text embedding task."""

from __future__ import annotations

from typing import Any

from tf_examples.errors import UsageError
from tf_examples.models.convert.sentence_transformers import SentenceSettings, sentence_settings
from tf_examples.tasks.definition import Context, TaskDefinition
from tf_examples.tasks.shared.features import refuse_data
from tf_examples.tasks.shared.text.find_tokenizer import require_tokenizer, with_converted_weights
from tf_examples.tasks.shared.text.lengths import with_encoder_limit
from tf_examples.tasks.text_features.config import TextFeaturesRecipe
from tf_examples.tasks.text_features.predict import FeaturesMetadata, TextEmbedder


def complete_recipe(recipe: TextFeaturesRecipe, context: Context) -> TextFeaturesRecipe:
    """Cut texts where the checkpoint of sentence-transformers does, unless the user says otherwise."""
    completed = with_encoder_limit(with_converted_weights(recipe, context))
    stored_length = _stored_settings(completed).max_length
    if recipe.data.max_length is None and stored_length:
        return completed.with_changes({"data.max_length": min(stored_length, completed.data.length_limit)})
    return completed


def load_metadata(recipe: TextFeaturesRecipe, context: Context) -> FeaturesMetadata:
    """Take the tokenizer, and what is done to a text before it, from the checkpoint or the run."""
    stored = _stored_settings(recipe)
    prefix = stored.prefix if recipe.data.prefix is None else recipe.data.prefix
    if prefix and not stored.pools_prefix:
        raise UsageError(f"--weights: {recipe.model.weights} has include_prompt=false, which is not supported")
    return FeaturesMetadata(require_tokenizer(recipe, context), prefix, stored.lowercase)


def model_arguments(recipe: TextFeaturesRecipe, metadata: FeaturesMetadata) -> dict[str, Any]:
    """Ask for the encoder with the checkpoint's own pooling. The recipe's `model.pooling` comes before it."""
    return {"vocab_size": metadata.tokenizer.size, "task": "features", "pooling": "auto"}


def _stored_settings(recipe: TextFeaturesRecipe) -> SentenceSettings:
    """With a pooling of the user's own, the checkpoint is taken as a plain encoder."""
    follows_checkpoint = recipe.model.arguments.get("pooling", "auto") == "auto"
    return sentence_settings(recipe.model.weights if follows_checkpoint else None)


DEFINITION = TaskDefinition(
    complete_recipe=complete_recipe,
    load_data=refuse_data,
    load_metadata=load_metadata,
    model_arguments=model_arguments,
    create_task=refuse_data,
    create_predictor=TextEmbedder,
)
