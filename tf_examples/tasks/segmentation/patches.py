"""Draws a training patch from an image or a volume, and augments it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import tensorflow as tf
from PIL import Image

from tf_examples.tasks.segmentation.cases import Case
from tf_examples.tasks.segmentation.classes import VOID, MaskClasses
from tf_examples.tasks.segmentation.config import SegmentationDataSection

# A landmark that a patch aims at stays at least one part in this many away from the patch's edges.
_LANDMARK_MARGIN_PARTS = 8
# What `data.brightness` is a share of, for images. Volumes are standardised, so theirs is 1.
_GREY_LEVELS = 128


class Patch(NamedTuple):
    """One training example.

    Attributes:
        values: [*patch, channels] float32.
        labels: [*patch] int32. What lies outside the image is VOID.
        intensity: The gain and the shift that `change_intensity` is still to apply, [2].
    """

    values: np.ndarray
    labels: np.ndarray
    intensity: np.ndarray


def draw_patch(case: Case, classes: MaskClasses, settings: SegmentationDataSection, seed: np.ndarray) -> Patch:
    """Cut a random patch out of a case, scale it and flip it.

    Args:
        case: The image or volume.
        classes: What its mask values mean.
        settings: The patch's size and its augmentation.
        seed: The example's seed, from which everything is drawn.
    """
    random = np.random.default_rng(seed)
    image = case.open_image()
    sides = np.array(image.shape[:-1])
    patch = np.array(settings.patch)

    # The window is the part of the image that becomes the patch once it is scaled.
    scale = settings.resize / sides if settings.resize else settings.scale
    zoom = random.uniform(*settings.zoom)
    window = np.maximum(1, np.round(patch / (scale * zoom))).astype(int)
    start = _random_start(case, window, settings.foreground_share, random)

    inside = tuple(slice(max(0, first), first + size) for first, size in zip(start, window, strict=True))
    padding = np.transpose([np.maximum(0, -start), np.maximum(0, start + window - sides)])
    values = np.pad(image[inside].astype(np.float32), [*padding, (0, 0)], "edge")
    labels = np.pad(classes.lookup_table(case)[case.open_mask()[inside]], padding, constant_values=VOID)
    if (window != patch).any():
        values, labels = _resize(values, labels, *settings.patch)

    values, labels = _flip_and_transpose(values, labels, settings, random)
    return Patch(values, labels, _draw_intensity(settings, random))


def _random_start(case: Case, window: np.ndarray, foreground_share: float, random: np.random.Generator) -> np.ndarray:
    """The window lies inside the image, or along an axis where it is longer, around it."""
    spare = np.array(case.shape[:-1]) - window
    lowest = np.minimum(0, spare)
    highest = np.maximum(0, spare)
    start = random.integers(lowest, highest + 1)
    if case.landmarks and random.random() < foreground_share:
        landmark = random.choice(case.landmarks)
        margin = window // _LANDMARK_MARGIN_PARTS
        start = np.clip(landmark - random.integers(margin, window - margin), lowest, highest)
    return start


def _resize(values: np.ndarray, labels: np.ndarray, height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    # Pillow resizes floats only one channel at a time.
    channels = []
    for channel in np.moveaxis(values, -1, 0):
        channels.append(np.asarray(Image.fromarray(channel).resize((width, height), Image.Resampling.BILINEAR)))
    resized_labels = Image.fromarray(labels).resize((width, height), Image.Resampling.NEAREST)
    return np.stack(channels, -1), np.asarray(resized_labels)


def _flip_and_transpose(
    values: np.ndarray, labels: np.ndarray, settings: SegmentationDataSection, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    for axis in settings.flip_axes:
        if random.random() < 0.5:
            values = np.flip(values, axis)
            labels = np.flip(labels, axis)
    if settings.transpose and random.random() < 0.5:
        values = values.swapaxes(0, 1)
        labels = labels.swapaxes(0, 1)
    return values, labels


def _draw_intensity(settings: SegmentationDataSection, random: np.random.Generator) -> np.ndarray:
    unit = 1 if settings.has_volumes else _GREY_LEVELS
    gain = 1 + settings.contrast * random.uniform(-1, 1)
    shift = unit * settings.brightness * random.uniform(-1, 1)
    return np.array([gain, shift], np.float32)


def change_intensity(values: tf.Tensor, intensities: tf.Tensor, are_volumes: bool) -> tf.Tensor:
    """Change the contrast of float32 patches, [n, *patch, channels], about their mean, and then their brightness.

    Args:
        values: The patches.
        intensities: The `Patch.intensity` of each, [n, 2].
        are_volumes: Whether they come from volumes, which are standardised to a mean of 0.
    """
    inner_axes = list(range(1, values.shape.rank))
    gain, shift = tf.unstack(tf.reshape(intensities, [-1, *[1] * len(inner_axes), 2]), axis=-1)
    middle = 0.0 if are_volumes else tf.reduce_mean(values, inner_axes, keepdims=True)
    return (values - middle) * gain + middle + shift
