"""The parts of click prediction. The data and the predictor are those of `table_classification`."""

from __future__ import annotations

from typing import Any

import keras

from tf_examples.tasks.click_prediction.config import ClickPredictionRecipe
from tf_examples.tasks.click_prediction.features import WideDeepFeatures
from tf_examples.tasks.click_prediction.task import ClickPrediction
from tf_examples.tasks.definition import TaskData, TaskDefinition
from tf_examples.tasks.shared.class_weights import class_weights
from tf_examples.tasks.shared.tables.data import TableMetadata, count_classes, load_metadata
from tf_examples.tasks.table_classification.data import load_data
from tf_examples.tasks.table_classification.predict import TableClassifier


def model_arguments(recipe: ClickPredictionRecipe, metadata: TableMetadata) -> dict[str, Any]:
    """Return the sizes of `models.WideDeep` that follow from the table's columns."""
    features = WideDeepFeatures(recipe, metadata.schema)
    embeddings = []
    for name, id_count in features.id_counts.items():
        width = recipe.embedding_widths.get(name, recipe.embedding_width)
        embeddings.append((id_count, width))
    class_count = len(metadata.schema.classes or [])
    return {
        "units": 1 if class_count == 2 else class_count,
        "numbers": features.number_count,
        "embeddings": embeddings,
        "wide_size": features.wide_size,
    }


def create_task(recipe: ClickPredictionRecipe, data: TaskData[TableMetadata], model: keras.Model) -> ClickPrediction:
    """Return the loss, the metrics and the model's two parts."""
    weights = class_weights(recipe.class_weight, data, count_classes)
    return ClickPrediction(WideDeepFeatures(recipe, data.metadata.schema), weights)


def create_predictor(recipe: ClickPredictionRecipe, metadata: TableMetadata, model: keras.Model) -> TableClassifier:
    """Return the model with its preprocessing."""
    return TableClassifier(model, recipe.data, metadata.schema, WideDeepFeatures(recipe, metadata.schema))


DEFINITION = TaskDefinition(
    load_data=load_data,
    load_metadata=load_metadata,
    model_arguments=model_arguments,
    create_task=create_task,
    create_predictor=create_predictor,
    count_classes=count_classes,
)
