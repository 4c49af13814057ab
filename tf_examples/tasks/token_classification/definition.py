"""The parts of the token classification task."""

from __future__ import annotations

from typing import Any

import keras

from tf_examples.tasks.definition import TaskDefinition
from tf_examples.tasks.shared.class_weights import class_weights
from tf_examples.tasks.shared.text.data import create_text_pipeline
from tf_examples.tasks.shared.text.distillation import load_teacher
from tf_examples.tasks.shared.text.encoder import EncoderData, check_encoder, complete_encoder_recipe, encoder_arguments
from tf_examples.tasks.token_classification.config import TokenClassificationRecipe
from tf_examples.tasks.token_classification.data import TaggingMetadata, count_classes, load_data, load_metadata
from tf_examples.tasks.token_classification.predict import Tagger
from tf_examples.tasks.token_classification.task import TokenClassification


def model_arguments(recipe: TokenClassificationRecipe, metadata: TaggingMetadata) -> dict[str, Any]:
    """Ask for one output for each tag."""
    return {**encoder_arguments(recipe, metadata), "num_classes": len(metadata.class_names)}


def create_task(
    recipe: TokenClassificationRecipe, data: EncoderData[TaggingMetadata], model: keras.Model
) -> TokenClassification:
    """Return the loss and the metrics."""
    metadata = data.metadata
    check_encoder(model, recipe, metadata.tokenizer)
    teacher = load_teacher(recipe, data, model_arguments(recipe, metadata))
    return TokenClassification(metadata.class_names, teacher, class_weights(recipe.class_weight, data, count_classes))


DEFINITION = TaskDefinition(
    complete_recipe=complete_encoder_recipe,
    load_data=load_data,
    load_metadata=load_metadata,
    model_arguments=model_arguments,
    create_pipeline=create_text_pipeline,
    create_task=create_task,
    create_predictor=Tagger,
    count_classes=count_classes,
)
