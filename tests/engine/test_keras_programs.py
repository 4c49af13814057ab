"""Ordinary Keras programs give the weights and the scores under `tf_examples.train` that stock Keras gives them."""

import json
import sys
from pathlib import Path

import keras
import keras_programs as programs
import numpy as np
import pytest
import sklearn.metrics
import tensorflow as tf
import yaml
from keras_programs import EPOCHS, FROM_LOGITS, LABELS, MASKS, PIXELS, RATE, ROWS, TEXTS, TOKENS, WEIGHTS, YES_OR_NO, X
from subjects import PLAIN_SGD, train_dense
from support import distance, needs_horovod, needs_mpirun, on_ranks, run

import tf_examples
import tf_examples.horovod as hvd
from tf_examples import UsageError, jobs
from tf_examples.config.options import Options
from tf_examples.data.order import permutation

pytestmark = pytest.mark.slow

IGNORING = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=-1)
TWO_LOSSES = {"digit": FROM_LOGITS, "ink": "mse"}
TWO_TARGETS = {"digit": LABELS, "ink": X[:, 3]}
exhaustive = pytest.mark.exhaustive


def train(build, data, **flags):
    """One batch an epoch, so that the order of the examples does not matter."""
    flags = {"eval_data": data, "epochs": EPOCHS, "batch_size": ROWS, "model_dir": "run", "verbose": 0, **flags}
    return tf_examples.train(build, data=data, **flags)


def train_with_sgd(build, data, **flags):
    return train(build, data, learning_rate=RATE, set=PLAIN_SGD, **flags)


def fitted(build, data, loss=None, **arguments):
    """The model after Keras's own `fit`. It runs eagerly, which is quicker for so few steps."""
    keras.utils.set_random_seed(0)
    model = build()
    if loss is not None:
        model.compile(keras.optimizers.SGD(RATE), loss)
    model.run_eagerly = True
    model.fit(as_dataset(data), epochs=EPOCHS, verbose=0, shuffle=False, **arguments)
    return model


def stock(build, data, loss=None, **arguments):
    """The fitted model, and the scores of Keras's own `evaluate`."""
    model = fitted(build, data, loss, **arguments)
    return model, model.evaluate(as_dataset(data), return_dict=True, verbose=0)


def as_dataset(data):
    return data if isinstance(data, tf.data.Dataset) else tf.data.Dataset.from_tensors(data)


def assert_same_weights(ours, theirs):
    for own, expected in zip(ours.get_weights(), theirs.get_weights(), strict=True):
        np.testing.assert_allclose(own, expected, atol=1e-5)


def assert_as_in_keras(result, model, scores):
    assert_same_weights(result.model, model)
    assert {name: result["metrics"][name] for name in scores} == pytest.approx(scores, abs=1e-5)


def compiled(build, **arguments):
    def build_and_compile():
        model = build()
        model.compile(keras.optimizers.SGD(RATE, momentum=0.5), **arguments)
        return model

    return build_and_compile


@pytest.mark.parametrize(
    ("build", "data", "loss", "replicas"),
    [
        pytest.param(programs.segmenter, (PIXELS, MASKS), FROM_LOGITS, 1, id="per_pixel"),
        pytest.param(programs.perceptron, (X, np.where(X[:, 3] > 0.5, -1, LABELS)), IGNORING, 2, id="ignore_class"),
        pytest.param(
            programs.tagger, (TOKENS, TOKENS % 3, WEIGHTS[:, None] * np.ones(6, "f")), FROM_LOGITS, 2, id="masked"
        ),
        pytest.param(programs.perceptron, (X, LABELS, WEIGHTS), FROM_LOGITS, 1, id="sample_weight"),
        pytest.param(programs.perceptron, (X, X[:, :3]), programs.mean_of_squares, 2, id="mean", marks=exhaustive),
        pytest.param(programs.perceptron, (X, X[:, :3] / 9), keras.losses.Huber(reduction="sum"), 2, marks=exhaustive),
        pytest.param(
            programs.perceptron,
            (X, X[:, :3], WEIGHTS),
            keras.losses.Huber(reduction="mean_with_sample_weight"),
            3,
            marks=exhaustive,
        ),
    ],
)
def test_a_loss_gives_the_weights_and_the_score_of_keras(build, data, loss, replicas):
    result = train_with_sgd(build, data, loss=loss, num_devices=replicas)
    assert_as_in_keras(result, *stock(build, data, loss))


