"""Ordinary Keras programs. Each returns a compiled model and the arguments of its `fit`, and draws nothing in a step.

There are 38 training examples. With a batch of 12 the last one has 2 rows, which is fewer than three ranks.
"""

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

PROGRAMS = {}
EXAMPLES = 38


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def data(examples=EXAMPLES, seed=0):
    """Features, [examples, 5], and one of three classes."""
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(examples, 5)).astype("float32")
    return x, (x[:, :3] + generator.normal(size=(examples, 3))).argmax(1)


def tokens(examples=EXAMPLES, seed=0):
    """Sequences that are padded with 0, [examples, 7], and a tag for each position."""
    generator = np.random.default_rng(seed)
    ids = generator.integers(1, 9, (examples, 7))
    ids[np.arange(7) >= generator.integers(1, 8, (examples, 1))] = 0
    return ids, ids % 3


def perceptron(outputs=3, activation="softmax", **hidden):
    return keras.Sequential([keras.Input([5]), layers.Dense(6, "tanh", **hidden), layers.Dense(outputs, activation)])


def classifier(optimizer=None, **options):
    model = perceptron()
    model.compile(
        optimizer or keras.optimizers.SGD(0.3), "sparse_categorical_crossentropy", metrics=["accuracy"], **options
    )
    return model


def arrays(x, y=None, **more):
    return {"x": x, "y": y, "batch_size": 12, "epochs": 2, "shuffle": False, **more}


@program
def plain_classifier():
    return classifier(keras.optimizers.Adam(0.03)), arrays(*data(), validation_data=data(13, 1))


@program
def binary_with_class_weights():
    x, y = data(51)
    model = perceptron(1, "sigmoid")
    metrics = ["accuracy", keras.metrics.AUC(name="auc"), keras.metrics.TruePositives(name="hits")]
    model.compile(keras.optimizers.RMSprop(0.01), "binary_crossentropy", metrics=metrics)
    return model, arrays(x, (y == 0).astype("float64"), class_weight={0: 0.5, 1: 3.0}, validation_split=0.25)


@program
def sample_weights_and_f1():
    x, y = data()
    model = perceptron()
    loss = keras.losses.CategoricalCrossentropy(reduction="mean_with_sample_weight", label_smoothing=0.1)
    metrics = [keras.metrics.F1Score(name="f1")]
    model.compile(keras.optimizers.SGD(0.3), loss, metrics=metrics, weighted_metrics=["accuracy"])
    weights = np.linspace(0, 3, EXAMPLES)
    return model, arrays(x, np.eye(3)[y], sample_weight=weights, validation_data=(x, np.eye(3)[y], weights[::-1]))


@program
def nested_inputs_and_outputs():
    x, y = data()
    inputs = {"left": keras.Input([2], name="left"), "right": keras.Input([3], name="right")}
    hidden = layers.Dense(6, "tanh")(layers.Concatenate()([inputs["left"], inputs["right"]]))
    outputs = {"kind": layers.Dense(3, "softmax", name="kind")(hidden), "size": layers.Dense(1, name="size")(hidden)}
    model = keras.Model(inputs, outputs)
    model.compile(
        keras.optimizers.SGD(0.1, momentum=0.9),
        {"kind": "sparse_categorical_crossentropy", "size": keras.losses.Huber(reduction="sum")},
        loss_weights={"kind": 1.0, "size": 0.05},
        metrics={"kind": ["accuracy"], "size": [keras.metrics.R2Score(name="r2")]},
    )
    return model, arrays({"left": x[:, :2], "right": x[:, 2:]}, {"kind": y, "size": x.sum(1, keepdims=True)})


@program
def clipping_decay_average_and_schedule():
    schedule = keras.optimizers.schedules.CosineDecay(0.05, 8)
    optimizer = keras.optimizers.AdamW(schedule, weight_decay=0.3, global_clipnorm=0.2, use_ema=True, ema_momentum=0.6)
    callbacks = [keras.callbacks.SwapEMAWeights()]
    return classifier(optimizer), arrays(*data(), validation_data=data(13, 1), callbacks=callbacks)


@program
def accumulation_and_loss_scale():
    optimizer = keras.optimizers.SGD(0.5, clipvalue=0.05, gradient_accumulation_steps=3)
    return classifier(keras.optimizers.LossScaleOptimizer(optimizer, dynamic_growth_steps=2)), arrays(*data())


