"""The parts of the particle flow task."""

from __future__ import annotations

from typing import Any

import keras
import numpy as np

from tf_examples.data.source import Source, Stream, Subset
from tf_examples.models.physics.features import ElementFeatures
from tf_examples.tasks.definition import ClassCounts, TaskDefinition
from tf_examples.tasks.particle_flow.config import ParticleFlowRecipe
from tf_examples.tasks.particle_flow.data import EventMetadata, EventPipeline, EventSplits, load_data, load_metadata
from tf_examples.tasks.particle_flow.events.source import Events, sample_of
from tf_examples.tasks.particle_flow.outputs import is_attention_network
from tf_examples.tasks.particle_flow.predict import ParticlePredictor
from tf_examples.tasks.particle_flow.task import ParticleFlow

_SCALING_SAMPLE_EVENTS = 500


def model_arguments(recipe: ParticleFlowRecipe, metadata: EventMetadata) -> dict[str, Any]:
    """Return the detector, so that the model is built for the events even if its weights are another detector's."""
    return {"schema": metadata.schema.name}


def adapt_model(recipe: ParticleFlowRecipe, data: EventSplits, model: keras.Model) -> None:
    """Measure the scale of the inputs on evenly spaced training events.

    Weights that were trained before bring their own scale, and would be wrong under another.
    """
    events = data.scaling_events
    if not events or recipe.model.weights:
        return
    sample = np.unique(np.linspace(0, len(events) - 1, _SCALING_SAMPLE_EVENTS).astype(int))
    for layer in model.layers:
        if isinstance(layer, ElementFeatures) and layer.scaled:
            layer.adapt(np.concatenate([event["X"] for event in events.read(sample)]))


def create_pipeline(recipe: ParticleFlowRecipe, data: EventSplits, model: keras.Model) -> EventPipeline:
    """Return the pipeline, which batches events by length."""
    return EventPipeline(recipe.data.max_batch_elements, recipe.data.batch_shares)


def create_task(recipe: ParticleFlowRecipe, data: EventSplits, model: keras.Model) -> ParticleFlow:
    """Return the losses and the metrics."""
    return ParticleFlow(recipe, data.metadata.schema, is_attention_network(model), sample_of(data.eval))


def count_classes(data: EventSplits, split: Source | Stream) -> ClassCounts:
    """Return how many elements of a split have a true particle of each class, or none."""
    names = data.metadata.schema.classes
    return ClassCounts(list(names), _counts_by_event(split, len(names)).sum(axis=0).tolist(), "elements")


def _counts_by_event(split: Source | Stream, num_classes: int) -> np.ndarray:
    if isinstance(split, Subset):
        return _counts_by_event(split.whole, num_classes)[split.indices]
    assert isinstance(split, Events), "`load_data` returns only events"
    return split.class_counts(num_classes)


DEFINITION = TaskDefinition(
    load_data=load_data,
    load_metadata=load_metadata,
    model_arguments=model_arguments,
    adapt_model=adapt_model,
    create_pipeline=create_pipeline,
    create_task=create_task,
    create_predictor=ParticlePredictor,
    count_classes=count_classes,
)
