"""Small models, tasks and training calls, which tests run here and on ranks."""

import os
import signal
import time
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import tensorflow as tf

import tf_examples
from tf_examples.distributed.world import discover
from tf_examples.tasks.base import Part, weighted_sum

PLAIN_SGD = {"optimizer.name": "sgd", "optimizer.momentum": 0}


def points(count=48, seed=0):
    """Four features, and three classes that follow from them."""
    features = np.random.default_rng(seed).normal(size=(count, 4)).astype(np.float32)
    return features, features[:, :3].argmax(1)


def dense(input_shape, num_classes):
    layers = [keras.layers.Flatten(), keras.layers.Dense(8, "relu"), keras.layers.Dense(num_classes)]
    return keras.Sequential([keras.Input(input_shape), *layers])


def regularised(input_shape, num_classes):
    layer = keras.layers.Dense(num_classes, kernel_regularizer=keras.regularizers.L2(0.1))
    return keras.Sequential([keras.Input(input_shape), layer])


def train_dense(model=dense, **flags):
    flags = {"data": points(), "eval_data": points(20, 1), "steps": 4, "batch_size": 12, **flags}
    return tf_examples.train(model, **flags)


def train_regularised(**flags):
    return train_dense(regularised, set=PLAIN_SGD, learning_rate=0.1, **flags)


def train_unreduced(**flags):
    """With the gradients' reduction taken out, as Horovod's own optimizer wrapper does under Keras 3."""
    from tf_examples.engine.step import graphs

    reduce = graphs.sum_over_replicas

    def keep_own_gradients(own, *arguments):
        return reduce(own, *arguments)._replace(dense=own.dense)

    with mock.patch.object(graphs, "sum_over_replicas", keep_own_gradients):
        return tf_examples.train(data=None, **flags)


def train_in_small_buckets(**flags):
    """Every gradient has a collective of its own, and three steps go in a call."""
    from tf_examples.engine.step import reduction

    with mock.patch.object(reduction, "BUCKET_BYTES", 1):
        settings = {"optimizer.name": "sgd", "log_steps": 8, "steps_per_execution": 3}
        return train_tokens(steps=8, set=settings, **flags)


def train_counting_slots(**flags):
    """The result also has the number of values that this process's optimizer holds on each device."""

    class CountSlots(tf_examples.Callback):
        def on_train_end(self, run, logs):
            self.count = sum(int(np.prod(slot.shape)) for slot in run.optimizer.variables if slot.shape)

    counter = CountSlots()
    return {**train_dense(learning_rate=0.02, callbacks=[counter], **flags), "slot_values": counter.count}


class Tokens(tf_examples.Task):
    """Sequences of very different lengths, through an embedding: a loss per token, and sparse gradients."""

    def losses(self, model, batch, training):
        errors = tf.square(model(batch["tokens"])[..., 0] - 1) * batch["mask"]
        return {"loss": weighted_sum(tf.reduce_sum(errors, 1), batch)}

    def counts(self, batch):
        return {"loss": weighted_sum(tf.reduce_sum(batch["mask"], 1), batch)}


def embedding():
    return keras.Sequential([keras.Input([None], dtype="int32"), keras.layers.Embedding(50, 3), keras.layers.Dense(1)])


def train_tokens(length=100, **flags):
    lengths = np.tile([10, 100, 1], 8)
    data = {"tokens": np.random.default_rng(0).integers(0, 50, (24, length), np.int32)}
    data["mask"] = (np.arange(length) < lengths[:, None]).astype(np.float32)
    settings = {"optimizer.name": "sgd", "optimizer.clip_norm": 0.5}
    flags = {"steps": 3, "batch_size": 7, "learning_rate": 0.1, "set": settings, **flags}
    return tf_examples.train(embedding, data=data, eval_data=data, task=Tokens, **flags)


class Tally(tf_examples.Task):
    """Weight i falls by rate / batch each time example i is drawn, so the weights record the order and the schedule."""

    def losses(self, model, batch, training):
        return {"loss": weighted_sum(model(batch["x"], training=training)[:, 0], batch)}


def tally(dropout=0.0):
    layers = [keras.layers.Embedding(31, 1, embeddings_initializer="zeros"), keras.layers.Dropout(dropout)]
    return keras.Sequential([keras.Input([], dtype="int32"), *layers])


def train_tally(**flags):
    data = {"x": np.arange(31, dtype=np.int32)}
    settings = {**PLAIN_SGD, "schedule.name": "exponential", "schedule.unit": "steps", "schedule.factor": 0.7}
    flags = {"batch_size": 12, "learning_rate": 1.0, **flags, "set": {**settings, **flags.get("set", {})}}
    return tf_examples.train(tally, data=data, eval_data=data, task=Tally, **flags)


