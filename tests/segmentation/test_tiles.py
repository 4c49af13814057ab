"""Running a model over an image as overlapping tiles."""

import numpy as np
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from tf_examples.tasks.segmentation.tiles import apply_in_tiles

image_and_tile_sides = st.tuples(st.integers(1, 14), st.integers(2, 6))


@settings(max_examples=15)
@given(st.lists(image_and_tile_sides, min_size=2, max_size=3), st.sampled_from([0, 0.2, 0.4]))
def test_tiles_put_every_pixel_back_in_its_place(axes, margin):
    sides, patch = zip(*axes, strict=True)
    image = tf.random.stateless_uniform([*sides, 2], [0, 0])
    np.testing.assert_array_equal(apply_in_tiles(tf.negative, image, patch, margin), -image)


def test_the_margin_hides_the_edges_of_tiles():
    def blur(images):
        return tf.nn.avg_pool2d(images, 5, 1, "SAME")

    image = tf.random.stateless_uniform([37, 50, 1], [0, 0])
    np.testing.assert_allclose(apply_in_tiles(blur, image, [16, 12], 0.2), blur(image[None])[0], atol=1e-6)
