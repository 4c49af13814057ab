"""Decoding a part of an image gives that part of the whole."""

import functools
import io

import numpy as np
import pytest
import tensorflow as tf
from PIL import ExifTags, Image, ImageOps

from tf_examples.data import images
from tf_examples.data.order import seed_pairs
from tf_examples.tasks.shared import image_ops


def exif_with(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


SIDEWAYS = exif_with(6)
UNSET = exif_with(0)


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [
        ("JPEG", "RGB", {"subsampling": 0}),
        ("JPEG", "RGB", {"subsampling": 2}),
        ("JPEG", "RGB", {"progressive": True}),
        ("JPEG", "L", {}),
        ("JPEG", "CMYK", {}),
        ("JPEG", "RGB", {"exif": SIDEWAYS}),
        ("JPEG", "RGB", {"exif": UNSET}),
        ("PNG", "RGB", {}),
        ("BMP", "RGB", {}),
    ],
)
def test_a_window_matches_pillows_crop(kind, mode, options):
    coarse = Image.fromarray(np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8))
    file = io.BytesIO()
    coarse.resize((91, 61)).convert(mode).save(file, kind, **options)
    whole = np.asarray(ImageOps.exif_transpose(Image.open(file)).convert("RGB"), np.float32)
    native = images.check(file).native
    window = functools.partial(image_ops.random_window, area=(0.05, 1.0), aspect=(0.5, 2.0))

    @tf.function
    def decode(seed):
        return images.decode(tf.constant(file.getvalue()), tf.constant(native), functools.partial(window, seed=seed))

    for seed in seed_pairs(np.arange(20)):
        top, left, height, width = window(tf.constant(whole.shape[:2]), seed).numpy()
        part = decode(seed).numpy()
        error = np.abs(part - whole[top : top + height, left : left + width])
        # At the window's edge, subsampled colour has no neighbour to blend with.
        assert error[:, 1:-1].max() <= 2 and error.mean() < 1


def test_one_image_is_mirrored_as_its_batch_would_be():
    batch = tf.random.stateless_uniform([16, 4, 5, 3], [0, 0])
    seeds = seed_pairs(np.arange(16))
    each = np.stack([image_ops.mirrored_at_random(image, seed) for image, seed in zip(batch, seeds, strict=True)])
    np.testing.assert_array_equal(each, image_ops.shift_and_flip(batch, seeds, 0, True))
    assert 3 < (each != batch).numpy().any((1, 2, 3)).sum() < 13
