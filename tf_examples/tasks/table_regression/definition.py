"""The parts of regression on a table, for a model that takes one vector for each row."""

from __future__ import annotations

from typing import Any

import keras

from tf_examples.tasks.definition import TaskData, TaskDefinition
from tf_examples.tasks.shared.tables.data import TableMetadata, load_metadata
from tf_examples.tasks.shared.tables.features import DenseFeatures
from tf_examples.tasks.table_regression.config import TableRegressionRecipe
from tf_examples.tasks.table_regression.data import load_data, target_scale
from tf_examples.tasks.table_regression.predict import TableRegressor
from tf_examples.tasks.table_regression.task import TableRegression


def model_arguments(recipe: TableRegressionRecipe, metadata: TableMetadata) -> dict[str, Any]:
    """Return the length of a row's vector, and one output."""
    schema = metadata.schema
    return {"input_shape": (DenseFeatures(schema).width,), "units": 1}


def create_task(recipe: TableRegressionRecipe, data: TaskData[TableMetadata], model: keras.Model) -> TableRegression:
    """Return the loss and the metric."""
    schema = data.metadata.schema
    return TableRegression(DenseFeatures(schema), target_scale(schema))


def create_predictor(recipe: TableRegressionRecipe, metadata: TableMetadata, model: keras.Model) -> TableRegressor:
    """Return the model with its preprocessing."""
    return TableRegressor(model, recipe.data, metadata.schema, DenseFeatures(metadata.schema))


DEFINITION = TaskDefinition(
    load_data=load_data,
    load_metadata=load_metadata,
    model_arguments=model_arguments,
    create_task=create_task,
    create_predictor=create_predictor,
)
