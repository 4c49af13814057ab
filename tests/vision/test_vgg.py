"""SegNet's VGG16 encoder against keras.applications."""

import keras
import numpy as np
import pytest
from applications import application, pictures, save_as_keras_2

from tf_examples.models import SegNet
from tf_examples.models.weights import WeightsError

pytestmark = pytest.mark.slow


def encoder(weights=None, stages=5, **options):
    model = SegNet(weights=weights, stages=stages, **options)
    return keras.Model(model.input, model.get_layer(f"block{stages}_pool").output)


def test_both_kinds_of_file_give_the_features_of_keras_applications():
    theirs = application("VGG16", include_top=False)
    theirs.save_weights("new.weights.h5")
    prepared = keras.applications.vgg16.preprocess_input(pictures(32))
    for path, stages in ((save_as_keras_2(theirs, "old.h5"), 4), ("new.weights.h5", 5)):
        wanted = keras.Model(theirs.input, theirs.get_layer(f"block{stages}_pool").output)(prepared)
        np.testing.assert_allclose(encoder(path, stages=stages)(pictures(32)), wanted, atol=1e-3)
    with pytest.raises(WeightsError, match=r"block1_conv1.*3, 3, 3, 64.*3, 3, 3, 8"):
        encoder("old.h5", width=8)


def test_a_models_own_weights_load_whole():
    first = SegNet(width=4, batch_norm=True, name="mine")
    first.save_weights("own.weights.h5")
    second = SegNet(weights="own.weights.h5", width=4, batch_norm=True)
    np.testing.assert_array_equal(second(pictures(32)), first(pictures(32)))


def test_vgg19_is_refused():
    with pytest.raises(WeightsError, match=r"vgg19\.h5 has"):
        encoder(save_as_keras_2(keras.applications.VGG19(weights=None, include_top=False), "vgg19.h5"))