class TwoPlayers(tf_examples.Task):
    """Each weight has an optimizer and a term of its own, though both terms depend on both weights."""

    def losses(self, model, batch, training):
        product = model(batch["x"])[:, 0]
        return {"up": weighted_sum(-product, batch), "down": weighted_sum(product, batch)}

    def parts(self, model):
        first, second = model.trainable_variables
        return [Part("main", [first], ("up",)), Part("rival", [second], ("down",))]


def product_of_two():
    layers = [keras.layers.Dense(1, use_bias=False, kernel_initializer="ones") for _ in range(2)]
    return keras.Sequential([keras.Input([1]), *layers])


class Trouble(keras.layers.Layer):
    """Misbehaves as the variable TROUBLE says: comma-separated RANK:PHASE:CALL:ACTION.

    PHASE is train or eval, and CALL counts that phase's batches in this process from 1, or is `N+` for all from N on.
    """

    calls = {"train": 0, "eval": 0}  # noqa: RUF012

    def call(self, inputs, training=False):
        phase = "train" if training else "eval"
        added = tf.numpy_function(lambda _: np.float32(self._act(phase)), [inputs], tf.float32)
        return inputs + tf.cast(tf.reshape(added, []), inputs.dtype)

    def compute_output_shape(self, input_shape):
        return input_shape

    def _act(self, phase):
        self.calls[phase] += 1
        for order in filter(None, os.environ.get("TROUBLE", "").split(",")):
            rank, when, call, action = order.split(":")
            due = self.calls[phase] >= int(call[:-1]) if call.endswith("+") else self.calls[phase] == int(call)
            if not (due and int(rank) == discover().rank and when == phase):
                continue
            if action in ("inf", "nan"):
                return float(action)
            if action.startswith("sleep"):
                Path("asleep").touch()
                time.sleep(float(action[5:]))
            elif not Path("signalled").exists():  # once, so that a restart gets through
                Path("signalled").touch()
                os.kill(os.getpid(), signal.Signals[action])
                time.sleep(0.5)
        return 0.0


def troubled(input_shape, num_classes):
    layers = [keras.layers.Flatten(), keras.layers.Rescaling(1 / 255), keras.layers.Dense(8, "relu")]
    layers += [keras.layers.Dropout(0.3), keras.layers.Dense(num_classes), Trouble()]
    return keras.Sequential([keras.Input(input_shape), *layers])


def train_troubled(trouble, **flags):
    with mock.patch.dict(os.environ, TROUBLE=trouble), mock.patch.dict(Trouble.calls, train=0, eval=0):
        return train_dense(troubled, **flags)


def train_by_rank(each, **flags):
    """`each` holds further flags for each rank."""
    own = each[discover().rank]
    return train_dense(**flags, **{**own, "data": points(seed=own.get("data", 0))})


def train_on_own_disk(model_dir, **flags):
    """The same relative path names another folder on each rank."""
    home = Path.cwd()
    os.chdir(f"{model_dir}/host{discover().rank}")
    try:
        return train_dense(model_dir="run", steps=6, **flags)
    finally:
        os.chdir(home)


def train_with_keras_objects(model_dir, **flags):
    """Only rank 0 has the callback that stops the run and restores the weights, as Horovod's users write it."""
    callbacks = [
        keras.callbacks.ReduceLROnPlateau(patience=1, factor=0.5, min_delta=10),
        keras.callbacks.CSVLogger(f"{model_dir}.csv", append=True),
    ]
    if discover().rank == 0:
        callbacks.append(keras.callbacks.EarlyStopping(patience=3, min_delta=10, restore_best_weights=True))
    metrics = [keras.metrics.F1Score("macro", name="f1"), keras.metrics.AUC(name="auc")]
    optimizer = keras.optimizers.Nadam(0.05, global_clipnorm=0.1)
    result = train_dense(
        model_dir=model_dir, steps=40, batch_size=25, callbacks=callbacks, metrics=metrics, optimizer=optimizer, **flags
    )
    label = tf_examples.load(model_dir).predict(points(1)[0])[0]["index"]
    return {**result, "history": result.history, "label": label}


def normalised(input_shape, num_classes):
    layers = [keras.layers.Dense(8, use_bias=False), keras.layers.BatchNormalization(), keras.layers.ReLU()]
    return keras.Sequential([keras.Input(input_shape), *layers, keras.layers.Dense(num_classes, name="logits")])


def train_thawing(**flags):
    """The backbone joins after step 2, at a quarter of the rate."""
    settings = {"freeze": ["backbone"], "unfreeze": {"at": 2, "unit": "steps", "rate_factor": 0.25}}
    settings |= {"optimizer.name": "adamw", "optimizer.weight_decay": 0.1, "optimizer.clip_norm": 0.1}
    flags = {"learning_rate": 0.01, "sync_batch_norm": True, **flags, "set": settings | flags.get("set", {})}
    return train_dense(normalised, **flags)
