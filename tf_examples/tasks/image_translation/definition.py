"""The parts of the image translation task."""

from __future__ import annotations

from typing import Any

from PIL import Image

from tf_examples.data.source import Arrays
from tf_examples.tasks.definition import Metadata, TaskDefinition
from tf_examples.tasks.image_translation.config import ImageTranslationRecipe
from tf_examples.tasks.image_translation.data import UnpairedData, count_classes, load_data, load_metadata
from tf_examples.tasks.image_translation.pipeline import UnpairedPipeline
from tf_examples.tasks.image_translation.predict import ImageTranslationPredictor
from tf_examples.tasks.image_translation.task import ImageTranslationTask
from tf_examples.tasks.shared.pictures import captioned_grid


def model_arguments(recipe: ImageTranslationRecipe, metadata: Metadata) -> dict[str, Any]:
    """Return the shape of a training image."""
    size = recipe.data.image_size
    return {"input_shape": (size, size, 3)}


def draw_batch(recipe: ImageTranslationRecipe, data: UnpairedData, batch: Arrays) -> Image.Image:
    """Draw the images of A, and then those of B."""
    captions = ["A"] * len(batch["a"]) + ["B"] * len(batch["b"])
    return captioned_grid([*batch["a"], *batch["b"]], captions)


DEFINITION = TaskDefinition(
    load_data=load_data,
    load_metadata=load_metadata,
    model_arguments=model_arguments,
    create_pipeline=UnpairedPipeline,
    create_task=ImageTranslationTask,
    create_predictor=ImageTranslationPredictor,
    count_classes=count_classes,
    draw_batch=draw_batch,
)
