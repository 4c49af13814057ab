"""Learns one image as a function from a point to its colour. It is scored on the pixels that it trained on."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_examples.config.recipe import Recipe
from tf_examples.data.source import Arrays, Source, Splits, digest
from tf_examples.data.splits import existing
from tf_examples.errors import UsageError
from tf_examples.tasks.base import Batch, Context, Scores, Serving, Task, Totals, weighted_sum
from tf_examples.tasks.image_fitting.config import ImageFittingRecipe
from tf_examples.tasks.shared.image_inputs import find_images, read_images
from tf_examples.tasks.shared.pictures import write_png

_PIXELS_AT_ONCE = 1 << 16


def _centres(indices: np.ndarray, height: int, width: int) -> np.ndarray:
    rows, columns = np.divmod(indices, width)
    return np.stack([(columns + 0.5) / width, (rows + 0.5) / height], -1).astype(np.float32)


class _Pixels(Source):
    def __init__(self, image: np.ndarray) -> None:
        self.size, self.colours, self.fingerprint = image.shape[:2], image.reshape(-1, 3), digest(image)

    def __len__(self) -> int:
        return len(self.colours)

    def fetch(self, indices: np.ndarray) -> Arrays:
        return {"x": _centres(indices, *self.size), "y": self.colours[indices] / np.float32(255)}


class ImageFitting(Task):
    recipe: ImageFittingRecipe

    def open(self, recipe: Recipe, context: Context) -> Splits:
        where = recipe.data
        if context.data is not None:
            image = np.asarray(context.data)
            if image.dtype != np.uint8 or image.shape[2:] != (3,):
                raise UsageError("data should be one image, as [height, width, 3] uint8")
        elif where.dataset == "synthetic":
            image = (127 + 127 * np.sin(np.mgrid[:12, :16, :3].sum(0) / 3)).astype(np.uint8)
        else:
            paths = find_images([existing(where.train or where.dir or where.eval or str(where.dataset))], "--data_dir")
            if len(paths) > 1:
                raise UsageError(f"this fits one image; choose {paths[0]} or {paths[1]} with --train_data")
            ((_, image),) = read_images(paths, False, np.asarray)
        self.facts = {"size": list(image.shape[:2])}
        pixels = _Pixels(image)
        return Splits(pixels, pixels)

    def model_arguments(self) -> dict[str, Any]:
        return {"input_shape": (2,), "units": 3}

    def attach(self, model: keras.Model) -> None:
        self._model = model

    def _loss(self, colours: tf.Tensor, batch: Batch) -> dict[str, tf.Tensor]:
        errors = tf.abs(colours - batch["y"]) if self.recipe.loss == "l1" else tf.square(colours - batch["y"])
        if self.recipe.loss == "relative_l2":
            errors /= tf.stop_gradient(tf.square(colours)) + 0.01
        return {"loss": weighted_sum(tf.reduce_mean(errors, 1), batch)}

    def losses(self, model: keras.Model, batch: Batch, training: bool) -> dict[str, tf.Tensor]:
        return self._loss(model(batch["x"], training=training), batch)

    def score(self, model: keras.Model, batch: Batch) -> Scores:
        colours = model(batch["x"], training=False)
        squares = tf.reduce_mean(tf.square(tf.clip_by_value(colours, 0, 1) - batch["y"]), 1)
        return Scores(self._loss(colours, batch), {"squares": weighted_sum(squares, batch)})

    def metrics(self, totals: Totals) -> dict[str, float]:
        return {"psnr": -10 * math.log10(max(totals.sums["squares"] / totals.examples, 1e-12))}

    def report(self, totals: Totals, folder: Path | None) -> None:
        if folder:
            write_png(folder / "pictures" / "reconstruction.png", _render(self._model, *self.facts["size"]))

    def predict(self, model: keras.Model, inputs: Sequence[Path], output: Path) -> dict[str, Any]:
        """The learned image at the size of each input picture."""
        sizes = dict.fromkeys(
            size for _, size in read_images(find_images(inputs), False, lambda image: image.shape[:2])
        )
        files = [write_png(output / f"reconstruction-{w}x{h}.png", _render(model, h, w)) for h, w in sizes]
        return {"examples": len(files), "files": [str(file) for file in files]}

    def serving(self, model: keras.Model) -> Serving:
        signature = [tf.TensorSpec([None, 2], tf.float32, "points")]
        return Serving(lambda points: {"colours": model(points)}, signature, [_centres(np.arange(35), 5, 7)])


def _render(model: keras.Model, height: int, width: int) -> np.ndarray:
    image = np.empty((height * width, 3), np.uint8)
    for start in range(0, len(image), _PIXELS_AT_ONCE):
        indices = np.arange(start, min(len(image), start + _PIXELS_AT_ONCE))
        image[indices] = np.round(np.clip(model(_centres(indices, height, width), training=False), 0, 1) * 255)
    return image.reshape(height, width, 3)


TASK = ImageFitting
