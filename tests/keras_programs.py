"""Ordinary Keras programs, which tests give both to `tf_examples.train` and to stock `fit`."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from subjects import PLAIN_SGD, points

import tf_examples

RATE = 0.1
EPOCHS = 3
ROWS = 23
X, LABELS = points(ROWS)
YES_OR_NO = (LABELS > 0).astype("int64")
_random = np.random.default_rng(0)
WEIGHTS = _random.uniform(0.1, 2, ROWS).astype("float32")
PIXELS = _random.normal(size=(ROWS, 4, 4, 1)).astype("float32")
MASKS = (PIXELS[..., 0] > 0).astype("int64")
# Rows of 1 to 6 tokens, padded with 0. Their numbers of tokens differ between replicas.
TOKENS = _random.integers(1, 9, (ROWS, 6)) * (np.arange(6) < np.sort(_random.integers(1, 7, (ROWS, 1)), axis=0))
TEXTS = np.array([" ".join(f"w{token}" for token in row if token) for row in TOKENS])
FROM_LOGITS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def perceptron(units=3, activation=None):
    return keras.Sequential([keras.Input([4]), layers.Dense(5, "tanh"), layers.Dense(units, activation)])


def two_heads():
    inputs = keras.Input([4])
    hidden = layers.Dense(5, "tanh")(inputs)
    return keras.Model(inputs, [layers.Dense(3, name="digit")(hidden), layers.Dense(1, name="ink")(hidden)])


def two_inputs():
    inputs = [keras.Input([1]), keras.Input([3])]
    return keras.Model(inputs, layers.Dense(3)(layers.Concatenate()(inputs)))


def segmenter():
    return keras.Sequential([keras.Input([4, 4, 1]), layers.Dense(2)])


def tagger():
    return keras.Sequential(
        [keras.Input([None], dtype="int64"), layers.Embedding(9, 4, mask_zero=True), layers.Dense(3)]
    )


def vectorizer():
    return layers.TextVectorization(vocabulary=[f"w{token}" for token in range(1, 8)])


def token_classifier(*first_layers):
    pooled = [layers.Embedding(9, 4, mask_zero=True), layers.GlobalAveragePooling1D(), layers.Dense(3)]
    return keras.Sequential([*first_layers, *pooled])


def text_classifier():
    return token_classifier(keras.Input([], dtype="string"), vectorizer())


def mean_of_squares(y_true, y_pred):
    return tf.reduce_mean(tf.square(y_true - y_pred))


class SelfPenalised(keras.Model):
    def __init__(self):
        super().__init__()
        self.restore = layers.Dense(4)

    def call(self, inputs):
        restored = self.restore(inputs)
        self.add_loss(keras.ops.mean(keras.ops.square(restored - inputs)))
        return restored


class Batches(keras.utils.PyDataset):
    """Three batches, of which the last has one row. It records how it is used."""

    def __init__(self):
        super().__init__(workers=2)
        self.epochs_ended = 0

    def __len__(self):
        return 3

    def __getitem__(self, number):
        rows = slice(11 * number, 11 * number + 11)
        return (X[rows, :1], X[rows, 1:]), LABELS[rows]

    def on_epoch_end(self):
        self.epochs_ended += 1


def tally(size):
    """Under `tally_loss` and SGD at the rate 1, each example lowers its own weight by 1."""
    return keras.Sequential([keras.Input([], dtype="int64"), layers.Embedding(size, 1, embeddings_initializer="zeros")])


def tally_loss():
    class Total(keras.losses.Loss):
        def call(self, y_true, y_pred):
            return y_pred

    return Total(reduction="sum")


def visits_under_unseeded_shuffle(batched, **flags):
    """How often each of 41 examples was trained on in two epochs, and how many were scored."""

    def make_data():
        tf.random.set_seed(None)
        examples = tf.data.Dataset.from_tensor_slices((np.arange(41), np.zeros(41))).shuffle(41)
        return examples.batch(8) if batched else examples

    flags |= {"learning_rate": 1, "set": PLAIN_SGD, "epochs": 2, "batch_size": None if batched else 2}
    result = tf_examples.train(lambda: tally(41), data=make_data, eval_data=make_data, loss=tally_loss(), **flags)
    visits = -result.model.get_weights()[0][:, 0]
    return {"visits": sorted(set(visits.round(3).tolist())), "examples": result["examples"], "step": result["step"]}


class Penalised(keras.Model):
    """An autoencoder whose own step adds a penalty on its code, as a VAE's does. It has no `call`."""

    def __init__(self):
        super().__init__()
        self.encoder = keras.Sequential([keras.Input([4]), layers.Dense(2)])
        self.decoder = keras.Sequential([keras.Input([2]), layers.Dense(4)])
        self.tracker = keras.metrics.Mean(name="total_loss")

    @property
    def metrics(self):
        return [self.tracker]

    def objective(self, x):
        code = self.encoder(x)
        return mean_of_squares(x, self.decoder(code)) + tf.reduce_mean(tf.square(code))

    def train_step(self, data):
        x, _ = data
        with tf.GradientTape() as tape:
            loss = self.objective(x)
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        self.tracker.update_state(loss)
        return {"total_loss": self.tracker.result()}


class Rivals(keras.Model):
    """A GAN without noise. The generator is updated against the critic's new weights."""

    def __init__(self):
        super().__init__()
        self.generator = keras.Sequential([keras.Input([2]), layers.Dense(4)])
        self.critic = keras.Sequential([keras.Input([4]), layers.Dense(1, "tanh")])

    def compile(self):
        super().compile()
        self.critic_optimizer = keras.optimizers.Adam(0.05)
        self.generator_optimizer = keras.optimizers.SGD(0.2, momentum=0.5)

    def call(self, x):
        return self.generator(x[:, :2])

    def train_step(self, x):
        with tf.GradientTape() as tape:
            critic_loss = tf.reduce_mean(self.critic(self(x)) - self.critic(x))
        weights = self.critic.trainable_weights
        self.critic_optimizer.apply(tape.gradient(critic_loss, weights), weights)
        with tf.GradientTape() as tape:
            generator_loss = -tf.reduce_mean(self.critic(self(x)))
        weights = self.generator.trainable_weights
        self.generator_optimizer.apply(tape.gradient(generator_loss, weights), weights)
        return {"critic_loss": critic_loss, "generator_loss": generator_loss}


def rivals():
    model = Rivals()
    model.compile()
    return model


class OwnLoss(keras.Sequential):
    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        return super().compute_loss(x, y, y_pred, sample_weight) + tf.reduce_mean(tf.square(y_pred))


def own_loss():
    model = OwnLoss([keras.Input([4]), layers.Dense(1, "sigmoid")])
    model.compile(keras.optimizers.SGD(RATE), "binary_crossentropy", metrics=[keras.metrics.AUC(name="auc")])
    return model


def train_rivals_after_init(**flags):
    """A script's own order: `init`, then a data set and a model, and then `train`."""
    tf_examples.init(seed=0, **flags)
    model = rivals()
    batches = tf.data.Dataset.from_tensor_slices(X).batch(11)
    result = tf_examples.train(model, data=batches, eval_data=batches, epochs=EPOCHS)
    return {**result, "weights": [weight.tolist() for weight in model.get_weights()]}
