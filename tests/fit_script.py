"""A user's script for the tests of `fit`: python fit_script.py FLAGS_AS_JSON NAME...

Each name is a program of fit_programs.py or a function below. Every rank writes what they return to rank-N.json.
"""

import json
import os
import signal
import sys
import warnings
from pathlib import Path
from unittest import mock

import numpy as np

import tf_examples

if __name__ == "__main__":
    world = tf_examples.init(**json.loads(sys.argv[1]))

import keras
import tensorflow as tf
from fit_programs import PROGRAMS, arrays, classifier, data, tokens
from keras import layers
from keras.src.saving import saving_api


def outcome(model, history):
    values = {name: np.asarray(epochs, float).tolist() for name, epochs in history.history.items()}
    return {"weights": flat_weights(model), "history": values, "epochs": history.epoch}


def flat_weights(model):
    return np.concatenate([np.ravel(weight) for weight in model.get_weights()]).tolist()


def run_program(name, fit=None, **more):
    """Train a program with `tf_examples.fit`, or with another `fit`."""
    keras.utils.set_random_seed(3)
    model, arguments = {**PROGRAMS, "resumable": resumable}[name]()
    arguments["callbacks"] = arguments.get("callbacks", []) + more.pop("callbacks", [])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return outcome(model, (fit or tf_examples.fit)(model, **{**arguments, **more}, verbose=0))


def stock_fit(model, **arguments):
    return model.fit(**arguments)


def resumable():
    """It has momentum, a rate that two callbacks change, and an early stop that goes back to the best weights."""
    _, arguments = PROGRAMS["callbacks_that_decide"]()
    return classifier(keras.optimizers.SGD(0.2, momentum=0.9)), arguments


def at_step(epoch, batch, act):
    """A callback that calls `act` after a step."""
    epochs = []

    def on_batch_end(number, logs):
        if (epochs[-1], number) == (epoch, batch):
            act()

    return keras.callbacks.LambdaCallback(lambda number, _: epochs.append(number), on_train_batch_end=on_batch_end)


def without_reduction():
    """Every program, with the replicas' sums and gathers taken out."""
    from tf_examples.engine.fit.replica import Replica

    with mock.patch.object(Replica, "_can_communicate", return_value=False):
        return {name: failure_of(lambda name=name: run_program(name)) for name in PROGRAMS}


def failure_of(work):
    try:
        return work()
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}"}


def different_first_weights():
    keras.utils.set_random_seed(3 + world.rank)
    model, arguments = PROGRAMS["plain_classifier"]()
    return outcome(model, tf_examples.fit(model, **arguments, verbose=0))


def callbacks_on_rank_zero_alone():
    def fit(model, callbacks, **arguments):
        return tf_examples.fit(model, callbacks=callbacks if world.is_chief else [], **arguments)

    return run_program("callbacks_that_decide", fit)


def logs_of_each_batch(fit=None):
    seen = []
    callback = keras.callbacks.LambdaCallback(on_train_batch_end=lambda _, logs: seen.append(logs["loss"]))
    return {**run_program("plain_classifier", fit, callbacks=[callback]), "batches": seen}


def rest_of_the_script():
    """Files are written during and after `fit`, and read back at once."""
    keras.utils.set_random_seed(3)
    model, arguments = PROGRAMS["masked_tagger"]()
    writers = [keras.callbacks.CSVLogger("log.csv", append=True), keras.callbacks.ModelCheckpoint("epoch.keras")]
    with mock.patch.object(saving_api, "save_model", side_effect=saving_api.save_model) as save:
        tf_examples.fit(model, **arguments, callbacks=writers, verbose=0)
        model.save("model.keras")
        reloaded = keras.saving.load_model("model.keras", compile=False)
        keras.Sequential(model.layers[:1]).save("part.keras")
        model.save(f"rank-{world.rank}.keras")
    x, y = tokens(7, 2)
    return {
        "written": [call.args[1] for call in save.call_args_list],
        "reloaded": flat_weights(reloaded) == flat_weights(model),
        "scores": model.evaluate(x, y, batch_size=5, verbose=0),
        "predictions": model.predict(x, batch_size=5, verbose=0).tolist(),
    }


def count_examples(x, **arguments):
    """How often each of 38 examples is trained on: each sighting lowers the example's own weight by 1."""
    model = keras.Sequential([keras.Input([38]), layers.Dense(1, use_bias=False, kernel_initializer="zeros")])
    loss = keras.losses.MeanAbsoluteError(reduction="sum")
    model.compile(keras.optimizers.SGD(1.0), loss)
    tf_examples.fit(model, x, **arguments, epochs=2, verbose=0)
    return (-model.get_weights()[0][:, 0]).round(3).tolist()


