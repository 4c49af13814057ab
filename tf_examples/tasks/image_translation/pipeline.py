"""From two sets of images to batches with one image of each in every row."""

from __future__ import annotations

import keras
import numpy as np
import tensorflow as tf

from tf_examples.data.source import Arrays, Source
from tf_examples.models.generative.cyclegan import DOMAINS
from tf_examples.tasks.base import Batch
from tf_examples.tasks.image_translation.config import ImageTranslationRecipe
from tf_examples.tasks.image_translation.data import UnpairedData, UnpairedImages
from tf_examples.tasks.pipeline import InputPipeline
from tf_examples.tasks.shared import image_ops


class UnpairedPipeline(InputPipeline):
    """Makes examples with the keys `a` and `b`, each a float32 image in 0..255, [image_size, image_size, 3].

    They travel to the device as bytes.
    """

    prepares_examples = True

    def __init__(self, recipe: ImageTranslationRecipe, data: UnpairedData, model: keras.Model) -> None:
        self._settings = recipe.data
        self._decoders = data.decoders

    def fetch(self, source: Source, indices: np.ndarray, seeds: np.ndarray, training: bool) -> Arrays:
        """In training, the larger set goes round once an epoch, and meets random partners."""
        if not training:
            return source.fetch(indices)
        assert isinstance(source, UnpairedImages)
        # The seeds are hashes already, so they serve as random numbers.
        return source.fetch_with_partners(indices, partners=seeds[:, 1])

    def prepare_example(self, example: Batch, training: bool) -> Batch:
        size = self._settings.image_size
        prepared = {}
        for number, domain in enumerate(DOMAINS):
            prefix = f"{domain}/"
            row = {key.removeprefix(prefix): value for key, value in example.items() if key.startswith(prefix)}
            image = self._decoders[domain](row)
            if training:
                image = self._augment(image, crop_seed=example["seed"] + number, flip_seed=example["seed"] - 1 - number)
            else:
                image = self._resize(image, size)
            prepared[domain] = tf.ensure_shape(image, [size, size, 3])
        return prepared

    def finish_batch(self, batch: Batch, training: bool) -> Batch:
        return {domain: tf.cast(batch[domain], tf.float32) for domain in DOMAINS}

    def _resize(self, image: tf.Tensor, size: int) -> tf.Tensor:
        return image_ops.resize_stored(image, size, True, "bilinear", self._settings.round_pixels)

    def _augment(self, image: tf.Tensor, crop_seed: tf.Tensor, flip_seed: tf.Tensor) -> tf.Tensor:
        size = self._settings.image_size
        image = self._resize(image, size + self._settings.jitter)
        image = tf.image.stateless_random_crop(image, [size, size, 3], crop_seed)
        if self._settings.flip:
            image = tf.image.stateless_random_flip_left_right(image, flip_seed)
        return image
