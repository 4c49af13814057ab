"""The parts of the image fitting task."""

from __future__ import annotations

from typing import Any

import keras
import numpy as np
from PIL import Image

from tf_examples.data.source import Arrays
from tf_examples.tasks.definition import TaskData, TaskDefinition
from tf_examples.tasks.image_fitting.config import ImageFittingRecipe
from tf_examples.tasks.image_fitting.data import RGB_CHANNELS, ImageMetadata, Pixels, load_data, load_metadata
from tf_examples.tasks.image_fitting.predict import ImageFittingPredictor
from tf_examples.tasks.image_fitting.task import ImageFitting
from tf_examples.tasks.shared.pictures import captioned_grid


def model_arguments(recipe: ImageFittingRecipe, metadata: ImageMetadata) -> dict[str, Any]:
    """Ask for a model from two coordinates to three colour channels."""
    return {"input_shape": (2,), "units": RGB_CHANNELS}


def create_task(recipe: ImageFittingRecipe, data: TaskData[ImageMetadata], model: keras.Model) -> ImageFitting:
    """Return the task, with the recipe's loss."""
    assert data.metadata.size, "load_data always finds the size"
    return ImageFitting(recipe.loss, model, data.metadata.size)


def create_predictor(recipe: ImageFittingRecipe, metadata: ImageMetadata, model: keras.Model) -> ImageFittingPredictor:
    """Return the predictor, which needs nothing but the model."""
    return ImageFittingPredictor(model)


def draw_batch(recipe: ImageFittingRecipe, data: TaskData[ImageMetadata], batch: Arrays) -> Image.Image:
    """Draw the whole image, since a batch is only a few of its pixels."""
    pixels = data.eval
    assert isinstance(pixels, Pixels)
    image = np.reshape(pixels.colours, (pixels.height, pixels.width, RGB_CHANNELS))
    return captioned_grid([image], [f"{pixels.width} x {pixels.height}"], cell=512)


DEFINITION = TaskDefinition(
    load_data=load_data,
    load_metadata=load_metadata,
    model_arguments=model_arguments,
    create_task=create_task,
    create_predictor=create_predictor,
    draw_batch=draw_batch,
)
