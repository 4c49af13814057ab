"""The parts of the image embedding task."""

from __future__ import annotations

from typing import Any

from tf_examples.tasks.definition import TaskDefinition
from tf_examples.tasks.image_classification.data import ImageMetadata, load_metadata
from tf_examples.tasks.image_classification.definition import complete_recipe
from tf_examples.tasks.image_features.config import ImageFeaturesRecipe
from tf_examples.tasks.image_features.predict import ImageEmbedder
from tf_examples.tasks.shared.features import refuse_data


def model_arguments(recipe: ImageFeaturesRecipe, metadata: ImageMetadata) -> dict[str, Any]:
    """Ask for the classifier without its head. The recipe's `model.pooling` comes before what its head reads."""
    pooling = "token" if recipe.family == "vit" else "avg"
    return {"input_shape": metadata.input_shape, "include_top": False, "pooling": pooling}


DEFINITION = TaskDefinition(
    complete_recipe=complete_recipe,
    load_data=refuse_data,
    load_metadata=load_metadata,
    model_arguments=model_arguments,
    create_task=refuse_data,
    create_predictor=ImageEmbedder,
)