class Penalties(layers.Layer):
    """Adds a sum over the batch, and a mean, and counts its calls and its rows."""

    def build(self, input_shape):
        self.calls = self.add_weight(shape=(), initializer="zeros", trainable=False)
        self.rows = self.add_weight(shape=(), initializer="zeros", trainable=False)

    def call(self, x, training=False):
        self.add_loss(0.01 * ops.sum(ops.square(x)))
        self.add_loss(0.1 * ops.mean(ops.abs(x)))
        if training:
            self.calls.assign_add(1.0)
            self.rows.assign_add(ops.cast(ops.shape(x)[0], "float32"))
        return x


@program
def regularisers_constraints_and_added_losses():
    hidden = layers.Dense(
        6,
        "tanh",
        kernel_regularizer=keras.regularizers.L2(0.05),
        activity_regularizer=keras.regularizers.L1(0.02),
        kernel_constraint=keras.constraints.MaxNorm(0.7),
    )
    model = keras.Sequential([keras.Input([5]), hidden, Penalties(), layers.Dense(3, "softmax")])
    model.compile(keras.optimizers.SGD(0.2), "sparse_categorical_crossentropy")
    return model, arrays(*data(), validation_data=data(13, 1))


@program
def masked_tagger():
    model = keras.Sequential([keras.Input([7], dtype="int64"), layers.Embedding(9, 4, mask_zero=True), layers.Dense(3)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.05, clipnorm=0.05), loss, metrics=["accuracy"])
    return model, arrays(*tokens(), validation_data=tokens(13, 1))


@program
def pixels_with_an_ignored_class():
    generator = np.random.default_rng(0)
    images = generator.normal(size=(EXAMPLES, 4, 4, 2))
    masks = np.where(images[..., 0] > np.linspace(-1, 1, EXAMPLES)[:, None, None], -1, images[..., 1] > 0)
    model = keras.Sequential([keras.Input([4, 4, 2]), layers.Conv2D(2, 3, padding="same")])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=-1)
    iou = keras.metrics.MeanIoU(2, ignore_class=-1, sparse_y_pred=False, name="iou")
    model.compile(keras.optimizers.SGD(0.5), loss, metrics=[iou])
    return model, arrays(images, masks)


class LargestError(keras.Metric):
    """Its state is not a sum."""

    def __init__(self):
        super().__init__(name="largest")
        self.largest = self.add_variable((), "zeros")

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.largest.assign(ops.maximum(self.largest, ops.max(ops.abs(y_true - y_pred))))

    def result(self):
        return self.largest.value * 1.0


def overlap(y_true, y_pred):
    return ops.sum(y_true * y_pred) / (ops.sum(y_true + y_pred) + 1)


def column_errors(y_true, y_pred):
    return ops.sqrt(ops.mean(ops.square(y_true - y_pred), axis=0))


@program
def loss_and_metrics_over_the_whole_batch():
    x, y = data()
    model = perceptron(3, "sigmoid")
    model.compile(
        keras.optimizers.SGD(2.0), keras.losses.Dice(axis=0), metrics=[overlap, column_errors, LargestError()]
    )
    return model, arrays(x, np.eye(3)[y], validation_data=(x[:13], np.eye(3)[y[:13]]))


@program
def repeated_dataset():
    dataset = tf.data.Dataset.from_tensor_slices(data()).batch(12).repeat()
    validation = {"validation_data": dataset, "validation_steps": 5, "validation_freq": 2}
    return classifier(), {"x": dataset, "steps_per_epoch": 3, "initial_epoch": 1, "epochs": 4, **validation}


@program
def dataset_of_unknown_length_and_width():
    ids, _ = tokens()
    sentences = tf.data.Dataset.from_tensor_slices((ids, ids[:, 0] % 2)).filter(lambda ids, _: ids[0] > 1)
    dataset = sentences.map(lambda ids, label: (ids[ids > 0], label)).padded_batch(4)
    encoder = [layers.Embedding(9, 4, mask_zero=True), layers.GlobalAveragePooling1D(), layers.Dense(2, "softmax")]
    model = keras.Sequential(encoder)
    model.compile(keras.optimizers.Adagrad(0.3), "sparse_categorical_crossentropy")
    return model, {"x": dataset, "epochs": 2, "class_weight": {0: 2.0, 1: 1.0}}


class Batches(keras.utils.PyDataset):
    """It moves its examples on at the end of each epoch."""

    def __init__(self, **options):
        super().__init__(**options)
        self.x, self.y = data()

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.x[12 * index : 12 * index + 12], self.y[12 * index : 12 * index + 12]

    def on_epoch_end(self):
        self.x, self.y = np.roll(self.x, 5, axis=0), np.roll(self.y, 5)


