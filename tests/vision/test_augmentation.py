"""MixUp, CutMix and RandAugment."""

import numpy as np
import pytest
import tensorflow as tf
from applications import pictures
from pictures import class_folders
from support import distance

import tf_examples
from tf_examples.data.order import seed_pairs
from tf_examples.tasks.image_classification.augmentation import distort
from tf_examples.tasks.image_classification.config import Augmentation
from tf_examples.tasks.image_classification.mixing import draw_mixtures, draw_partners, mix_images


@pytest.mark.parametrize("kind", ["mixup", "cutmix"])
def test_the_labels_share_is_the_pixels_share(kind):
    seeds = seed_pairs(np.arange(200))
    partners = draw_partners(seeds, 7)
    mixture = draw_mixtures(seeds, Augmentation(**{kind: 1.0}))
    images, shares = mix_images(tf.zeros([200, 9, 12, 3]), tf.ones([200, 9, 12, 3]), mixture)
    np.testing.assert_allclose(np.mean(images, (1, 2, 3)), shares, atol=1e-5)
    assert set(partners) == set(range(7)) and 0.2 < np.mean(shares) < 0.6
    assert (set(np.unique(images)) == {0, 1}) == (kind == "cutmix")


def test_each_image_is_distorted_by_its_own_seed():
    images = tf.constant(pictures(8, 1).repeat(60, 0))
    seeds = seed_pairs(np.arange(60))
    settings = Augmentation(rand_augment=2, magnitude=15, rotation=15)
    together = distort(images, seeds, settings).numpy()
    np.testing.assert_array_equal(together[5:9], distort(images[5:9], seeds[5:9], settings))
    assert len(np.unique(together, axis=0)) > 55 and 0 <= together.min() < together.max() <= 255


@pytest.mark.slow
@pytest.mark.parametrize("data", ["digits", "data"])
def test_all_of_it_gives_the_same_answer_on_two_replicas(data):
    class_folders("data", 6)
    settings = {"augment.mixup": 0.5, "augment.cutmix": 1, "augment.rand_augment": 2, "augment.saturation": 0.3}
    for name, flags in {"one": {"set": settings}, "two": {"set": settings, "num_devices": 2}, "plain": {}}.items():
        tf_examples.train("cifar_cnn", recipe="tiny", data=data, model_dir=name, **flags)
    assert distance("one", "two") < 1e-5 < 1e-4 < distance("one", "plain")
