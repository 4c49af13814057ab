"""GoogLeNet's auxiliary heads count in training, and nowhere else."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from applications import pictures

import tf_examples
from tf_examples.models import GoogLeNet
from tf_examples.models.convert.load_report import load_report
from tf_examples.models.layers.normalization import LocalResponseNorm

SMALL = {"alpha": 0.0625, "depths": [1, 3, 1], "small_stem": True, "dropout": 0, "auxiliary_dropout": 0}


def test_local_response_normalisation_is_tensorflows():
    x = np.random.default_rng(0).normal(0, 100, (2, 3, 3, 9)).astype(np.float32)
    expected = tf.nn.local_response_normalization(x, depth_radius=2, bias=1, alpha=1e-4 / 5, beta=0.75)
    np.testing.assert_allclose(LocalResponseNorm()(x), expected, rtol=1e-5)


@pytest.mark.slow
def test_the_engine_and_keras_weigh_the_heads_alike_and_predictions_have_one():
    x = pictures(16, count=6).round()
    y = np.arange(6) % 3
    model = GoogLeNet(3, input_shape=(16, 16, 3), auxiliary_weight=0.3, **SMALL)
    model.save_weights("start.weights.h5")
    heads = model(x, training=True).numpy()
    assert heads.shape == (6, 3, 3)
    np.testing.assert_array_equal(model(x), heads[:, 0])
    cross_entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    main, first, second = (float(cross_entropy(y, heads[:, head])) for head in range(3))

    plain = GoogLeNet("start.weights.h5", input_shape=(None, None, 3), **SMALL)
    np.testing.assert_array_equal(plain(x), heads[:, 0])
    assert load_report(plain).left_over == ("head_auxiliary1", "head_auxiliary2")

    model.compile(keras.optimizers.SGD(0.01), cross_entropy, metrics=["accuracy"])
    history = model.fit(x, y, validation_data=(x, y), verbose=0).history
    assert history["loss"] == pytest.approx([main + 0.3 * (first + second)], rel=1e-5)
    assert history["accuracy"] == pytest.approx([np.mean(heads[:, 0].argmax(axis=1) == y)])
    assert history["val_loss"] == pytest.approx([float(cross_entropy(y, model(x)))], rel=1e-5)

    settings = {"model.depths": [1, 3, 1], "data.crop": "none", "data.flip": False, "optimizer.weight_decay": 0}
    flags = {"recipe": "tiny", "weights": "start.weights.h5", "steps": 1, "batch_size": 6, "set": settings}
    trained = tf_examples.train("googlenet", data=(x, y), eval_data=(255 - x, y), **flags).model
    for found, expected in zip(trained.weights, model.weights, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5, err_msg=found.path)
