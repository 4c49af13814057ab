"""The parts of the image classification task."""

from __future__ import annotations

from typing import Any

import keras

from tf_examples.config.families import family_named
from tf_examples.models.convert.architecture import classifier_architecture
from tf_examples.models.convert.locate import locate
from tf_examples.models.convert.preprocessing import preprocessing
from tf_examples.tasks.base import Task
from tf_examples.tasks.definition import Context, TaskDefinition
from tf_examples.tasks.image_classification.config import ImageClassificationRecipe
from tf_examples.tasks.image_classification.data import (
    ArrayMetadata,
    ClassificationData,
    ClassifierMetadata,
    load_data,
    load_metadata,
)
from tf_examples.tasks.image_classification.other_labels import ImageRegression, MultiLabelClassification
from tf_examples.tasks.image_classification.pipeline import ArrayPipeline, ImagePipeline
from tf_examples.tasks.image_classification.predict import ArrayPredictor, ImagePredictor
from tf_examples.tasks.image_classification.summary import count_classes, draw_batch
from tf_examples.tasks.image_classification.task import ImageClassification
from tf_examples.tasks.pipeline import InputPipeline
from tf_examples.tasks.predictor import Predictor
from tf_examples.tasks.shared.class_weights import class_weights


def complete_recipe(recipe: ImageClassificationRecipe, context: Context) -> ImageClassificationRecipe:
    """Take the checkpoint's preset, and crop and resize as it was trained to, where the user has not said otherwise."""
    if not family_named(recipe.family).is_users_own:
        recipe = _with_checkpoints_preset(recipe)
    stated = preprocessing(recipe.model.weights)
    # The model's constructor applies these two itself.
    left_out = {"mean", "std"}
    if context.training:
        # Weights are often tuned at another size than their own.
        left_out.add("image_size")
    return recipe.with_defaults({f"data.{key}": value for key, value in stated.items() if key not in left_out})


def _with_checkpoints_preset(recipe: ImageClassificationRecipe) -> ImageClassificationRecipe:
    if not recipe.model.weights:
        return recipe
    locate(recipe.model.weights, model=recipe.family)  # so that an error suggests this family's checkpoints
    architecture = classifier_architecture(recipe.model.weights)
    if architecture is None or architecture.family != recipe.family:
        return recipe
    return recipe.with_defaults({"model.name": architecture.preset})


def model_arguments(recipe: ImageClassificationRecipe, metadata: ClassifierMetadata) -> dict[str, Any]:
    """Offer `input_shape`, and `num_classes` if the classes are known."""
    arguments: dict[str, Any] = {"input_shape": metadata.input_shape}
    if metadata.class_names:
        arguments["num_classes"] = len(metadata.class_names)
    return arguments


def create_pipeline(recipe: ImageClassificationRecipe, data: ClassificationData, model: keras.Model) -> InputPipeline:
    """Return the pipeline for images, or the one for a caller's own arrays."""
    if isinstance(data.metadata, ArrayMetadata):
        return ArrayPipeline(len(data.metadata.class_names))
    return ImagePipeline(recipe, data, data.metadata.image_size)


def create_task(recipe: ImageClassificationRecipe, data: ClassificationData, model: keras.Model) -> Task:
    """Return the losses and metrics for one class an image, for several, or for numbers."""
    weights = class_weights(recipe.class_weight, data, count_classes)
    if data.label_kind == "multiple":
        return MultiLabelClassification(recipe, data, model, weights)
    if data.label_kind == "number":
        return ImageRegression(recipe, data, model)
    return ImageClassification(recipe, data, model, weights)


def create_predictor(recipe: ImageClassificationRecipe, metadata: ClassifierMetadata, model: keras.Model) -> Predictor:
    """Return the predictor for images, or the one for a caller's own arrays."""
    if isinstance(metadata, ArrayMetadata):
        return ArrayPredictor(recipe, metadata, model)
    return ImagePredictor(recipe, metadata, model)


DEFINITION = TaskDefinition(
    complete_recipe=complete_recipe,
    load_data=load_data,
    load_metadata=load_metadata,
    model_arguments=model_arguments,
    create_pipeline=create_pipeline,
    create_task=create_task,
    create_predictor=create_predictor,
    count_classes=count_classes,
    draw_batch=draw_batch,
)