@program
def py_dataset():
    return classifier(), {"x": Batches(), "epochs": 3, "shuffle": False, "validation_data": Batches()}


def endless_batches():
    for seed in range(10_000):
        x, y = data(1 + seed * 5 % 11, seed)
        yield x, y, np.linspace(1, 2, len(y), dtype="float32")


@program
def generator():
    return classifier(), {"x": endless_batches(), "steps_per_epoch": 4, "epochs": 2}


@program
def adapted_layers():
    x, y = data()
    texts = np.array([f"word{label} and word{index % 4}" for index, label in enumerate(y)], dtype=object)
    vectorize = layers.TextVectorization(output_mode="count")
    vectorize.adapt(texts)
    normalize = layers.Normalization()
    normalize.adapt(3 * x + 5)
    inputs = [keras.Input([], dtype="string"), keras.Input([5])]
    features = layers.Concatenate()([ops.cast(vectorize(inputs[0]), "float32"), normalize(inputs[1])])
    model = keras.Model(inputs, layers.Dense(3, "softmax")(features))
    model.compile(keras.optimizers.SGD(0.3), "sparse_categorical_crossentropy")
    return model, arrays([texts, 3 * x + 5], y)


@program
def callbacks_that_decide():
    callbacks = [
        keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate * 0.9),
        keras.callbacks.ReduceLROnPlateau(factor=0.5, patience=1),
        keras.callbacks.EarlyStopping(patience=3, restore_best_weights=True),
    ]
    x, y = data(13, 1)
    return classifier(), arrays(*data(), epochs=12, validation_data=(x, (y + 1) % 3), callbacks=callbacks)


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.hidden = layers.Dense(6, "tanh")
        self.out = layers.Dense(3, "softmax")

    def call(self, x):
        return self.out(self.hidden(x))


@program
def unbuilt_model_in_groups_of_steps():
    model = Subclassed()
    model.compile(keras.optimizers.SGD(0.3), "sparse_categorical_crossentropy", steps_per_execution=3)
    return model, arrays(*data(), batch_size=5, validation_data=data(23, 1))


@program
def compiled_by_xla():
    return classifier(jit_compile=True), arrays(*data())


@program
def run_eagerly():
    return classifier(run_eagerly=True), arrays(*data(), epochs=1)


class Autoencoder(keras.Model):
    """A variational autoencoder that is handed its noise. It clips its own gradients, and has no `call`."""

    def __init__(self):
        super().__init__()
        self.encoder = perceptron(4, None)
        self.decoder = keras.Sequential([keras.Input([2]), layers.Dense(5)])
        self.total = keras.metrics.Mean(name="total")
        self.divergence = keras.metrics.Mean(name="divergence")

    @property
    def metrics(self):
        return [self.total, self.divergence]

    def _loss(self, batch):
        x, noise = batch
        mean, log_variance = ops.split(self.encoder(x), 2, axis=1)
        decoded = self.decoder(mean + ops.exp(log_variance / 2) * noise)
        divergence = ops.mean(ops.sum(ops.square(mean) + ops.exp(log_variance) - 1 - log_variance, axis=1)) / 2
        loss = ops.mean(ops.sum(ops.square(x - decoded), axis=1)) + divergence
        self.total.update_state(loss)
        self.divergence.update_state(divergence)
        return loss

    def _logs(self, loss):
        return {"loss": self.total.result(), "bits": self.divergence.result() / np.log(2), "last": loss}

    def train_step(self, batch):
        with tf.GradientTape() as tape:
            loss = self._loss(batch)
        gradients, _ = tf.clip_by_global_norm(tape.gradient(loss, self.trainable_weights), 1.0)
        self.optimizer.apply_gradients(zip(gradients, self.trainable_weights, strict=True))
        return self._logs(loss)

    def test_step(self, batch):
        return self._logs(self._loss(batch))


@program
def variational_autoencoder():
    model = Autoencoder()
    model.compile(keras.optimizers.Adam(0.02))
    x, noise = data()[0], data(seed=1)[0][:, :2]
    return model, arrays(x, noise, validation_data=(x[:13], noise[:13]))


