"""The parts of the text-to-text task."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import keras

from tf_examples.data.splits import entries
from tf_examples.data.text.subwords import SUBWORDS_SUFFIX
from tf_examples.tasks.definition import Context, TaskDefinition
from tf_examples.tasks.shared.text.data import TextMetadata, create_text_pipeline
from tf_examples.tasks.text_to_text.config import TextToTextRecipe
from tf_examples.tasks.text_to_text.data import TextToTextData, load_data, load_metadata
from tf_examples.tasks.text_to_text.predict import TextWriter
from tf_examples.tasks.text_to_text.task import TextToText


def complete_recipe(recipe: TextToTextRecipe, context: Context) -> TextToTextRecipe:
    """Use a Tensor2Tensor vocabulary that lies in the data folder, unless a tokenizer is named."""
    settings = recipe.data
    if settings.tokenizer or not settings.dir or not Path(settings.dir).is_dir():
        return recipe
    vocabularies = [path for path in entries(Path(settings.dir)) if path.suffix == SUBWORDS_SUFFIX]
    if not vocabularies:
        return recipe
    return recipe.with_changes({"data.tokenizer": str(vocabularies[0])})


def model_arguments(recipe: TextToTextRecipe, metadata: TextMetadata) -> dict[str, Any]:
    """Ask for as many tokens as the tokenizer has."""
    return {"vocab_size": metadata.tokenizer.size}


def create_task(recipe: TextToTextRecipe, data: TextToTextData, model: keras.Model) -> TextToText:
    """Return the task, which suits any encoder-decoder."""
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
