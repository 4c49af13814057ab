"""Draws the learned image at other sizes, and exports the function from points to colours."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tf_examples.tasks.image_fitting.data import pixel_centres
from tf_examples.tasks.image_fitting.metrics import render
from tf_examples.tasks.predictor import Guide, Predictor, Serving
from tf_examples.tasks.shared.image_inputs import find_images, load_image, read_images
from tf_examples.tasks.shared.inputs import require_list
from tf_examples.tasks.shared.pictures import write_png

# An export is checked on the pixels of an image of this size.
_EXAMPLE_HEIGHT = 5
_EXAMPLE_WIDTH = 7


class ImageFittingPredictor(Predictor):
    """Draws the learned image at the size of each input picture. Only the sizes of the inputs matter."""

    def predict(self, inputs: Sequence[Any]) -> list[dict[str, Any]]:
        """Draw the learned image once for each input.

        Args:
            inputs: Pictures, as paths, Pillow images or arrays.

        Returns:
            For each, its `height` and `width`, and as `image` the drawing, [height, width, 3] uint8.

        Example:
            >>> tf_examples.load("run").predict([np.zeros((480, 640))])[0]["image"].shape
            (480, 640, 3)
        """
        sizes = [_size_of(load_image(value, position)) for position, value in enumerate(require_list(inputs))]
        return [
            {"height": height, "width": width, "image": render(self.model, height, width)} for height, width in sizes
        ]

    def predict_files(self, paths: Sequence[Path], output: Path) -> dict[str, Any]:
        """Write `reconstruction-<width>x<height>.png` for each different size among the pictures."""
        sizes = [size for _, size in read_images(find_images(paths), skip_bad=False, prepare=_size_of)]
        files = []
        for height, width in dict.fromkeys(sizes):
            path = write_png(output / f"reconstruction-{width}x{height}.png", render(self.model, height, width))
            files.append(str(path))
        return {"examples": len(files), "files": files}

    def serving(self) -> Serving:
        """Return the function from `points`, [n, 2] in 0..1, to `colours`, [n, 3]."""

        def serve(points: tf.Tensor) -> dict[str, tf.Tensor]:
            return {"colours": self.model(points)}

        example = pixel_centres(np.arange(_EXAMPLE_HEIGHT * _EXAMPLE_WIDTH), _EXAMPLE_HEIGHT, _EXAMPLE_WIDTH)
        return Serving(serve, [tf.TensorSpec([None, 2], tf.float32, "points")], [example])

    def guide(self) -> Guide:
        meanings = {
            "points": "[points, 2]: across and then down from the top left corner, in 0..1.",
            "colours": "[points, 3]: RGB in about 0..1. Clip them to that range.",
        }
        return Guide(meanings, prepare="inputs = [np.array([[0.5, 0.5], [0.25, 0.75]], np.float32)]")


def _size_of(image: np.ndarray) -> tuple[int, int]:
    height, width, _ = image.shape
    return height, width