def test_several_inputs_may_be_a_list():
    result = train_with_sgd(programs.two_inputs, ([X[:, :1], X[:, 1:]], LABELS))
    assert_as_in_keras(result, *stock(programs.two_inputs, ((X[:, :1], X[:, 1:]), LABELS), FROM_LOGITS))


def test_a_builder_that_compiles_is_followed_and_its_run_resumes_and_is_scored_again():
    arguments = {"loss_weights": {"digit": 1, "ink": 0.25}, "metrics": {"digit": ["accuracy"], "ink": "mae"}}
    build = compiled(programs.two_heads, loss=TWO_LOSSES, weighted_metrics={"ink": "mae"}, **arguments)
    data = (X, TWO_TARGETS, WEIGHTS)
    train(build, data, epochs=1)
    result = train(build, data, num_devices=2)
    model, scores = stock(build, data)
    assert result["metrics"]["loss/ink"] == pytest.approx(0.25 * scores.pop("ink_loss"), abs=1e-5)
    assert result["metrics"]["loss/digit"] == pytest.approx(scores.pop("digit_loss"), abs=1e-5)
    assert_as_in_keras(result, model, scores)
    assert tf_examples.evaluate(model_dir="run", data=data)["metrics"] == pytest.approx(result["metrics"], abs=1e-5)
    digit, ink = tf_examples.load("run").predict(X[:1])[0]["prediction"]
    np.testing.assert_allclose([*digit, *ink], np.concatenate(model(X[:1]), axis=1)[0], atol=1e-5)


@exhaustive
def test_a_dictionary_of_losses_is_stored_with_the_run():
    data = (X, TWO_TARGETS)
    result = train_with_sgd(programs.two_heads, data, loss=TWO_LOSSES)
    model, scores = stock(programs.two_heads, data, TWO_LOSSES)
    assert_as_in_keras(result, model, {"loss": scores["loss"]})
    assert tf_examples.evaluate(model_dir="run", data=data)["metrics"] == pytest.approx(result["metrics"], abs=1e-6)
    with pytest.raises(UsageError, match="losses"):
        train_with_sgd(programs.two_heads, data, loss={**TWO_LOSSES, "ink": "mae"})


def test_a_built_model_is_trained_in_place_and_again_with_its_optimizers_state():
    build = compiled(programs.perceptron, loss=FROM_LOGITS, metrics=["sparse_top_k_categorical_accuracy"])
    keras.utils.set_random_seed(0)
    model = build()
    train(model, (X, LABELS), epochs=1, model_dir="first")
    result = train(model, (X, LABELS), epochs=EPOCHS - 1)
    assert result.model is model
    assert_as_in_keras(result, *stock(build, (X, LABELS)))
    assert tf_examples.load("run").predict(X[:1])[0]["index"] == np.argmax(model(X[:1]))


@exhaustive
def test_the_rate_and_the_schedule_apply_to_a_compiled_optimizer():
    build = compiled(programs.perceptron, loss="mse")
    settings = {"schedule.name": "exponential", "schedule.unit": "steps", "schedule.factor": 0.5}
    result = train(build, (X, X[:, :3]), learning_rate=0.2, set=settings)
    halving = keras.callbacks.LearningRateScheduler(lambda epoch: 0.2 * 0.5**epoch)
    assert_as_in_keras(result, *stock(build, (X, X[:, :3]), callbacks=[halving]))


