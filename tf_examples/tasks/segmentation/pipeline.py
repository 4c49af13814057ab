"""From cases to batches: random patches for training, and one whole image at a time for evaluation."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

from tf_examples.data.images import in_parallel
from tf_examples.data.source import Arrays, Source
from tf_examples.tasks.base import Batch
from tf_examples.tasks.pipeline import InputPipeline
from tf_examples.tasks.segmentation.cases import Case, cases_at
from tf_examples.tasks.segmentation.classes import VOID
from tf_examples.tasks.segmentation.config import SegmentationRecipe
from tf_examples.tasks.segmentation.data import SegmentationData
from tf_examples.tasks.segmentation.metrics import draw_overlay
from tf_examples.tasks.segmentation.patches import change_intensity, draw_patch
from tf_examples.tasks.shared.pictures import picture_grid

_SHOWN_PATCHES = 6
# A byte holds so many classes, and VOID.
_MOST_CLASSES_IN_A_BYTE = 255


class SegmentationPipeline(InputPipeline):
    """Reads the pixels of cases.

    A training batch has `x`, [n, *patch, channels], and the labels `y`, [n, *patch]. An evaluation batch holds one
    whole image. Images differ in size, and a batch may vary along one axis only, so it is flattened: `x` is
    [1, pixels, channels], `y` is [1, pixels], and `sides`, [1, axes], is the shape to restore.

    Pictures and labels travel to the device as bytes. Volumes are standardised, so they travel as float32.
    """

    def __init__(self, recipe: SegmentationRecipe, data: SegmentationData, model: keras.Model) -> None:
        self._settings = recipe.data
        self._metadata = data.metadata
        self._labels_are_bytes = len(data.metadata.classes.names) <= _MOST_CLASSES_IN_A_BYTE

    def ragged_keys(self, source: Source, training: bool) -> Collection[str]:
        return () if training else ("x", "y")

    def fetch(self, source: Source, indices: np.ndarray, seeds: np.ndarray, training: bool) -> Arrays:
        cases = cases_at(source, indices)
        if training:
            return self._patches(cases, seeds)
        (case,) = cases
        return self._whole(case)

    def prepare_batch(self, batch: Batch, training: bool) -> Batch:
        return {**batch, "y": tf.cast(batch["y"] - VOID, tf.uint8)} if self._labels_are_bytes else batch

    def finish_batch(self, batch: Batch, training: bool) -> Batch:
        values = tf.cast(batch["x"], tf.float32)
        if training and (self._settings.brightness or self._settings.contrast):
            values = change_intensity(values, batch["intensity"], self._settings.has_volumes)
        labels = tf.cast(batch["y"], tf.int32) + VOID if self._labels_are_bytes else batch["y"]
        return {**batch, "x": values, "y": labels}

    def _packed(self, image: np.ndarray) -> np.ndarray:
        """The model's input, in the type in which it travels."""
        values = self._metadata.as_model_input(image)
        if self._settings.has_volumes or not self._settings.round_pixels:
            return values
        return values.round().astype(np.uint8)

    def _patches(self, cases: Sequence[Case], seeds: np.ndarray) -> Arrays:
        def draw(row: int) -> Arrays:
            patch = draw_patch(cases[row], self._metadata.classes, self._settings, seeds[row])
            return {"x": self._packed(patch.values), "y": patch.labels, "intensity": patch.intensity}

        patches = list(in_parallel(draw, range(len(cases))))
        return {key: np.stack([patch[key] for patch in patches]) for key in patches[0]}

    def _whole(self, case: Case) -> Arrays:
        image = self._packed(case.open_image())
        labels = self._metadata.classes.read_labels(case)
        return {
            "x": image.reshape(1, -1, self._metadata.channels),
            "y": labels.reshape(1, -1),
            "sides": np.array([labels.shape], np.int32),
        }


def draw_batch(recipe: SegmentationRecipe, data: SegmentationData, batch: Arrays) -> Image.Image:
    """Draw training patches in a row, and below them the same tinted by class. A volume shows its fullest slice."""
    num_classes = len(data.metadata.classes.names)
    plain = []
    tinted = []
    for values, labels in zip(batch["x"][:_SHOWN_PATCHES], batch["y"], strict=False):
        if recipe.data.has_volumes:
            fullest = [(labels > 0).sum((0, 1)).argmax()]
            values = values[:, :, fullest]
            labels = labels[:, :, fullest]
        plain.append(draw_overlay(values, np.full_like(labels, VOID), num_classes))
        tinted.append(draw_overlay(values, labels, num_classes))
    return picture_grid([plain, tinted])
