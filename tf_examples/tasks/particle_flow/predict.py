"""Runs a trained MLPF model: on arrays, on event files, and as an exported graph."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_examples.console import progress_bar, warn
from tf_examples.data.source import Arrays
from tf_examples.errors import RunError, UsageError
from tf_examples.tasks.particle_flow.config import ParticleFlowRecipe
from tf_examples.tasks.particle_flow.data import EventMetadata, open_events
from tf_examples.tasks.particle_flow.events.source import (
    Events,
    check_elements,
    clean_elements,
    count_not_finite,
    pad_events,
)
from tf_examples.tasks.particle_flow.outputs import class_probabilities, predicted_particles
from tf_examples.tasks.particle_flow.predictions_file import prediction_row
from tf_examples.tasks.particle_flow.readers.find import evaluation_shards, find_data_sets, training_shards
from tf_examples.tasks.particle_flow.scoring import PhysicsScorer
from tf_examples.tasks.particle_flow.serving import guide_of, serving_of
from tf_examples.tasks.predictor import Guide, Predictor, Serving
from tf_examples.tasks.shared.inputs import require_list


class ParticlePredictor(Predictor):
    """Reconstructs the particles of events.

    Args:
        recipe: Gives the batch size and how jets are found.
        metadata: Gives the detector's layout.
        model: The trained network.
    """

    def __init__(self, recipe: ParticleFlowRecipe, metadata: EventMetadata, model: keras.Model) -> None:
        super().__init__(model)
        self._recipe = recipe
        self._metadata = metadata
        self._signature = [tf.TensorSpec([None, None, metadata.schema.features], tf.float32, "x")]
        self._traced_particles = tf.function(self._particles, input_signature=self._signature, autograph=False)

    def predict(self, inputs: Sequence[Any]) -> list[dict[str, Any]]:
        """Reconstruct events that are in memory.

        Args:
            inputs: An array [elements, features] for each event, in the detector's columns. Lengths may differ.

        Returns:
            For each event, its row of the `predict` command's file, without the truth, the baseline and the jets.
            `inputs` has the elements as the model read them. `particles["pred"]` has the lists `cls_id`, `charge`,
            `pt`, `eta`, `phi`, `sin_phi`, `cos_phi` and `energy`, with a value for each element. A `cls_id` of 0 means
            no particle. `cls` has each class's probability, and `ispu` is 0.

        Example:
            >>> (event,) = tf_examples.load("run").predict([elements])
            >>> event["particles"]["pred"]["cls_id"]
            [1.0, 1.0, 0.0, 3.0]
        """
        events = [{"X": self._elements_of(value, position)} for position, value in enumerate(require_list(inputs))]
        rows = []
        for indices in self._batch_indices([len(event["X"]) for event in events]):
            batch = [events[index] for index in indices]
            rows += [prediction_row(event) for event in self._reconstruct(batch, indices)]
        return rows

    def predict_files(self, paths: Sequence[Path], output: Path) -> dict[str, Any]:
        """Reconstruct a data set's test split, or all of a parquet file, and also return the physics `metrics`."""
        events = self._open(paths)
        scorer = PhysicsScorer(self._recipe, self._metadata.schema, events.sample)
        return scorer.write_and_score(self._reconstruct_all(events), output)

    def serving(self) -> Serving:
        """Return the model itself, with the inputs and the outputs of particleflow's exported models."""
        return serving_of(self.model, self._metadata.schema)

    def guide(self) -> Guide:
        return guide_of(self.model, self._metadata.schema)

    def _particles(self, elements: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        outputs = self.model(elements, training=False)
        return predicted_particles(elements, outputs), class_probabilities(outputs)

    def _elements_of(self, value: Any, position: int) -> np.ndarray:
        """Check and clean one input of `predict`, as is done for the events in files."""
        where = f"inputs[{position}]"
        schema = self._metadata.schema
        expected = f"the {schema.name} schema expects one event as an array of shape (elements, {schema.features})"
        if isinstance(value, str | os.PathLike):
            raise UsageError(f"{where} is a path or a text; {expected}. `tf-examples predict` reads event files")
        try:
            elements = np.asarray(value, np.float32)
        except (TypeError, ValueError) as error:
            raise UsageError(f"{where} is not an array of numbers; {expected}") from error
        if elements.ndim != 2 or elements.shape[1] != schema.features:
            raise UsageError(f"{where} has the shape {elements.shape}; {expected}")
        check_elements(elements, schema, where)
        not_finite = count_not_finite(elements)
        if not_finite:
            warn(f"{not_finite:,} values of {where} are NaN or infinite, and are read as 0")
        return clean_elements(elements, schema)

    def _open(self, paths: Sequence[Path]) -> Events:
        data_sets = find_data_sets(paths, self._metadata.cache_dir)
        limit = self._recipe.data.eval_events
        events = open_events(evaluation_shards(data_sets), limit, self._metadata)
        if not events:
            events = open_events(training_shards(data_sets), limit, self._metadata)
        if not events:
            raise UsageError(f"--input: {paths[0]} has no events")
        return events

    def _batch_indices(self, lengths: Sequence[int]) -> Iterator[np.ndarray]:
        """Cut events into batches, in their order. A batch is small enough for the longest event of all."""
        batch_size = self._recipe.eval_batch_size or self._recipe.batch_size
        max_elements = self._recipe.data.max_batch_elements
        longest = max(lengths, default=0)
        if max_elements and longest:
            batch_size = max(1, min(batch_size, max_elements // longest))
        for start in range(0, len(lengths), batch_size):
            yield np.arange(start, min(start + batch_size, len(lengths)))

    def _reconstruct_all(self, events: Events) -> Iterator[list[Arrays]]:
        with progress_bar(len(events), "predicting", "event") as bar:
            for indices in self._batch_indices(events.lengths.tolist()):
                yield self._reconstruct(events.read(indices), indices)
                bar.update(len(indices))

    def _reconstruct(self, events: Sequence[Arrays], indices: np.ndarray) -> list[Arrays]:
        """Return one batch of events, each with `model` and `probabilities` added. `indices` name them in messages."""
        padded_particles, probabilities = map(np.asarray, self._traced_particles(pad_events(events)["X"]))
        reconstructed = []
        for row, (index, event) in enumerate(zip(indices, events, strict=True)):
            if not np.isfinite(padded_particles[row]).all():
                raise RunError(f"the model's outputs for event {index} are not finite")
            real = slice(len(event["X"]))
            reconstructed.append(
                {**event, "model": padded_particles[row, real], "probabilities": probabilities[row, real]}
            )
        return reconstructed
