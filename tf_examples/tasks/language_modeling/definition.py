"""The parts of the causal language modelling task."""

from __future__ import annotations

from typing import Any

import keras

from tf_examples.errors import UsageError
from tf_examples.models.language import names
from tf_examples.tasks.definition import TaskData, TaskDefinition
from tf_examples.tasks.language_modeling.config import LanguageModelingRecipe
from tf_examples.tasks.language_modeling.data import DocumentMetadata, load_data, load_metadata
from tf_examples.tasks.language_modeling.defaults import complete_recipe
from tf_examples.tasks.language_modeling.predict import TextContinuer
from tf_examples.tasks.language_modeling.task import LanguageModeling
from tf_examples.tasks.shared.text.data import create_text_pipeline


def model_arguments(recipe: LanguageModelingRecipe, metadata: DocumentMetadata) -> dict[str, Any]:
    """Ask for as many tokens as the tokenizer has."""
    return {"vocab_size": metadata.tokenizer.size}


def create_task(
    recipe: LanguageModelingRecipe, data: TaskData[DocumentMetadata], model: keras.Model
) -> LanguageModeling:
    """Check the model against the tokenizer, and return the task."""
    _check_model(model, data.metadata)
    return LanguageModeling()


def create_predictor(recipe: LanguageModelingRecipe, metadata: DocumentMetadata, model: keras.Model) -> TextContinuer:
    """Check the model against the tokenizer, and return the predictor."""
    _check_model(model, metadata)
    return TextContinuer(recipe, metadata, model)


def _check_model(model: keras.Model, metadata: DocumentMetadata) -> None:
    vocab_size = model.get_layer(names.EMBEDDINGS).vocab_size
    if metadata.tokenizer.size > vocab_size:
        raise UsageError(f"the tokenizer has {metadata.tokenizer.size:,} pieces, and the model {vocab_size:,}")
    if model.output.shape[-1] != vocab_size:
        raise UsageError("language modelling needs the model's output layer; leave model.task out")


DEFINITION = TaskDefinition(
    complete_recipe=complete_recipe,
    load_data=load_data,
    load_metadata=load_metadata,
    model_arguments=model_arguments,
    create_pipeline=create_text_pipeline,
    create_task=create_task,
    create_predictor=create_predictor,
)