class Adversarial(keras.Model):
    """A GAN with a gradient penalty. The generator's step uses the discriminator that has just been updated."""

    def __init__(self):
        super().__init__()
        self.generator = perceptron(5, None)
        self.discriminator = perceptron(1, None)
        self.generator_optimizer = keras.optimizers.Adam(0.02)
        self.discriminator_optimizer = keras.optimizers.SGD(0.3, clipnorm=0.3)
        self.cross_entropy = keras.losses.BinaryCrossentropy(from_logits=True)
        self.trackers = [keras.metrics.Mean(name="d_loss"), keras.metrics.Mean(name="g_loss")]

    def train_step(self, batch):
        real, noise = batch
        both = tf.concat([real, self.generator(noise)], 0)
        labels = tf.concat([tf.ones_like(real[:, :1]), tf.zeros_like(real[:, :1])], 0)
        with tf.GradientTape() as tape:
            with tf.GradientTape() as inner:
                inner.watch(both)
                logits = self.discriminator(both)
            penalty = tf.reduce_mean(tf.square(inner.gradient(logits, both)))
            d_loss = self.cross_entropy(labels, logits) + penalty
        weights = self.discriminator.trainable_weights
        self.discriminator_optimizer.apply(tape.gradient(d_loss, weights), weights)

        with tf.GradientTape() as tape:
            logits = self.discriminator(self.generator(noise))
            g_loss = self.cross_entropy(tf.ones_like(logits), logits)
        weights = self.generator.trainable_weights
        self.generator_optimizer.apply(tape.gradient(g_loss, weights), weights)
        for tracker, loss in zip(self.trackers, (d_loss, g_loss), strict=True):
            tracker.update_state(loss)
        return {tracker.name: tracker.result() for tracker in self.trackers}


@program
def gan_with_two_optimizers():
    model = Adversarial()
    model.compile()
    return model, arrays(data()[0], data(seed=1)[0])


class Decorated(keras.Sequential):
    """Its step is a `tf.function` that needs AutoGraph. It has a loss for each row, and one made for tf.distribute."""

    @tf.function
    def train_step(self, batch):
        x, y = batch
        with tf.GradientTape(persistent=True) as tape:
            predictions = self(x, training=True)
            loss = self.compute_loss(y=y, y_pred=predictions)
            loss += tf.nn.compute_average_loss(ops.square(predictions[:, 0]), global_batch_size=12)
            row_losses = 0.02 * predictions[:, 1]
        scale = 0.5 if self.optimizer.iterations.value > 2 else 1.0
        weights = self.trainable_weights
        pairs = zip(tape.gradient(loss, weights), tape.gradient(row_losses, weights), strict=True)
        self.optimizer.apply([scale * (first + second) for first, second in pairs], weights)
        return {"loss": loss}


@program
def decorated_step_with_added_losses():
    model = Decorated([keras.Input([5]), layers.Dense(6, "tanh"), Penalties(), layers.Dense(3, "softmax")])
    model.compile(keras.optimizers.SGD(0.2), "sparse_categorical_crossentropy")
    return model, arrays(*data())


@program
def synchronised_batch_norm():
    """The replicas have under 16 rows each, so batch norm is synchronised without being asked."""
    hidden = [layers.Dense(6, use_bias=False), layers.BatchNormalization(momentum=0.8), layers.Activation("tanh")]
    model = keras.Sequential([keras.Input([5]), *hidden, layers.Dense(3, "softmax")])
    model.compile(keras.optimizers.SGD(0.1), "sparse_categorical_crossentropy")
    return model, arrays(*data(), batch_size=11, validation_data=data(13, 1))


class Preparing(Subclassed):
    """It prepares its data in a `fit` of its own, as KerasHub's tasks do."""

    def fit(self, x=None, y=None, batch_size=None, **options):
        dataset = tf.data.Dataset.from_tensor_slices((x, y)).batch(batch_size)
        return super().fit(x=dataset.map(lambda x, y: (2 * x, y)), y=None, **options)


@program
def model_with_its_own_fit():
    model = Preparing()
    model.compile(keras.optimizers.SGD(0.3), "sparse_categorical_crossentropy")
    return model, arrays(*data())


@program
def ragged_rows():
    ids, _ = tokens()
    rows = tf.ragged.boolean_mask(ids, ids > 0)
    inputs = keras.Input([None], dtype="int64", ragged=True)
    counts = layers.Lambda(lambda rows: tf.reduce_sum(tf.one_hot(rows.to_tensor(-1), 9), 1), output_shape=(9,))(inputs)
    model = keras.Model(inputs, layers.Dense(2, "softmax")(counts))
    model.compile(keras.optimizers.SGD(0.3), "sparse_categorical_crossentropy")
    return model, arrays(rows, ids[:, 0] % 2)