@exhaustive
def test_a_compiled_model_may_take_its_whole_loss_from_its_layers():
    build = compiled(programs.SelfPenalised)
    assert_as_in_keras(train(build, X), *stock(build, (X,)))


@exhaustive
def test_a_compiled_model_keeps_its_own_rate_when_it_starts_from_a_runs_weights():
    build = compiled(programs.perceptron, loss=FROM_LOGITS)
    train(build, (X, LABELS), learning_rate=0.7, epochs=1, model_dir="first")
    assert train(build, (X, LABELS), weights="first", epochs=1).history["learning_rate"] == [pytest.approx(RATE)]


@pytest.mark.parametrize(
    ("activation", "loss"),
    [
        ("sigmoid", "binary_crossentropy"),
        (None, None),
        pytest.param("sigmoid", lambda y, p: keras.losses.binary_crossentropy(y, p), marks=exhaustive),
    ],
)
def test_a_binary_classifier_takes_class_weights_and_has_accuracy_and_auc(activation, loss):
    def build():
        return programs.perceptron(1, activation)

    result = train_with_sgd(build, (X, YES_OR_NO), loss=loss, class_weight={0.0: 3, True: np.float32(0.5)})
    expected_loss = keras.losses.BinaryCrossentropy(from_logits=activation is None)
    model, scores = stock(build, (X, YES_OR_NO), expected_loss, class_weight={0: 3.0, 1: 0.5})
    outputs = model(X).numpy()[:, 0]
    scores["accuracy"] = sklearn.metrics.accuracy_score(YES_OR_NO, outputs > (0.5 if activation else 0))
    assert_as_in_keras(result, model, scores)
    assert result["metrics"]["auc"] == pytest.approx(sklearn.metrics.roc_auc_score(YES_OR_NO, outputs), abs=0.01)


def test_a_compiled_classifiers_metrics_and_callbacks_see_what_they_see_in_fit():
    def true_logit(y_true, y_pred):
        return keras.ops.sum(y_true * y_pred, axis=-1)

    def stopping():
        return keras.callbacks.EarlyStopping("val_accuracy", min_delta=1, patience=1)

    loss = keras.losses.CategoricalCrossentropy(from_logits=True)
    build = compiled(programs.perceptron, loss=loss, metrics=["accuracy", "mse", true_logit])
    data = (X, np.eye(3, dtype="float32")[LABELS])
    result = train(build, data, callbacks=[stopping()])
    assert result["step"] == 2
    assert_as_in_keras(result, *stock(build, data, validation_data=data, callbacks=[stopping()]))
    with pytest.raises(UsageError, match=r"your own layer, loss or metric.*--model=.*:build_and_compile"):
        tf_examples.evaluate(model_dir="run", data=data)


def test_a_softmax_in_a_nested_model_is_not_taken_twice_and_a_data_frame_gives_its_rows():
    pandas = pytest.importorskip("pandas")

    def build():
        return keras.Sequential([keras.Input([4]), programs.perceptron(3, "softmax")])

    result = train_with_sgd(build, (X, LABELS))
    model, scores = stock(build, (X, LABELS), "sparse_categorical_crossentropy")
    assert_as_in_keras(result, model, scores)
    items = tf_examples.load("run").predict(pandas.DataFrame(X[:2]))
    assert [item["probability"] for item in items] == pytest.approx(np.max(model(X[:2]), axis=1), abs=1e-5)


def test_a_categorical_loss_may_take_its_own_mean():
    def weighted_categorical_crossentropy(y_true, y_pred):
        return -tf.reduce_mean(y_true * tf.nn.log_softmax(y_pred) * [1.0, 2.0, 3.0])

    data = (X, np.eye(3, dtype="float32")[LABELS])
    result = train_with_sgd(programs.perceptron, data, loss=weighted_categorical_crossentropy)
    assert_as_in_keras(result, *stock(programs.perceptron, data, weighted_categorical_crossentropy))


