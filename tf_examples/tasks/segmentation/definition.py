"""The parts of the segmentation task."""

from __future__ import annotations

from typing import Any

from tf_examples.errors import UsageError
from tf_examples.tasks.definition import Context, TaskDefinition
from tf_examples.tasks.segmentation.config import SegmentationRecipe
from tf_examples.tasks.segmentation.data import SegmentationMetadata, count_classes, load_data, load_metadata
from tf_examples.tasks.segmentation.pipeline import SegmentationPipeline, draw_batch
from tf_examples.tasks.segmentation.predict import create_predictor
from tf_examples.tasks.segmentation.task import SegmentationTask


def complete_recipe(recipe: SegmentationRecipe, context: Context) -> SegmentationRecipe:
    """Refuse settings that do not suit the patch. Evaluation takes one image at a time, since they differ in size."""
    settings = recipe.data
    is_scaled = settings.scale != 1 or settings.resize or settings.zoom != (1, 1)
    if settings.has_volumes and is_scaled:
        raise UsageError("data.scale, data.resize and data.zoom are for pictures, not volumes")
    can_flip = all(axis < len(settings.patch) for axis in settings.flip_axes)
    can_transpose = settings.patch[0] == settings.patch[1]
    if not can_flip or (settings.transpose and not can_transpose):
        raise UsageError(f"data.flip_axes and data.transpose do not suit data.patch={settings.patch}")
    if recipe.class_weight and recipe.loss.kind == "dice":
        raise UsageError("class_weight acts on the cross-entropy, which loss.kind=dice lacks; use dice+ce or ce")
    return recipe.with_changes({"eval_batch_size": 1})


def model_arguments(recipe: SegmentationRecipe, metadata: SegmentationMetadata) -> dict[str, Any]:
    """Return the shape of a patch and the number of classes."""
    return {"input_shape": (*recipe.data.patch, metadata.channels), "num_classes": len(metadata.classes.values)}


DEFINITION = TaskDefinition(
    complete_recipe=complete_recipe,
    load_data=load_data,
    load_metadata=load_metadata,
    model_arguments=model_arguments,
    create_pipeline=SegmentationPipeline,
    create_task=SegmentationTask,
    create_predictor=create_predictor,
    count_classes=count_classes,
    draw_batch=draw_batch,
)
