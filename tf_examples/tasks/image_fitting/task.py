"""The loss and the metrics of image fitting."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import keras
import tensorflow as tf

from tf_examples.tasks.base import Batch, Scores, Task, Totals, weighted_sum
from tf_examples.tasks.image_fitting.metrics import psnr, render
from tf_examples.tasks.shared.pictures import write_png

# Keeps the relative error of a black pixel finite. The value is tiny-cuda-nn's.
_RELATIVE_L2_EPSILON = 0.01


class ImageFitting(Task):
    """Predicts a pixel's colour from its position.

    Args:
        loss: `l1`, `l2` or `relative_l2`.
        model: The model that `report` draws with.
        size: The height and width of that picture.
    """

    lower_is_better: Mapping[str, bool] = {"psnr": False}

    def __init__(self, loss: str, model: keras.Model, size: tuple[int, int]) -> None:
        self._loss = loss
        self._model = model
        self._size = size

    def losses(self, model: keras.Model, batch: Batch, training: bool) -> dict[str, tf.Tensor]:
        """Return the sum of the pixels' errors, each averaged over its three channels."""
        return self._losses_of(model(batch["x"], training=training), batch)

    def _losses_of(self, colours: tf.Tensor, batch: Batch) -> dict[str, tf.Tensor]:
        differences = colours - batch["y"]
        errors = tf.abs(differences) if self._loss == "l1" else tf.square(differences)
        if self._loss == "relative_l2":
            errors /= tf.stop_gradient(tf.square(colours)) + _RELATIVE_L2_EPSILON
        return {"loss": weighted_sum(tf.reduce_mean(errors, axis=1), batch)}

    def score(self, model: keras.Model, batch: Batch) -> Scores:
        """Score the colours as a picture would show them, which is clipped to 0..1."""
        colours = model(batch["x"], training=False)
        shown = tf.clip_by_value(colours, 0, 1)
        squared_errors = tf.reduce_mean(tf.square(shown - batch["y"]), axis=1)
        return Scores(
            losses=self._losses_of(colours, batch),
            sums={"squared_error": weighted_sum(squared_errors, batch)},
            targets=batch["y"],
            predictions=shown,
        )

    def metrics(self, totals: Totals) -> dict[str, float]:
        """Return `psnr`, in decibels."""
        return {"psnr": psnr(totals.sums["squared_error"] / totals.examples)}

    def report(self, totals: Totals, folder: Path | None) -> None:
        """Write the learned image to `pictures/reconstruction.png`."""
        if folder:
            height, width = self._size
            write_png(folder / "pictures" / "reconstruction.png", render(self._model, height, width))
