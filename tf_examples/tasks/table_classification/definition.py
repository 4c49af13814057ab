"""The parts of classification on a table, for a model that takes one vector for each row."""

from __future__ import annotations

from typing import Any

import keras

from tf_examples.tasks.definition import TaskData, TaskDefinition
from tf_examples.tasks.shared.class_weights import class_weights
from tf_examples.tasks.shared.tables.data import TableMetadata, count_classes, load_metadata
from tf_examples.tasks.shared.tables.features import DenseFeatures
from tf_examples.tasks.table_classification.config import TableClassificationRecipe
from tf_examples.tasks.table_classification.data import load_data
from tf_examples.tasks.table_classification.predict import TableClassifier
from tf_examples.tasks.table_classification.task import TableClassification


def model_arguments(recipe: TableClassificationRecipe, metadata: TableMetadata) -> dict[str, Any]:
    """Return the length of a row's vector, and one output for each class."""
    schema = metadata.schema
    return {"input_shape": (DenseFeatures(schema).width,), "units": len(schema.classes or [])}


def create_task(
    recipe: TableClassificationRecipe, data: TaskData[TableMetadata], model: keras.Model
) -> TableClassification:
    """Return the loss and the metrics."""
    weights = class_weights(recipe.class_weight, data, count_classes)
    return TableClassification(DenseFeatures(data.metadata.schema), weights)


def create_predictor(recipe: TableClassificationRecipe, metadata: TableMetadata, model: keras.Model) -> TableClassifier:
    """Return the model with its preprocessing."""
    return TableClassifier(model, recipe.data, metadata.schema, DenseFeatures(metadata.schema))


DEFINITION = TaskDefinition(
    load_data=load_data,
    load_metadata=load_metadata,
    model_arguments=model_arguments,
    create_task=create_task,
    create_predictor=create_predictor,
    count_classes=count_classes,
)
