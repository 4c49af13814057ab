"""Programs that train on two ranks, and with plain Keras in one process at the whole batch.

Each takes a `Setting`, which holds all that differs between the two, and returns its trained model.
"""

import functools

import keras
import numpy as np
import tensorflow as tf
from keras import layers, optimizers
from sklearn.datasets import load_digits

import tf_examples.horovod as hvd

STEPS = 4
BATCH = 16
LOSS = "sparse_categorical_crossentropy"


class Setting:
    """Plain Keras in one process. With `on_ranks`, the same on this rank's rows of each batch."""

    def __init__(self, on_ranks):
        self.on_ranks = on_ranks
        self.rank = hvd.rank() if on_ranks else 0
        self.size = hvd.size() if on_ranks else 1
        # Only the broadcast gives the ranks the same weights.
        keras.utils.set_random_seed(self.rank)

    def optimizer(self, optimizer, **options):
        return hvd.DistributedOptimizer(optimizer, **options) if self.on_ranks else optimizer

    def batches(self, passes=1, tokens=False, poisoned=False):
        digits = load_digits()
        x = digits.data[: STEPS * BATCH].astype("int32" if tokens else "float32")
        x = x if tokens else x / 16
        if poisoned:
            x[BATCH + 1] = np.nan  # in the second step, on rank 1
        own = slice(self.rank, STEPS * BATCH, self.size)
        rows = BATCH // (self.size * passes) if self.on_ranks else BATCH
        return tf.data.Dataset.from_tensor_slices((x[own], digits.target[own])).batch(rows)

    def fit(self, model, optimizer, batches=None, **options):
        model.compile(optimizer, LOSS, **options)
        callbacks = [hvd.callbacks.BroadcastGlobalVariablesCallback(0)] if self.on_ranks else []
        model.fit(batches or self.batches(), callbacks=callbacks, shuffle=False, verbose=0)
        return model


def classifier(*hidden, dtype="float32"):
    head = layers.Dense(10, activation="softmax", dtype="float32")
    return keras.Sequential([keras.Input([64], dtype=dtype), *(hidden or [layers.Dense(8, activation="tanh")]), head])


def clipped(setting):
    optimizer = setting.optimizer(optimizers.SGD(0.5, momentum=0.9, global_clipnorm=0.1))
    return setting.fit(classifier(), optimizer, steps_per_execution=2)


def not_averaged(setting):
    """The same without `DistributedOptimizer`, which the comparison must notice."""
    return setting.fit(classifier(), optimizers.SGD(0.5, momentum=0.9, global_clipnorm=0.1))


def summed(setting):
    optimizer = setting.optimizer(optimizers.SGD(0.2 / setting.size), op=hvd.Sum, groups=2)
    return setting.fit(classifier(), optimizer, run_eagerly=True)


class DenseEmbedding(layers.Embedding):
    """Its gradient is dense. Keras clips a sparse one before it adds up the slices that have the same index."""

    def call(self, inputs):
        return keras.ops.one_hot(inputs, self.input_dim) @ self.embeddings


def embeddings(setting, sparse_as_dense=False):
    kind = DenseEmbedding if sparse_as_dense and not setting.on_ranks else layers.Embedding
    model = classifier(kind(17, 2), layers.Flatten(), dtype="int32")
    optimizer = setting.optimizer(optimizers.SGD(0.5, clipnorm=0.05), sparse_as_dense=sparse_as_dense)
    return setting.fit(model, optimizer, setting.batches(tokens=True))


def accumulated(setting):
    kind = layers.Embedding if setting.on_ranks else DenseEmbedding
    model = classifier(kind(17, 2), layers.Flatten(), dtype="int32")
    adam = optimizers.Adam(0.01, epsilon=1e-3, clipvalue=0.01)
    options = {"backward_passes_per_step": 2, "average_aggregated_gradients": True, "gradient_predivide_factor": 4.0}
    return setting.fit(model, setting.optimizer(adam, **options), setting.batches(passes=2, tokens=True))


def batch_norm(setting):
    if setting.rank == 1:
        classifier(layers.BatchNormalization())  # so that the ranks' layers get different names
    norm = hvd.SyncBatchNormalization if setting.on_ranks else layers.BatchNormalization
    model = classifier(layers.Reshape([4, 16]), layers.Dense(3), norm(axis=1, momentum=0.5), layers.Flatten())
    return setting.fit(model, setting.optimizer(optimizers.SGD(0.1, momentum=0.9)))


