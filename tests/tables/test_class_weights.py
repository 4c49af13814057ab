"""`class_weight` weighs the training loss as Keras and scikit-learn do."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from sklearn.utils.class_weight import compute_class_weight
from task_parts import TaskParts

from tf_examples import UsageError
from tf_examples.tasks.shared.class_weights import balanced_weights, named_weights


def test_balanced_weights_are_scikit_learns():
    labels = np.random.default_rng(0).choice(3, 50, p=[0.7, 0.2, 0.1])
    expected = compute_class_weight("balanced", classes=np.arange(3), y=labels)
    np.testing.assert_allclose(balanced_weights([*np.bincount(labels), 0]), [*expected, 1])


def test_a_class_is_named_or_numbered():
    assert named_weights({"dog": 3, "0": 2}, ["cat", "dog", "eel"]) == [2, 3, 1]
    assert named_weights({"1": 3}, ["1", "2"]) == [3, 1]
    with pytest.raises(UsageError, match=r"no class dgo.*dog"):
        named_weights({"dgo": 3}, ["cat", "dog"])


@pytest.mark.slow
def test_only_the_training_loss_is_weighted():
    for split in ("train", "dev"):
        rows = [f"{number % 7}.5,{split},{'rare' if number < 3 else 'usual'}" for number in range(12)]
        Path(f"{split}.csv").write_text("\n".join(["size,town,label", *rows]))
    parts = TaskParts("wide_deep", train_data="train.csv", eval_data="dev.csv", set=["class_weight=balanced"])
    batch = {key: tf.constant(value) for key, value in parts.data.train.fetch(np.arange(12)).items()}
    batch["weight"] = tf.ones(12)
    scores = parts.task.score(parts.model, batch)
    losses = keras.losses.sparse_categorical_crossentropy(scores.targets, scores.predictions).numpy()
    assert scores.losses["loss"].numpy() == pytest.approx(losses.sum(), 1e-5)
    weighted = 2 * losses[:3].sum() + 2 / 3 * losses[3:].sum()
    assert parts.task.losses(parts.model, batch, training=True)["loss"].numpy() == pytest.approx(weighted, 1e-5)
