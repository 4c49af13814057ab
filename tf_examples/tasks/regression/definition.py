"""The parts of the regression task."""

from __future__ import annotations

from typing import Any

import keras

from tf_examples.config.recipe import Recipe
from tf_examples.data.in_memory import first_rows, model_inputs
from tf_examples.errors import UsageError
from tf_examples.tasks.definition import TaskDefinition
from tf_examples.tasks.regression.data import ArrayData, ArrayMetadata, load_data, load_metadata
from tf_examples.tasks.regression.predict import ArrayPredictor
from tf_examples.tasks.regression.task import Regression


def model_arguments(recipe: Recipe, metadata: ArrayMetadata) -> dict[str, Any]:
    """Offer `input_shape`, in the structure of the inputs, and `num_classes`, where they are known."""
    arguments: dict[str, Any] = {}
    if metadata.input_shapes:
        arguments["input_shape"] = model_inputs({key: tuple(shape) for key, shape in metadata.input_shapes.items()})
    if metadata.num_classes:
        arguments["num_classes"] = metadata.num_classes
    return arguments


def create_task(recipe: Recipe, data: ArrayData, model: keras.Model) -> Regression:
    """Train under the caller's loss, or else the mean squared error."""
    if "y" not in first_rows(data.train or data.eval):
        raise UsageError("data should be (inputs, targets); a dictionary of other keys needs a Task of your own")
    return Regression(data.loss or "mean_squared_error")


def create_predictor(recipe: Recipe, metadata: ArrayMetadata, model: keras.Model) -> ArrayPredictor:
    """Predict in batches of the size that the run evaluated in."""
    return ArrayPredictor(model, metadata, recipe.eval_batch_size or recipe.batch_size)


DEFINITION = TaskDefinition(
    load_data=load_data,
    load_metadata=load_metadata,
    model_arguments=model_arguments,
    create_task=create_task,
    create_predictor=create_predictor,
)
