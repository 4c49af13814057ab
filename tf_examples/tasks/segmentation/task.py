"""What a segmenter learns, and how it is scored."""

from __future__ import annotations

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from tf_examples.data.source import Source
from tf_examples.tasks.base import Batch, Scores, Task, Totals, weighted_sum
from tf_examples.tasks.segmentation.cases import cases_at
from tf_examples.tasks.segmentation.classes import VOID
from tf_examples.tasks.segmentation.config import SegmentationRecipe
from tf_examples.tasks.segmentation.data import SegmentationData, count_classes
from tf_examples.tasks.segmentation.losses import segmentation_losses
from tf_examples.tasks.segmentation.metrics import METRIC_NAMES, confusion_matrix, draw_overlay, segmentation_metrics
from tf_examples.tasks.segmentation.segmenter import Segmenter, patch_logits, whole_logits
from tf_examples.tasks.shared.class_weights import class_weights
from tf_examples.tasks.shared.pictures import picture_grid, write_png
from tf_examples.tasks.shared.prediction import write_confusion

_SHOWN_CASES = 4


class SegmentationTask(Task):
    """Trains on patches, and scores whole images at their own size.

    Keras metrics are given the classes and the predicted probabilities of one image's pixels, without the void ones.
    """

    lower_is_better = dict.fromkeys(METRIC_NAMES, False)
    # The number of tiles depends on each image's size.
    compiles_score = False

    def __init__(self, recipe: SegmentationRecipe, data: SegmentationData, model: keras.Model) -> None:
        self._recipe = recipe
        self._metadata = data.metadata
        self._eval_split = data.eval
        self._segmenter = Segmenter(model, recipe.data, data.metadata.channels)
        self._class_weights = class_weights(recipe.class_weight, data, count_classes)

    def losses(self, model: keras.Model, batch: Batch, training: bool) -> dict[str, tf.Tensor]:
        logits = patch_logits(model, batch["x"], training)
        return self._losses_of(logits, batch, self._class_weights if training else None)

    def counts(self, batch: Batch) -> dict[str, tf.Tensor]:
        pixel_axes = list(range(1, batch["y"].shape.rank))
        labelled_pixels = tf.math.count_nonzero(batch["y"] != VOID, pixel_axes)
        return {"ce": weighted_sum(labelled_pixels, batch)}

    def score(self, model: keras.Model, batch: Batch) -> Scores:
        sides = tf.unstack(batch["sides"][0])
        image = tf.reshape(batch["x"], [*sides, self._metadata.channels])
        logits = whole_logits(model, image, self._recipe.data)

        num_classes = logits.shape[-1]
        logits = tf.reshape(logits, [1, -1, num_classes])
        labels = batch["y"]
        confusion = confusion_matrix(labels[0], tf.argmax(logits[0], -1, tf.int32), num_classes)
        is_labelled = labels[0] != VOID
        return Scores(
            self._losses_of(logits, batch),
            sums={"confusion": confusion * batch["weight"]},
            targets=tf.boolean_mask(labels, is_labelled, axis=1),
            predictions=tf.nn.softmax(tf.boolean_mask(logits, is_labelled, axis=1)),
        )

    def metrics(self, totals: Totals) -> dict[str, float]:
        return segmentation_metrics(totals.sums["confusion"], self._metadata.classes.names)

    def report(self, totals: Totals, folder: Path | None) -> None:
        """Write the confusion matrix, and draw the first images plain, with their masks, and with the predictions."""
        if folder is None:
            return
        classes = self._metadata.classes
        write_confusion(folder, classes.names, totals.sums["confusion"])

        assert isinstance(self._eval_split, Source)
        rows = []
        for case in cases_at(self._eval_split, np.arange(min(_SHOWN_CASES, len(self._eval_split)))):
            image = self._metadata.as_model_input(case.open_image())
            targets = classes.read_labels(case)
            columns = (np.full_like(targets, VOID), targets, self._segmenter(image))
            rows.append([draw_overlay(image, labels, len(classes.names)) for labels in columns])
        write_png(folder / "pictures" / "image-truth-prediction.png", picture_grid(rows))

    def _losses_of(self, logits: tf.Tensor, batch: Batch, weights: list[float] | None = None) -> dict[str, tf.Tensor]:
        terms = segmentation_losses(logits, batch["y"], self._recipe.loss, weights)
        return {name: weighted_sum(per_example, batch) for name, per_example in terms.items()}