def loss_scale_inside(setting):
    """With accumulation, whose totals must be cleared of the step that is skipped."""
    scaled = optimizers.LossScaleOptimizer(optimizers.SGD(0.5, global_clipnorm=0.1), dynamic_growth_steps=2)
    optimizer = setting.optimizer(scaled, backward_passes_per_step=2, average_aggregated_gradients=True)
    return setting.fit(classifier(), optimizer, setting.batches(passes=2, poisoned=True))


def loss_scale_outside(setting):
    optimizer = optimizers.LossScaleOptimizer(setting.optimizer(optimizers.SGD(0.5, global_clipnorm=0.1)))
    return setting.fit(classifier(), optimizer, setting.batches(poisoned=True))


def mixed_float16(setting):
    """`compile` adds the loss scale."""
    keras.config.set_dtype_policy("mixed_float16")
    try:
        optimizer = setting.optimizer(optimizers.SGD(0.1), compression=hvd.Compression.fp16)
        return setting.fit(classifier(), optimizer, setting.batches(poisoned=True))
    finally:
        keras.config.set_dtype_policy("float32")


def own_loop(setting, with_tape):
    model = classifier()
    optimizer = optimizers.SGD(0.5, global_clipnorm=0.1)
    optimizer.build(model.trainable_variables)
    model.compile(optimizer if with_tape else setting.optimizer(optimizer, groups=[model.layers[0].weights]))
    if setting.on_ranks:
        hvd.broadcast_variables(model.variables, root_rank=0)

    # XLA may compile the part of a step that has no collective.
    @tf.function(jit_compile=with_tape)
    def loss_of(x, y):
        return keras.losses.SparseCategoricalCrossentropy()(y, model(x))

    @tf.function
    def step(x, y):
        tape = tf.GradientTape()
        with hvd.DistributedGradientTape(tape) if with_tape and setting.on_ranks else tape as recording:
            loss = loss_of(x, y)
        optimizer.apply(recording.gradient(loss, model.trainable_variables))

    for x, y in setting.batches():
        step(x, y)
    return model


class TwoParts(keras.Model):
    """Like a GAN, it has no `call`, and its own step trains each part with its own optimizer."""

    def __init__(self, setting):
        super().__init__()
        self.parts = [classifier(), classifier()]
        self.first_optimizer = setting.optimizer(optimizers.SGD(0.5, momentum=0.9))
        self.second_optimizer = setting.optimizer(optimizers.SGD(0.1, clipnorm=0.1))

    def train_step(self, data):
        x, y = data
        for part, optimizer in zip(self.parts, [self.first_optimizer, self.second_optimizer], strict=True):
            with tf.GradientTape() as tape:
                loss = keras.losses.SparseCategoricalCrossentropy()(y, (self.parts[0](x) + self.parts[1](x)) / 2)
            optimizer.apply(tape.gradient(loss, part.trainable_weights), part.trainable_weights)
        return {"loss": loss}


def own_train_step(setting):
    return setting.fit(TwoParts(setting), optimizer="sgd")


PROGRAMS = {
    "clipped": clipped,
    "not_averaged": not_averaged,
    "summed": summed,
    "embeddings": embeddings,
    "embeddings_as_dense": functools.partial(embeddings, sparse_as_dense=True),
    "accumulated": accumulated,
    "batch_norm": batch_norm,
    "loss_scale_inside": loss_scale_inside,
    "loss_scale_outside": loss_scale_outside,
    "mixed_float16": mixed_float16,
    "own_train_step": own_train_step,
    "tape": functools.partial(own_loop, with_tape=True),
    "apply": functools.partial(own_loop, with_tape=False),
}


SAVED = ["batch_norm", "accumulated", "loss_scale_inside", "loss_scale_outside"]


def state_of(model):
    """The weights, and the optimizer's state but for its rate, as one vector."""
    variables = model.weights + [variable for variable in model.optimizer.variables if variable.name != "learning_rate"]
    return np.concatenate([np.ravel(variable.numpy()) for variable in variables])
