"""Turns labelled examples into batches of `x`, the model's input, and `label`, the class index."""

from __future__ import annotations

import functools

import numpy as np
import tensorflow as tf

from tf_examples.data.images import Window
from tf_examples.data.source import Arrays, Source
from tf_examples.tasks.base import Batch
from tf_examples.tasks.image_classification import mixing
from tf_examples.tasks.image_classification.augmentation import distort
from tf_examples.tasks.image_classification.config import ImageClassificationRecipe, ImageData
from tf_examples.tasks.image_classification.data import ClassificationData
from tf_examples.tasks.pipeline import InputPipeline
from tf_examples.tasks.shared import image_ops

# Under MixUp and CutMix, a row also holds its partner's keys, each with this in front.
_PARTNER = "partner/"


class ArrayPipeline(InputPipeline):
    """Passes a caller's own arrays on untouched, and adds `label`."""

    def __init__(self, num_classes: int) -> None:
        self._num_classes = num_classes

    def prepare_batch(self, batch: Batch, training: bool) -> Batch:
        """Add the class index."""
        return {**batch, "label": _class_indices(batch["y"], self._num_classes)}


class ImagePipeline(InputPipeline):
    """Decodes, crops, resizes and augments images, to [n, image_size, image_size, 3] float32 in 0..255.

    Images that differ in shape, or that each get a window of their own, are cropped and resized one by one. Others are
    handled as a batch, which is faster. Under MixUp and CutMix a training batch also has `partner_label` and
    `partner_share`. With several labels or numbers, `label` is [n, outputs] float32.
    """

    def __init__(self, recipe: ImageClassificationRecipe, data: ClassificationData, image_size: int) -> None:
        self._settings = recipe.data
        self._augment = recipe.augment
        self._decode = data.decode
        self._image_size = image_size
        self._num_classes = len(data.metadata.class_names)
        self._has_one_class = data.label_kind == "single"
        self.prepares_examples = not data.has_one_shape or recipe.data.crop == "resized"

        self._shift_pixels = recipe.data.shift_pixels if recipe.data.crop == "shift" else 0
        flips = recipe.data.flip and data.can_flip
        # Flipping an example is cheaper than flipping in the batch, unless the images are shifted there anyway.
        self._flips_examples = flips and self.prepares_examples and not self._shift_pixels
        self._flips_batches = flips and not self._flips_examples

    def fetch(self, source: Source, indices: np.ndarray, seeds: np.ndarray, training: bool) -> Arrays:
        """Read the examples, and under MixUp and CutMix their partners."""
        rows = source.fetch(indices)
        if not (training and self._augment.mixes):
            return rows
        partners = source.fetch(mixing.draw_partners(seeds, len(source)))
        # A partner is augmented by a seed of its own.
        partners = {**partners, "seed": seeds[:, ::-1]}
        return {**rows, **_as_partner(partners), **mixing.draw_mixtures(seeds, self._augment)}

    def prepare_example(self, example: Batch, training: bool) -> Batch:
        """Decode, crop and resize one image, and its partner if it has one."""
        prepared = self._decode_and_crop(example, training)
        partner = _partner_of(example)
        if partner:
            prepared |= _as_partner(self._decode_and_crop(partner, training))
            prepared |= {key: example[key] for key in mixing.MIXTURE_KEYS}
        return prepared

    def prepare_batch(self, batch: Batch, training: bool) -> Batch:
        """Add the class index, augment the images, and mix them with their partners if they have any."""
        labels = self._labels(batch["y"])
        images = self._finish_images(batch, training)
        partners = _partner_of(batch)
        if not partners:
            return {**batch, "x": images, "label": labels}
        images, partner_share = mixing.mix_images(images, self._finish_images(partners, training), batch)
        return {
            "x": images,
            "label": labels,
            "partner_label": self._labels(partners["y"]),
            "partner_share": partner_share,
        }

    def _labels(self, targets: tf.Tensor) -> tf.Tensor:
        return _class_indices(targets, self._num_classes) if self._has_one_class else tf.cast(targets, tf.float32)

    def _decode_and_crop(self, example: Batch, training: bool) -> Batch:
        image = self._decode(example, self._window(example["seed"], training))
        if image.shape[2:] != [3]:
            image = image_ops.as_rgb(image[None])[0]
        # Before resizing the pixels are still bytes, which reverse faster.
        if training and self._flips_examples:
            image = image_ops.mirrored_at_random(image, example["seed"])
        image = resize(image, self._image_size, self._settings)
        return {"x": image, "y": example["y"], "seed": example["seed"]}

    def _window(self, seed: tf.Tensor, training: bool) -> Window | None:
        settings = self._settings
        if training and settings.crop == "resized":
            return functools.partial(
                image_ops.random_window, seed=seed, area=settings.crop_area, aspect=settings.crop_aspect
            )
        if settings.eval_stretch:
            return None
        return functools.partial(image_ops.centre_window, share=settings.eval_crop)

    def _finish_images(self, batch: Batch, training: bool) -> tf.Tensor:
        images = batch["x"]
        if not self.prepares_examples:
            images = evaluation_crop(image_ops.as_rgb(images), self._settings)
            images = resize(images, self._image_size, self._settings)
        if not training:
            return images
        if self._shift_pixels or self._flips_batches:
            images = image_ops.shift_and_flip(images, batch["seed"], self._shift_pixels, self._flips_batches)
        return distort(images, batch["seed"], self._augment)


def evaluation_crop(images: tf.Tensor, settings: ImageData) -> tf.Tensor:
    """Return the part of one image or a batch that evaluation and prediction look at."""
    return images if settings.eval_stretch else image_ops.centre_square(images, settings.eval_crop)


def resize(images: tf.Tensor, size: int, settings: ImageData) -> tf.Tensor:
    """Resize one image or a batch to the model's input, with the recipe's filter."""
    return image_ops.resize(images, size, settings.antialias, settings.interpolation)


def _class_indices(targets: tf.Tensor, num_classes: int) -> tf.Tensor:
    """From one-hot vectors, or from indices of any type, to checked indices, [n] int32."""
    is_one_hot = targets.shape.rank == 2 and targets.shape[1] != 1
    if is_one_hot:
        return tf.argmax(targets, axis=1, output_type=tf.int32)
    labels = tf.cast(tf.reshape(targets, [-1]), tf.int32)
    all_in_range = tf.reduce_all((labels >= 0) & (labels < num_classes))
    tf.debugging.Assert(all_in_range, [f"a label is outside 0..{num_classes - 1}"])
    return labels


def _as_partner(rows: Batch) -> Batch:
    return {_PARTNER + key: value for key, value in rows.items()}


def _partner_of(rows: Batch) -> Batch:
    return {key.removeprefix(_PARTNER): value for key, value in rows.items() if key.startswith(_PARTNER)}
