"""The parts of the image translation task."""

from __future__ import annotations

from typing import Any

from tf_examples.tasks.definition import Metadata, TaskDefinition
from tf_examples.tasks.image_translation.config import ImageTranslationRecipe
from tf_examples.tasks.image_translation.data import load_data, load_metadata
from tf_examples.tasks.image_translation.pipeline import UnpairedPipeline
from tf_examples.tasks.image_translation.predict import ImageTranslationPredictor
from tf_examples.tasks.image_translation.task import ImageTranslationTask


def model_arguments(recipe: ImageTranslationRecipe, metadata: Metadata) -> dict[str, Any]:
    """Return the shape of a training image."""
    size = recipe.data.image_size
    return {"input_shape": (size, size, 3)}


DEFINITION = TaskDefinition(
    load_data=load_data,
    load_metadata=load_metadata,
    model_arguments=model_arguments,
    create_pipeline=UnpairedPipeline,
    create_task=ImageTranslationTask,
    create_predictor=ImageTranslationPredictor,
)
