"""The parts of the text classification task."""

from __future__ import annotations

from typing import Any

import keras

from tf_examples.tasks.base import Task
from tf_examples.tasks.definition import TaskDefinition
from tf_examples.tasks.shared.text.data import create_text_pipeline
from tf_examples.tasks.shared.text.distillation import load_teacher
from tf_examples.tasks.shared.text.encoder import EncoderData, check_encoder, complete_encoder_recipe, encoder_arguments
from tf_examples.tasks.text_classification.config import TextClassificationRecipe
from tf_examples.tasks.text_classification.data import ClassificationMetadata, count_classes, load_data, load_metadata
from tf_examples.tasks.text_classification.predict import TextClassifier
from tf_examples.tasks.text_classification.task import MultiLabelClassification, TextClassification, TextRegression


def model_arguments(recipe: TextClassificationRecipe, metadata: ClassificationMetadata) -> dict[str, Any]:
    """Ask for one output for each class, or for a single one that is the score."""
    num_classes = 1 if metadata.is_regression else len(metadata.class_names)
    return {**encoder_arguments(recipe, metadata), "num_classes": num_classes}


def create_task(
    recipe: TextClassificationRecipe, data: EncoderData[ClassificationMetadata], model: keras.Model
) -> Task:
    """Return the task that suits the labels."""
    metadata = data.metadata
    check_encoder(model, recipe, metadata.tokenizer)
    if metadata.is_regression:
        return TextRegression()
    teacher = load_teacher(recipe, data, model_arguments(recipe, metadata))
    if metadata.classes.multi_label:
        return MultiLabelClassification(teacher)
    return TextClassification(metadata.class_names, teacher)


DEFINITION = TaskDefinition(
    complete_recipe=complete_encoder_recipe,
    load_data=load_data,
    load_metadata=load_metadata,
    model_arguments=model_arguments,
    create_pipeline=create_text_pipeline,
    create_task=create_task,
    create_predictor=TextClassifier,
    count_classes=count_classes,
)
