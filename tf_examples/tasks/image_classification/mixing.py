"""MixUp (Zhang et al., 2018) and CutMix (Yun et al., 2019).

An example's partner is drawn from the whole training split, and not from its batch. So the result is the same on any
number of replicas.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from tf_examples.data.order import mix
from tf_examples.data.source import Arrays
from tf_examples.tasks.image_classification.config import Augmentation

# The keys of `draw_mixtures`.
MIXTURE_KEYS = ("mixup_share", "cutmix_start", "cutmix_end")


def draw_partners(seeds: np.ndarray, count: int) -> np.ndarray:
    """Return the index of each example's partner among `count` examples, [n]. `seeds` is [n, 2]."""
    return (mix(*seeds.T) % np.uint64(count)).astype(np.int64)


def draw_mixtures(seeds: np.ndarray, settings: Augmentation) -> Arrays:
    """Draw how each example mixes with its partner.

    Args:
        seeds: Each example's seed, [n, 2].
        settings: The recipe's `augment` section.

    Returns:
        `mixup_share`, [n], is the partner's share of every pixel. `cutmix_start` and `cutmix_end`, [n, 2], are the
        corners of a box that the partner fills, as shares of the height and the width. What is not used is zero.
    """
    mixup_share = np.zeros(len(seeds), np.float32)
    cutmix_start = np.zeros((len(seeds), 2), np.float32)
    cutmix_end = np.zeros((len(seeds), 2), np.float32)
    for row, seed in enumerate(seeds):
        random = np.random.default_rng(seed)
        uses_cutmix = settings.cutmix > 0 and (not settings.mixup or random.random() < 0.5)
        if uses_cutmix:
            half_side = np.sqrt(random.beta(settings.cutmix, settings.cutmix)) / 2
            centre = random.random(2)
            cutmix_start[row] = centre - half_side
            cutmix_end[row] = centre + half_side
        else:
            mixup_share[row] = random.beta(settings.mixup, settings.mixup)
    return {"mixup_share": mixup_share, "cutmix_start": cutmix_start, "cutmix_end": cutmix_end}


def mix_images(images: tf.Tensor, partners: tf.Tensor, mixture: Mapping[str, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
    """Mix each image with its partner.

    Args:
        images: [n, height, width, 3].
        partners: The same shape.
        mixture: Holds the keys of `draw_mixtures`.

    Returns:
        The mixed images, and the partner's share of each, [n]. A box that reaches over the edge counts only inside.
    """
    height, width = images.shape[1:3]
    start = mixture["cutmix_start"]
    end = mixture["cutmix_end"]
    rows_in_box = _pixels_between(start[:, :1], end[:, :1], height)
    columns_in_box = _pixels_between(start[:, 1:], end[:, 1:], width)
    in_box = rows_in_box[:, :, None] & columns_in_box[:, None, :]
    partner_weights = tf.where(in_box, 1.0, mixture["mixup_share"][:, None, None])
    mixed = images + partner_weights[..., None] * (partners - images)
    return mixed, tf.reduce_mean(partner_weights, [1, 2])


def _pixels_between(start: tf.Tensor, end: tf.Tensor, length: int) -> tf.Tensor:
    """Whether each pixel's centre along one axis lies between `start` and `end`: from [n, 1] to [n, length]."""
    centres = (np.arange(length, dtype=np.float32) + 0.5) / length
    return (start < centres) & (centres < end)