def test_texts_reach_a_model_that_vectorises_them_and_it_predicts_and_exports():
    result = train_with_sgd(programs.text_classifier, (TEXTS, LABELS))
    model, scores = stock(programs.text_classifier, (TEXTS, LABELS), FROM_LOGITS)
    expected = model(tf.constant(TEXTS)).numpy()
    assert_as_in_keras(result, model, {**scores, "accuracy": np.mean(expected.argmax(1) == LABELS)})
    items = tf_examples.load("run").predict(TEXTS[-2:].tolist())
    np.testing.assert_allclose([item["prediction"] for item in items], expected[-2:], atol=1e-5)
    exported = tf.saved_model.load(jobs.run_export(Options(model_dir="run"))["saved_model"]["path"])
    np.testing.assert_allclose(exported.serve(tf.constant(TEXTS))["prediction"], expected, atol=1e-5)


def test_a_data_sets_own_batches_of_varying_length_are_the_global_batches():
    vectorize = programs.vectorizer()
    batches = tf.data.Dataset.from_tensor_slices((TEXTS, LABELS)).batch(11).map(lambda x, y: (vectorize(x), y))
    train_with_sgd(programs.token_classifier, batches, batch_size=None, epochs=None, steps=4)
    result = train_with_sgd(programs.token_classifier, batches, batch_size=None, num_devices=2)
    assert (result["step"], result["examples"]) == (3 * EPOCHS, ROWS)
    assert_as_in_keras(result, *stock(programs.token_classifier, batches, FROM_LOGITS))
    assert len(tf_examples.load("run").predict([[2, 3], [4, 5, 6]])) == 2
    with pytest.raises(UsageError, match="batches of 11 that cannot be cut anew"):
        train_with_sgd(programs.token_classifier, batches, batch_size=8, model_dir="other")


@exhaustive
def test_full_batches_and_a_generators_batches_are_not_taken_for_examples():
    batches = tf.data.Dataset.from_tensor_slices((X, LABELS)).batch(10, drop_remainder=True)
    model, scores = stock(programs.perceptron, batches, FROM_LOGITS)
    assert_as_in_keras(train_with_sgd(programs.perceptron, batches, batch_size=None), model, scores)
    flags = {"batch_size": None, "epochs": None, "steps": 2 * EPOCHS, "eval_data": batches, "model_dir": "other"}
    assert_as_in_keras(
        train_with_sgd(programs.perceptron, batches.repeat().as_numpy_iterator(), **flags), model, scores
    )


def test_a_py_datasets_batches_come_once_an_epoch_in_a_new_order():
    data = programs.Batches()
    result = train_with_sgd(programs.two_inputs, data, batch_size=None, eval_data=programs.Batches(), epochs=2)
    assert (result["step"], result["examples"]) == (6, ROWS) and data.epochs_ended >= 1
    keras.utils.set_random_seed(0)
    model = programs.two_inputs()
    model.compile(keras.optimizers.SGD(RATE), FROM_LOGITS, run_eagerly=True)
    for number in [*permutation(3, 0, 0), *permutation(3, 0, 1)]:
        model.train_on_batch(*data[number])
    assert_as_in_keras(result, model, model.evaluate(data, return_dict=True, verbose=0))


def test_an_unseeded_shuffle_gives_each_example_once_on_mirrored_devices():
    assert programs.visits_under_unseeded_shuffle(False, num_devices=2) == {"visits": [2], "examples": 41, "step": 41}