def shuffles():
    x, y = np.eye(38, dtype="float32"), np.full(38, -100.0, "float32")
    examples = tf.data.Dataset.from_tensor_slices((x, y))

    def in_an_order_of_its_own():
        for rows in np.array_split(np.random.default_rng().permutation(38), 5):
            yield x[rows], y[rows]

    generated = tf.data.Dataset.from_generator(in_an_order_of_its_own, output_signature=examples.batch(8).element_spec)
    return {
        "arrays": count_examples(x, y=y, batch_size=8),
        "unseeded": count_examples(examples.shuffle(38).batch(8)),
        "differs between ranks": count_examples(generated),
    }


def random_draws():
    """The two replicas' rows are opposite, so the weights stay at zero unless their noise differs."""
    dense = layers.Dense(1, use_bias=False, kernel_initializer="zeros")
    model = keras.Sequential([keras.Input([64]), layers.GaussianDropout(0.5), dense])
    model.compile(keras.optimizers.SGD(1.0), keras.losses.MeanAbsoluteError(reduction="sum"))
    rows = np.array([[1.0] * 64, [-1.0] * 64])
    tf_examples.fit(model, rows, np.full(2, -100.0), verbose=0)
    return flat_weights(model)


def unseeded_numpy():
    return np.random.permutation(10).tolist()


def fail_on_rank_one():
    if world.rank == 1:
        raise KeyError("only here")


def failures():
    def batches():
        for number in range(100):
            if number == 5:
                fail_on_rank_one()
            yield data(6, number)

    x, y = data()
    dataset = tf.data.Dataset.from_tensor_slices((x, y))
    calls = {
        "callback": arrays(x, y, callbacks=[at_step(1, 1, fail_on_rank_one)]),
        "generator": {"x": batches(), "steps_per_epoch": 8},
        "own arrays": arrays(x[world.rank :: 2], y[world.rank :: 2]),
        "own shard": {"x": dataset.shard(world.size, world.rank).batch(4)},
    }
    model = classifier()
    return {
        name: failure_of(lambda call=call: tf_examples.fit(model, **call, verbose=0)) for name, call in calls.items()
    }


def killed():
    """Rank 0 dies one step after a checkpoint in the third epoch, when the rate has been cut."""

    def die():
        if world.is_chief:
            os.kill(os.getpid(), signal.SIGKILL)

    run_program("resumable", callbacks=[at_step(2, 2, die)], model_dir="run", checkpoint_steps=2)


def uncaught():
    run_program("plain_classifier", callbacks=[at_step(0, 1, fail_on_rank_one)])


def terminated():
    def signal_last_rank():
        if world.rank == world.size - 1:
            os.kill(os.getpid(), signal.SIGTERM)

    run_program("resumable", callbacks=[at_step(1, 0, signal_last_rank)], model_dir="run")


def applications():
    return train_other_projects_model("applications", tf_examples.fit)


def keras_hub():
    return train_other_projects_model("keras_hub", tf_examples.fit)


def train_other_projects_model(name, fit):
    keras.utils.set_random_seed(3)
    generator = np.random.default_rng(0)
    if name == "applications":
        model = keras.applications.MobileNet((32, 32, 3), alpha=0.25, dropout=0.0, weights=None, classes=3)
        for layer in model.layers:
            layer.trainable = not isinstance(layer, layers.BatchNormalization)
        x = generator.normal(size=(10, 32, 32, 3))
        model.compile(keras.optimizers.SGD(0.1), "sparse_categorical_crossentropy")
    else:
        import keras_hub as hub

        backbone = hub.models.BertBackbone(20, 1, 2, 8, 16, dropout=0.0)
        model = hub.models.BertTextClassifier(backbone, num_classes=3, preprocessor=None, dropout=0.0)
        ids = generator.integers(0, 20, (10, 6))
        x = {"token_ids": ids, "segment_ids": 0 * ids, "padding_mask": (ids > 3).astype(int)}
        model.compile(keras.optimizers.SGD(0.1))
    return outcome(model, fit(model, x=x, y=np.arange(10) % 3, batch_size=4, epochs=2, shuffle=False, verbose=0))


if __name__ == "__main__":
    results = {"world": vars(world)}
    for name in sys.argv[2:]:
        results[name] = run_program(name) if name in PROGRAMS else globals()[name]()
        Path(f"rank-{world.rank}.json").write_text(json.dumps(results))
