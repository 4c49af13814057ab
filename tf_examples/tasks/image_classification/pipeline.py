"""Turns labelled examples into batches of `x`, the model's input, and `label`, the class index."""

from __future__ import annotations

import functools

import numpy as np
import tensorflow as tf

from tf_examples.data.images import Window
from tf_examples.data.source import Arrays, Source
from tf_examples.tasks.base import Batch
from tf_examples.tasks.image_classification import mixing
from tf_examples.tasks.image_classification.augmentation import distort, jitter_colours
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

    Eight-bit images travel to the device as bytes. Small ones of one shape are enlarged there, and the others are
    resized on the host and rounded.
    """

    def __init__(self, recipe: ImageClassificationRecipe, data: ClassificationData, image_size: int) -> None:
        self._settings = recipe.data
        self._augment = recipe.augment
        self._decode = data.decode
        self._image_size = image_size
        self._num_classes = len(data.metadata.class_names)
        self._has_one_class = data.label_kind == "single"
        self.prepares_examples = data.stored_shape is None or recipe.data.crop == "resized"
        self._is_enlarged_in_batches = False
        if data.stored_shape and not self.prepares_examples:
            self._is_enlarged_in_batches = _is_enlarged(data.stored_shape, image_size, recipe.data)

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
        """Add the class index, and do to the images and their partners what leaves them bytes."""
        prepared = {**batch, "x": self._prepare_images(batch, training), "label": self._labels(batch["y"])}
        partners = _partner_of(batch)
        if partners:
            prepared |= _as_partner({"x": self._prepare_images(partners, training)})
            prepared["partner_label"] = self._labels(partners["y"])
        return prepared

    def finish_batch(self, batch: Batch, training: bool) -> Batch:
        """Turn the images into float32, change their colours, and mix them with their partners if they have any."""
        images = self._finish_images(batch, training)
        partners = _partner_of(batch)
        if not partners:
            return {**batch, "x": images}
        images, partner_share = mixing.mix_images(images, self._finish_images(partners, training), batch)
        return {
            "x": images,
            "label": batch["label"],
            "partner_label": batch["partner_label"],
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
        return {"x": self._resize_on_host(image), "y": example["y"], "seed": example["seed"]}

    def _window(self, seed: tf.Tensor, training: bool) -> Window | None:
        settings = self._settings
        if training and settings.crop == "resized":
            return functools.partial(
                image_ops.random_window, seed=seed, area=settings.crop_area, aspect=settings.crop_aspect
            )
        if settings.eval_stretch:
            return None
        return functools.partial(image_ops.centre_window, share=settings.eval_crop)

    def _resize_on_host(self, images: tf.Tensor) -> tf.Tensor:
        settings = self._settings
        return image_ops.resize_stored(
            images, self._image_size, settings.antialias, settings.interpolation, settings.round_pixels
        )

    def _is_resized_on_device(self, training: bool) -> bool:
        """Pillow works on the host, and comes after resizing."""
        return self._is_enlarged_in_batches and not (training and self._augment.distorts)

    def _prepare_images(self, batch: Batch, training: bool) -> tf.Tensor:
        images = batch["x"]
        if self._is_resized_on_device(training):
            return image_ops.as_rgb(images)
        if not self.prepares_examples:
            images = self._resize_on_host(evaluation_crop(image_ops.as_rgb(images), self._settings))
        if not training:
            return images
        images = self._shift_and_flip(images, batch["seed"])
        return distort(images, batch["seed"], self._augment) if self._augment.distorts else images

    def _finish_images(self, batch: Batch, training: bool) -> tf.Tensor:
        images = tf.cast(batch["x"], tf.float32)
        if self._is_resized_on_device(training):
            settings = self._settings
            size = self._image_size
            # XLA and the vendors' plug-ins all have matrix products, but not every op of `tf.image.resize`.
            images = evaluation_crop(images, settings)
            images = image_ops.portable_resize(images, size, size, settings.antialias, settings.interpolation)
            if training:
                images = self._shift_and_flip(images, batch["seed"])
        return jitter_colours(images, batch["seed"], self._augment) if training else images

    def _shift_and_flip(self, images: tf.Tensor, seeds: tf.Tensor) -> tf.Tensor:
        if not (self._shift_pixels or self._flips_batches):
            return images
        return image_ops.shift_and_flip(images, seeds, self._shift_pixels, self._flips_batches)


def evaluation_crop(images: tf.Tensor, settings: ImageData) -> tf.Tensor:
    """Return the part of one image or a batch that evaluation and prediction look at."""
    return images if settings.eval_stretch else image_ops.centre_square(images, settings.eval_crop)


def resize(images: tf.Tensor, size: int, settings: ImageData) -> tf.Tensor:
    """Resize one image or a batch to the model's input, with the recipe's filter."""
    return image_ops.resize(images, size, settings.antialias, settings.interpolation)


def _is_enlarged(shape: tuple[int, ...], size: int, settings: ImageData) -> bool:
    """Whether pictures of this shape have to be resized, and have no more pixels than the model's input."""
    height, width = shape[:2]
    is_whole = settings.eval_stretch or settings.eval_crop == 1
    fits_as_it_is = (height, width) == (size, size) and is_whole
    return height * width <= size * size and not fits_as_it_is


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