@needs_mpirun
@pytest.mark.parametrize("strategy", ["multi_worker", pytest.param("horovod", marks=[exhaustive, needs_horovod])])
def test_ranks_share_an_unseeded_shuffle_and_a_data_set_made_after_init(strategy):
    shuffled = {"call": "keras_programs:visits_under_unseeded_shuffle", "batched": True, "strategy": strategy}
    after_init = {"call": "keras_programs:train_rivals_after_init", "strategy": strategy}
    visits, rivals = on_ranks(2, [shuffled, after_init])
    assert visits == {"visits": [2], "examples": 41, "step": 12}
    assert (rivals["strategy"], rivals["world_size"], rivals["examples"]) == (strategy, 2, ROWS)
    model = fitted(programs.rivals, tf.data.Dataset.from_tensor_slices(X).batch(11))
    for own, expected in zip(rivals["weights"], model.get_weights(), strict=True):
        np.testing.assert_allclose(own, expected, atol=1e-5)


@exhaustive
def test_a_model_that_is_built_after_init_is_mirrored():
    script = "import json, keras_programs; print(json.dumps(keras_programs.train_rivals_after_init(num_devices=2)))"
    rivals = run([sys.executable, "-c", script]).result
    assert (rivals["strategy"], rivals["world_size"]) == ("mirrored", 2)
    model = fitted(programs.rivals, tf.data.Dataset.from_tensor_slices(X).batch(11))
    for own, expected in zip(rivals["weights"], model.get_weights(), strict=True):
        np.testing.assert_allclose(own, expected, atol=1e-5)


def test_a_models_own_train_step_trains_it_and_scores_it():
    result = train(programs.Penalised, (X, X), loss="mse", optimizer=keras.optimizers.SGD(RATE))
    model = fitted(programs.Penalised, (X, X), "mse")
    assert_as_in_keras(result, model, {"loss": float(model.objective(X))})
    assert result.history["total_loss"] == pytest.approx(model.history.history["total_loss"], abs=1e-5)


@pytest.mark.exhaustive
def test_a_gan_resumes_on_other_devices_with_both_its_optimizers():
    train(programs.rivals, X, epochs=1)
    result = train(programs.rivals, X, num_devices=2, set={"eval_batch_size": 4})
    model = fitted(programs.rivals, X)
    assert_as_in_keras(result, model, {"generator_loss": -float(np.mean(model.critic(model(X))))})
    scores = tf_examples.evaluate(programs.rivals, model_dir="run", data=X)["metrics"]
    assert scores == pytest.approx(result["metrics"], abs=1e-5)
    (item,) = tf_examples.load("run", model=programs.rivals).predict(X[:1])
    np.testing.assert_allclose(item["prediction"], model(X[:1])[0], atol=1e-5)


@exhaustive
def test_a_models_own_loss_is_scored_by_its_test_step_and_follows_callbacks():
    def halving():
        return keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2)

    flags = {"callbacks": [halving()], "num_devices": 2, "set": {"eval_batch_size": 4}}
    result = train(programs.own_loss, (X, YES_OR_NO), **flags)
    assert_as_in_keras(result, *stock(programs.own_loss, (X, YES_OR_NO), callbacks=[halving()]))


def test_a_task_may_call_only_the_parts_of_a_subclassed_model_on_inputs_alone():
    class Autoencoder(keras.Model):
        def __init__(self):
            super().__init__()
            self.encoder = keras.layers.Dense(5, "tanh")
            self.decoder = keras.layers.Dense(4)

    class Reconstruction(tf_examples.Task):
        def losses(self, model, batch, training):
            errors = keras.losses.mean_squared_error(batch["x"], model.decoder(model.encoder(batch["x"])))
            return {"loss": tf_examples.weighted_sum(errors, batch)}

    result = train_with_sgd(Autoencoder, X, task=Reconstruction, num_devices=2)
    assert_as_in_keras(result, *stock(lambda: programs.perceptron(4), (X, X), "mse"))


def test_the_callers_policy_is_kept_and_verbose_0_is_quiet(capsys):
    keras.config.set_dtype_policy("mixed_bfloat16")
    try:
        result = train_dense(verbose=0, steps=1)
    finally:
        keras.config.set_dtype_policy("float32")
    assert result["dtype"] == "bf16" and result.model.layers[-1].compute_dtype == "bfloat16"
    # Only a warning is printed, on a processor that has no bf16 instructions.
    assert [line for line in capsys.readouterr().err.splitlines() if "bf16 is slower than fp32" not in line] == []


