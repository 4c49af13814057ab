"""`tf_examples.train` with a user's model, data and loss."""

import re
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from subjects import dense, points, train_dense
from support import ROOT, distance, mpirun, needs_mpirun, run

import tf_examples
from tf_examples import UsageError


class Items:
    def __init__(self, features, labels):
        self.pairs = list(zip(features, labels, strict=True))

    def __len__(self):
        return len(self.pairs)

    def __getitem__(self, index):
        return self.pairs[index]


def test_arrays_and_indexable_objects_train_alike():
    train_dense(model_dir="arrays")
    train_dense(model_dir="items", data=Items(*points()), eval_data=Items(*points(20, 1)))
    assert distance("arrays", "items") == 0


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.slow
def test_a_tf_dataset_is_shared_over_replicas_and_scored_once(batched):
    data = tf.data.Dataset.from_tensor_slices(points(23))
    data = data.batch(5) if batched else data
    one = train_dense(model_dir="one", data=data, eval_data=data)
    two = train_dense(model_dir="two", data=data, eval_data=data, num_devices=2)
    assert distance("one", "two") < 1e-5
    assert (one["examples"], two["examples"]) == (23, 23)


def test_a_keras_loss_fits_a_line_from_two_inputs():
    def model(input_shape):
        inputs = [keras.Input(shape) for shape in input_shape]
        return keras.Model(inputs, keras.layers.Dense(1)(keras.layers.Concatenate()(inputs)))

    features = points(64)[0]
    data = ((features[:, :1], features[:, 1:]), features @ [1.0, -2.0, 0.5, 0.0] + 3)
    flags = {"steps": 150, "batch_size": 16, "learning_rate": 0.1, "model_dir": "run"}
    result = tf_examples.train(model, data=data, loss=keras.losses.Huber(), **flags)
    assert result["examples"] == 6
    kernel, bias = keras.saving.load_model("run/model.keras").get_weights()
    np.testing.assert_allclose([*kernel[:, 0], *bias], [1, -2, 0.5, 0, 3], atol=0.02)


def test_a_subclassed_model_and_softmax_outputs_work():
    class Net(keras.Model):
        def __init__(self, num_classes):
            super().__init__()
            self.head = keras.layers.Dense(num_classes, "softmax")

        def call(self, inputs):
            return self.head(inputs)

    assert train_dense(Net, steps=60, learning_rate=0.1)["metrics"]["accuracy"] > 0.8


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"data": (np.zeros((5, 4)), np.zeros(4))}, "differ in length"),
        ({"data": (np.zeros((3, 4)), np.array([0, -1, 2]))}, "example 1 has the label -1"),
        ({"data": (np.zeros((0, 4)), np.zeros(0))}, "no examples"),
        ({"data": 7}, "data is a int"),
        ({"loss": "nonsense"}, "is not a Keras loss"),
        ({"task": "classification", "loss": lambda _, outputs: tf.reduce_mean(outputs)}, "one for each example"),
        ({"bach_size": 3}, "did you mean batch_size"),
        ({"model": lambda: 3}, "not a keras.Model"),
        ({"model": "subjects:dence"}, "did you mean dense"),
    ],
)
def test_mistakes_are_named(change, words):
    with pytest.raises(UsageError, match=words):
        train_dense(**change)


def test_a_built_model_is_refused_where_it_would_need_copies():
    with pytest.raises(UsageError, match="pass a function that builds it"):
        train_dense(dense((4,), 3), num_devices=2)


def test_a_stored_recipe_cannot_import_code_by_itself():
    Path("recipe.yaml").write_text("model: {name: 'subjects:dense'}\n")
    with pytest.raises(UsageError, match="if you trust that code, pass --model=subjects:dense"):
        tf_examples.train(None, data=points(), recipe="recipe.yaml")


@pytest.mark.slow
@needs_mpirun
@pytest.mark.exhaustive
def test_hello_world_runs_unchanged_under_mpirun():
    job = run([*mpirun(2), sys.executable, ROOT / "examples/hello_world.py"])
    assert job.wait() == 0, job.stderr
    # mpirun may interleave the two ranks' lines.
    first, second = re.findall(r"accuracy (\S+) on 2 rank", job.stdout)
    assert first == second and float(first) > 0.9
    assert len(list(Path("runs").iterdir())) == 1


def task_with(**methods):
    def losses(self, model, batch, training):
        return {"loss": tf_examples.weighted_sum(model(batch["x"])[:, 0], batch)}

    return type("Mine", (tf_examples.Task,), {"losses": losses, **methods})


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"task": task_with(losses=lambda _, model, batch, __: model(batch["x"]))}, "should return a dictionary"),
        ({"task": task_with(losses=lambda _, model, batch, __: {"a": model(batch["x"])})}, "`a` should be one sum"),
        (
            {"task": task_with(losses=lambda _, m, b, __: {"a": tf_examples.weighted_sum(m(b["x"])[:, :1], b)})},
            "one value for each example",
        ),
        (
            {"task": task_with(counts=lambda *_: {"los": tf.constant(1.0)})},
            "counts: there is no loss term los; did you mean loss",
        ),
        ({"task": task_with(parts=lambda _, m: [tf_examples.Part("main", m.weights, ["los"])])}, "did you mean loss"),
        ({"task": task_with(), "loss": "mse"}, "takes no `loss`"),
        ({"task": task_with(), "data": {"x": points()[0], "weight": np.ones(48)}}, "adds its own `weight`"),
        ({"set": {"parts.main.optimizer.learning_rate": 1}}, "the main part is set by `optimizer`"),
    ],
)
def test_mistakes_in_a_task_are_named(arguments, words):
    with pytest.raises(UsageError, match=words):
        train_dense(**arguments)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["sparse_categorical_crossentropy", keras.losses.SparseCategoricalCrossentropy()])
def test_a_cross_entropy_on_probabilities_trains_a_model_that_gives_logits(loss):
    assert train_dense(loss=loss)["metrics"] == pytest.approx(train_dense()["metrics"], abs=1e-5)
