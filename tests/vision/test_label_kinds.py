"""Training, scoring and prediction with several labels, with numbers, and on deep pictures."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image
from sklearn import metrics

import tf_examples
from tf_examples.tasks.image_classification.other_labels import multi_label_metrics


def listed(column, label_of):
    """Write pictures in which red and blue are each dim or bright, and return their paths."""
    Path("data/train").mkdir(parents=True)
    random = np.random.default_rng(0)
    lines = [f"id,{column}"]
    for number in range(40):
        red, blue = divmod(number % 4, 2)
        pixels = random.integers(0, 40, (8, 8, 3)) + np.array([200 * red, 0, 200 * blue])
        Image.fromarray(pixels.astype(np.uint8)).save(f"data/train/{number}.png")
        lines.append(f"{number},{label_of(red, blue)}")
    Path("data/train.csv").write_text("\n".join(lines))
    return [f"data/train/{number}.png" for number in range(4)]


def pooling_model(input_shape, num_classes):
    layers = [
        keras.layers.GlobalAveragePooling2D(),
        keras.layers.Rescaling(1 / 128, -1),
        keras.layers.Dense(num_classes),
    ]
    return keras.Sequential([keras.Input(input_shape), *layers])


def trained():
    settings = {"data.image_size": 8}
    return tf_examples.train(
        pooling_model, data="data", steps=80, batch_size=8, learning_rate=0.1, model_dir="run", set=settings
    )


def served(predictor, path):
    return predictor.serving().function(np.asarray(Image.open(path))[None])


def test_several_labels():
    paths = listed("tags", lambda red, blue: "red " * red + "blue" * blue)
    result = trained()
    assert result["metrics"]["f1"] == 1
    assert tf_examples.evaluate(model_dir="run")["metrics"] == pytest.approx(result["metrics"], nan_ok=True)
    predictor = tf_examples.load("run")
    answers = predictor.predict(paths)
    assert [sorted(answer["labels"]) for answer in answers] == [[], ["blue"], ["red"], ["blue", "red"]]
    assert served(predictor, paths[3])["probabilities"].numpy().min() > 0.8


def test_a_number_is_scored_and_predicted_in_its_own_units():
    paths = listed("price", lambda red, blue: 5000.5 + 1000 * red - 300 * blue)
    assert trained()["metrics"]["mae"] < 80
    predictor = tf_examples.load("run")
    predictions = [answer["prediction"] for answer in predictor.predict(paths)]
    assert predictions == pytest.approx([5000, 4700, 6000, 5700], abs=100)
    assert served(predictor, paths[2])["predictions"].numpy()[0, 0] == pytest.approx(predictions[2], abs=1)


def test_the_range_of_the_training_pictures_is_stored_and_used_for_prediction(capsys):
    for name, level in (("dim", 280), ("bright", 290)):
        Path("data", name).mkdir(parents=True)
        for number in range(10):
            Image.fromarray(np.full((8, 8), level + number / 9, np.float32)).save(f"data/{name}/{number}.tif")
    trained()
    assert "2 classes: bright (10), dim (10)" in capsys.readouterr().err
    assert json.loads(Path("run/task.json").read_text())["facts"]["pixel_range"] == {"float": [280, 291]}
    answers = tf_examples.load("run").predict(["data/dim/0.tif", "data/bright/0.tif", np.full((8, 8), 280.5)])
    assert [answer["label"] for answer in answers] == ["dim", "bright", "dim"]


def test_the_scores_of_several_labels_are_scikit_learns():
    random = np.random.default_rng(0)
    labels = random.random((50, 4)) < 0.3
    logits = np.round(random.normal(size=labels.shape) + labels, 1)
    assert multi_label_metrics(logits, labels) == pytest.approx(
        {
            "f1": metrics.f1_score(labels, logits > 0, average="micro"),
            "macro_f1": metrics.f1_score(labels, logits > 0, average="macro"),
            "auc": metrics.roc_auc_score(labels, logits),
            "accuracy": metrics.accuracy_score(labels, logits > 0),
        }
    )


def zero_model(input_shape, num_classes):
    dense = keras.layers.Dense(num_classes, kernel_initializer="zeros")
    return keras.Sequential([keras.Input(input_shape), keras.layers.GlobalAveragePooling2D(), dense])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["single", "multiple"])
def test_class_weights_scale_the_training_loss_alone(kind):
    """The logits start at zero, where each cross-entropy is log 2. A quarter of the pictures are `rare`."""
    usual = "usual" if kind == "single" else "usual rare"
    listed("tags", lambda red, blue: "rare" if red and blue else usual)
    settings = {"data.image_size": 8, "class_weight": {"rare": 5}, "log_steps": 1, "data.separate_duplicates": False}
    flags = {"data": "data", "steps": 1, "batch_size": 36, "learning_rate": 0, "set": settings, "model_dir": "run"}
    result = tf_examples.train(zero_model, **flags)
    first_loss = json.loads(Path("run/metrics.jsonl").read_text().splitlines()[0])["loss"] / np.log(2)
    if kind == "single":
        # Up to four of the ten rare pictures are held out.
        assert any(first_loss == pytest.approx(1 + 4 * rare / 36, rel=1e-5) for rare in range(6, 11))
    else:
        assert first_loss == pytest.approx(5 + 1, rel=1e-5)
    assert result["metrics"]["loss"] / np.log(2) == pytest.approx(1 if kind == "single" else 2, rel=1e-5)