@exhaustive
def test_a_policy_that_the_builder_sets_gets_its_loss_scale():
    def build():
        keras.config.set_dtype_policy("mixed_float16")
        return compiled(programs.perceptron, loss=FROM_LOGITS)()

    result = train(build, (X, LABELS))
    assert result["dtype"] == yaml.safe_load(Path("run/config.yaml").read_text())["dtype"] == "fp16"
    assert "loss_scale" in Path("run/metrics.jsonl").read_text()


@exhaustive
def test_a_run_from_before_compile_and_batches_were_followed_goes_on_as_it_began():
    batches = tf.data.Dataset.from_tensor_slices((X, LABELS)).batch(5)
    train(programs.perceptron, batches, batch_size=64, epochs=None, steps=4, model_dir="unbroken")
    train(programs.perceptron, batches, batch_size=64, epochs=None, steps=2)
    stored = json.loads(Path("run/user_code.json").read_text())
    Path("run/user_code.json").write_text(json.dumps({key: stored[key] for key in stored if key.startswith("layer")}))
    train(compiled(programs.perceptron, loss="mse"), batches, batch_size=None, epochs=None, steps=4)
    assert distance("run", "unbroken") == 0


def distributed_sgd():
    return hvd.DistributedOptimizer(keras.optimizers.SGD())


def test_a_flag_may_name_the_data():
    result = tf_examples.train("resnet", dataset="digits", recipe="tiny", dry_run=True)
    assert result["recipe"]["data"]["dataset"] == "digits"


@pytest.mark.parametrize(
    ("build", "arguments", "words"),
    [
        (programs.perceptron, {"validation_data": (X, LABELS)}, "pass eval_data"),
        (programs.perceptron, {"data": (X, X[:, 0])}, "For regression, pass a loss"),
        (programs.perceptron, {"data": (np.array(["a", None] * 2), LABELS[:4])}, "row 1 has None"),
        (programs.perceptron, {"data": (X, LABELS, WEIGHTS), "task": "classification"}, "takes no sample weights"),
        (programs.perceptron, {"data": (X, LABELS, WEIGHTS), "set": {"top_k": 2}}, "top_k is for a plain classifier"),
        (programs.two_heads, {"data": (X, TWO_TARGETS), "loss": {"digits": "mse"}}, "did you mean digit"),
        (programs.two_heads, {"data": (X, TWO_TARGETS), "loss": ["mse"] * 3}, "has 3 entries"),
        (programs.two_heads, {"data": (X, TWO_TARGETS), "loss": TWO_LOSSES, "class_weight": {0: 2}}, "one output"),
        (compiled(programs.perceptron, loss="mse"), {"set": {"optimizer.clip_norm": 1}}, "in `compile`"),
        (programs.perceptron, {"data": (X, LABELS - 1), "loss": FROM_LOGITS}, "give the loss an ignore_class"),
        (programs.segmenter, {"data": (PIXELS, MASKS * 9), "loss": FROM_LOGITS}, "label 9, and the model gives 2"),
        (programs.rivals, {"data": X, "accumulation_steps": 2}, "accumulation_steps cannot be used"),
        (programs.rivals, {"data": X, "learning_rate": 0.1}, "several optimizers"),
        (programs.perceptron, {"optimizer": distributed_sgd}, "without DistributedOptimizer"),
        (programs.perceptron(), {"dtype": "bf16"}, "the model's layers are float32"),
    ],
)
def test_mistakes_are_named(build, arguments, words):
    with pytest.raises(UsageError, match=words):
        train(build, **{"data": (X, LABELS), **arguments})
    assert not Path("run").exists()
