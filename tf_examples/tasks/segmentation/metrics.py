"""Dice, IoU and pixel accuracy from a confusion matrix, and pictures of masks over their images."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tf_examples.tasks.segmentation.classes import VOID
from tf_examples.tasks.shared.pictures import class_colours

METRIC_NAMES = ("dice", "miou", "iou", "pixel_accuracy")

# With more classes than this, as in a street scene, the first is seldom a mere background, and is tinted too.
_MOST_CLASSES_WITH_PLAIN_BACKGROUND = 3
# A standardised volume is shown with its mean as mid-grey, and this many grey levels to a standard deviation.
_MID_GREY = 128
_GREY_LEVELS_PER_DEVIATION = 50.0


def confusion_matrix(labels: tf.Tensor, predictions: tf.Tensor, num_classes: int) -> tf.Tensor:
    """Count [pixels] labels against predicted classes, as float32 [true, predicted]. Void pixels are left out."""
    # A segment sum drops negative ids.
    cells = tf.where(labels == VOID, -1, labels * num_classes + predictions)
    counts = tf.math.unsorted_segment_sum(tf.ones_like(cells), cells, num_classes**2)
    return tf.reshape(tf.cast(counts, tf.float32), [num_classes, num_classes])


def segmentation_metrics(confusion: np.ndarray, class_names: Sequence[str]) -> dict[str, float]:
    """Score all pixels together. A class that is neither in the masks nor predicted is left out.

    Returns:
        `dice` and `iou`, as means over the classes after the first, which is the background; `miou`, as a mean over
        all classes; `pixel_accuracy`; and `dice/<name>` for each class.
    """
    intersections = np.diag(confusion)
    sizes = confusion.sum(0) + confusion.sum(1)
    dice = 2 * intersections / np.maximum(sizes, 1)
    iou = intersections / np.maximum(sizes - intersections, 1)

    present = np.flatnonzero(sizes > 0)
    foreground = present[present > 0]
    if len(foreground) == 0:
        foreground = present
    metrics = {
        "dice": dice[foreground].mean(),
        "miou": iou[present].mean(),
        "iou": iou[foreground].mean(),
        "pixel_accuracy": intersections.sum() / confusion.sum(),
    }
    return metrics | {f"dice/{class_names[number]}": dice[number] for number in present.tolist()}


def draw_overlay(image: np.ndarray, labels: np.ndarray, num_classes: int) -> np.ndarray:
    """Tint an image, or a volume's middle slice, with a colour for each class.

    Args:
        image: Pixels in 0..255, [height, width, channels], or a standardised volume, [x, y, z, modalities].
        labels: The class of each pixel or voxel. VOID stays untinted.
        num_classes: How many classes the model has.

    Returns:
        RGB pixels, uint8.
    """
    if image.ndim == 4:
        middle = image.shape[2] // 2
        image = image[:, :, middle, :1] * _GREY_LEVELS_PER_DEVIATION + _MID_GREY
        labels = labels[:, :, middle]
    first_tinted_class = 1 if num_classes <= _MOST_CLASSES_WITH_PLAIN_BACKGROUND else 0
    colours = class_colours(num_classes).astype(np.float64)
    tinted = (image + colours[labels]) / 2
    is_tinted = labels >= first_tinted_class
    return np.where(is_tinted[..., None], tinted, image).clip(0, 255).astype(np.uint8)
