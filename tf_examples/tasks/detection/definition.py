"""The parts of the detection task."""

from __future__ import annotations

from typing import Any

import keras

from tf_examples.tasks.definition import TaskDefinition
from tf_examples.tasks.detection.config import DetectionRecipe
from tf_examples.tasks.detection.data import DetectionData, DetectionMetadata, load_data, load_metadata
from tf_examples.tasks.detection.pipeline import DetectionPipeline
from tf_examples.tasks.detection.predict import DetectionPredictor
from tf_examples.tasks.detection.preview import count_classes, draw_batch
from tf_examples.tasks.detection.results import create_detector
from tf_examples.tasks.detection.task import DetectionTask


def model_arguments(recipe: DetectionRecipe, metadata: DetectionMetadata) -> dict[str, Any]:
    """Return the number of classes, and the input's shape if the recipe sets one."""
    arguments: dict[str, Any] = {"num_classes": len(metadata.class_names)}
    if recipe.data.size:
        arguments["input_shape"] = (*recipe.data.size, 3)
    return arguments


def create_pipeline(recipe: DetectionRecipe, data: DetectionData, model: keras.Model) -> DetectionPipeline:
    """Return the pipeline, which takes its canvas and its anchors from the model."""
    return DetectionPipeline(recipe, create_detector(recipe, model, data.most_objects), data.most_objects)


DEFINITION = TaskDefinition(
    load_data=load_data,
    load_metadata=load_metadata,
    model_arguments=model_arguments,
    create_pipeline=create_pipeline,
    create_task=DetectionTask,
    create_predictor=DetectionPredictor,
    count_classes=count_classes,
    draw_batch=draw_batch,
)
