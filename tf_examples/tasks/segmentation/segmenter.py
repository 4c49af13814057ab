"""Runs a segmentation model on patches, and on whole images of any size."""

from __future__ import annotations

import functools

import keras
import numpy as np
import tensorflow as tf

from tf_examples.tasks.segmentation.config import SegmentationDataSection
from tf_examples.tasks.segmentation.tiles import apply_in_tiles
from tf_examples.tasks.shared.image_ops import portable_resize


def patch_logits(model: keras.Model, patches: tf.Tensor, training: bool = False) -> tf.Tensor:
    """Return a logit for each class, [n, *patch, classes], even from a model that gives two classes a single one."""
    logits = model(patches, training=training)
    if logits.shape[-1] == 1:
        return tf.concat([tf.zeros_like(logits), logits], -1)
    return logits


def whole_logits(model: keras.Model, image: tf.Tensor, settings: SegmentationDataSection) -> tf.Tensor:
    """Scale an image as in training, run the model over it in tiles, and scale the logits back.

    Args:
        model: The segmenter.
        image: Float32 [*sides, channels], of any size.
        settings: The scale and the tiles.

    Returns:
        [*sides, classes].
    """
    run_model = functools.partial(patch_logits, model)
    if not settings.resize and settings.scale == 1:
        return apply_in_tiles(run_model, image, settings.patch, settings.margin)

    sides = tf.shape(image)[:-1]
    size = settings.resize or tf.maximum(1, tf.cast(tf.cast(sides, tf.float32) * settings.scale + 0.5, tf.int32))
    scaled = portable_resize(image[None], size[0], size[1], antialias=True)[0]
    logits = apply_in_tiles(run_model, scaled, settings.patch, settings.margin)
    return portable_resize(logits[None], sides[0], sides[1], antialias=True)[0]


class Segmenter:
    """Finds the class of every pixel of whole images. It is traced once, for all sizes.

    Attributes:
        input_spec: What it takes: float32 [*sides, channels].
    """

    def __init__(self, model: keras.Model, settings: SegmentationDataSection, channels: int) -> None:
        def classify(image: tf.Tensor) -> tf.Tensor:
            return tf.argmax(whole_logits(model, image, settings), -1)

        any_sides = [None] * len(settings.patch)
        self.input_spec = tf.TensorSpec([*any_sides, channels], tf.float32, "image")
        self._classify = tf.function(classify, input_signature=[self.input_spec], autograph=False)

    def __call__(self, image: np.ndarray) -> np.ndarray:
        """Return the classes, [*sides]."""
        return self._classify(image).numpy()
