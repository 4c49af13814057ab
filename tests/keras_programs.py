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
