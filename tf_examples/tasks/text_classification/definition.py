"""The parts of the text classification task."""

from __future__ import annotations

from typing import Any

import keras
import numpy as np

from tf_examples.data.text.rows import stored_rows
from tf_examples.models.convert.load_report import load_report
from tf_examples.models.language import names
from tf_examples.tasks.base import Task
from tf_examples.tasks.definition import TaskDefinition
from tf_examples.tasks.shared.class_weights import class_weights
from tf_examples.tasks.shared.text.data import create_text_pipeline
from tf_examples.tasks.shared.text.distillation import load_teacher
from tf_examples.tasks.shared.text.encoder import EncoderData, check_encoder, complete_encoder_recipe, encoder_arguments
from tf_examples.tasks.text_classification.config import TextClassificationRecipe
from tf_examples.tasks.text_classification.data import (
    LABEL,
    ClassificationMetadata,
    count_classes,
    load_data,
    load_metadata,
)
from tf_examples.tasks.text_classification.labels import SCORE_UNIT
from tf_examples.tasks.text_classification.predict import TextClassifier
from tf_examples.tasks.text_classification.task import MultiLabelClassification, TextClassification, TextRegression

# A new head reaches scores up to this size by itself.
_LARGEST_PLAIN_SCORE = 10


def model_arguments(recipe: TextClassificationRecipe, metadata: ClassificationMetadata) -> dict[str, Any]:
    """Ask for one output for each class, or for a single one that is the score."""
    num_classes = 1 if metadata.is_regression else len(metadata.class_names)
    return {**encoder_arguments(recipe, metadata), "num_classes": num_classes}


def adapt_model(
    recipe: TextClassificationRecipe, data: EncoderData[ClassificationMetadata], model: keras.Model
) -> None:
    """Start a new head at the mean and the spread of large scores, which small steps would never reach."""
    has_new_head = not recipe.model.weights or names.CLASSIFIER in load_report(model).new_layers
    if not (data.metadata.is_regression and data.for_training and has_new_head and data.train):
        return
    rows, indices = stored_rows(data.train)
    scores = rows.values(LABEL)[indices] * SCORE_UNIT
    if np.abs(scores).max() > _LARGEST_PLAIN_SCORE:
        head = model.get_layer(names.CLASSIFIER)
        head.kernel.assign(head.kernel * max(1.0, float(scores.std())))
        head.bias.assign([scores.mean()])


def create_task(
    recipe: TextClassificationRecipe, data: EncoderData[ClassificationMetadata], model: keras.Model
) -> Task:
    """Return the task that suits the labels."""
    metadata = data.metadata
    check_encoder(model, recipe, metadata.tokenizer)
    weights = class_weights(recipe.class_weight, data, count_classes)
    if metadata.is_regression:
        return TextRegression()
    teacher = load_teacher(recipe, data, model_arguments(recipe, metadata))
    if metadata.classes.multi_label:
        return MultiLabelClassification(teacher, weights)
    return TextClassification(metadata.class_names, teacher, weights)


DEFINITION = TaskDefinition(
    complete_recipe=complete_encoder_recipe,
    load_data=load_data,
    load_metadata=load_metadata,
    model_arguments=model_arguments,
    adapt_model=adapt_model,
    create_pipeline=create_text_pipeline,
    create_task=create_task,
    create_predictor=TextClassifier,
    count_classes=count_classes,
)
