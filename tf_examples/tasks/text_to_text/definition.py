"""The parts of the text-to-text task."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import keras

from tf_examples.data.splits import entries
from tf_examples.data.text.subwords import SUBWORDS_SUFFIX
from tf_examples.tasks.definition import Context, TaskDefinition
from tf_examples.tasks.shared.text.data import create_text_pipeline
from tf_examples.tasks.shared.text.lengths import model_positions, with_lengths
from tf_examples.tasks.text_to_text.checkpoint_settings import with_generation_config
from tf_examples.tasks.text_to_text.config import TextToTextRecipe
from tf_examples.tasks.text_to_text.data import PairMetadata, TextToTextData, load_data, load_metadata
from tf_examples.tasks.text_to_text.generation import check_model
from tf_examples.tasks.text_to_text.predict import TextWriter
from tf_examples.tasks.text_to_text.task import TextToText

# For models that have no last position. The limit is there because attention's memory grows with the length squared.
_LONGEST = 2048
# Made-up data is for trying things out, and an untrained model generates up to the limit.
_SYNTHETIC_LENGTHS = {"max_length": 24, "max_target_length": 12}


def complete_recipe(recipe: TextToTextRecipe, context: Context) -> TextToTextRecipe:
    """Settle the lengths and the search. Unless a tokenizer is named, use a Tensor2Tensor vocabulary in the data."""
    recipe = with_lengths(recipe, _default_lengths(recipe))
    recipe = with_generation_config(recipe)
    settings = recipe.data
    if settings.tokenizer or not settings.dir or not Path(settings.dir).is_dir():
        return recipe
    vocabularies = [path for path in entries(Path(settings.dir)) if path.suffix == SUBWORDS_SUFFIX]
    if not vocabularies:
        return recipe
    return recipe.with_changes({"data.tokenizer": str(vocabularies[0])})


def _default_lengths(recipe: TextToTextRecipe) -> dict[str, int]:
    if recipe.data.dataset == "synthetic":
        return _SYNTHETIC_LENGTHS
    if recipe.data.max_length and recipe.data.max_target_length:
        return {}
    limit = min(model_positions(recipe) or _LONGEST, _LONGEST)
    return {"max_length": limit, "max_target_length": limit}


def model_arguments(recipe: TextToTextRecipe, metadata: PairMetadata) -> dict[str, Any]:
    """Ask for as many tokens as the tokenizer has. BART's decoder starts from the end mark."""
    arguments = {"vocab_size": metadata.tokenizer.size}
    if recipe.data.start_mark:
        arguments["decoder_start_id"] = metadata.tokenizer.end_id
    return arguments


def create_task(recipe: TextToTextRecipe, data: TextToTextData, model: keras.Model) -> TextToText:
    """Return the task, which suits any encoder-decoder."""
    check_model(model, recipe, data.metadata.tokenizer)
    return TextToText(recipe, data)


DEFINITION = TaskDefinition(
    complete_recipe=complete_recipe,
    load_data=load_data,
    load_metadata=load_metadata,
    model_arguments=model_arguments,
    create_pipeline=create_text_pipeline,
    create_task=create_task,
    create_predictor=TextWriter,
)
