"""Tables: Wide & Deep tells malignant tumours from benign ones, by 30 measurements of their cells.

The wide part is linear, and remembers combinations of categories. The deep part embeds each category, and generalises.

    python examples/tabular.py
    mpirun -n 2 python examples/tabular.py
"""

import keras
import numpy as np
import tensorflow as tf
from absl import app, flags
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

import tf_examples
from tf_examples.models import WideDeep

tf_examples.define_flags()
flags.DEFINE_integer("steps", 200, "The number of training steps.", lower_bound=1)
flags.DEFINE_integer("batch_size", 32, "The rows in one step, over all ranks.", lower_bound=1)
flags.DEFINE_float("learning_rate", 0.003, "The learning rate.")
FLAGS = flags.FLAGS

# This table has only numbers, so we make categories from its first columns, by cutting each into its quartiles.
CATEGORICAL_COLUMNS = 10
BUCKETS = 4
CROSSES = CATEGORICAL_COLUMNS - 1


class Features:
    """Turns rows into the model's three inputs. All that it measures comes from the training rows."""

    def __init__(self, train_rows: np.ndarray) -> None:
        self.mean = train_rows.mean(axis=0)
        self.deviation = train_rows.std(axis=0)
        self.edges = np.quantile(train_rows[:, :CATEGORICAL_COLUMNS], np.arange(1, BUCKETS) / BUCKETS, axis=0)

    def __call__(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        numbers = (rows - self.mean) / self.deviation
        categories = np.sum(rows[:, None, :CATEGORICAL_COLUMNS] > self.edges, axis=1)
        # A cross has an id for each pair of categories, here of neighbouring columns.
        crosses = categories[:, :-1] * BUCKETS + categories[:, 1:]
        # The wide part has one table of weights, in which each cross gets its own range of ids.
        wide_ids = crosses + np.arange(CROSSES) * BUCKETS**2
        return {
            "numbers": numbers.astype(np.float32),
            "deep_ids": categories.astype(np.int32),
            "wide_ids": wide_ids.astype(np.int32),
        }


def main(_: list[str]) -> None:
    world = tf_examples.init()

    rows, is_benign = load_breast_cancer(return_X_y=True)
    labels = 1 - is_benign
    train_rows, test_rows, train_labels, test_labels = train_test_split(rows, labels, stratify=labels, random_state=0)
    features = Features(train_rows)
    batches = tf.data.Dataset.from_tensor_slices((features(train_rows), train_labels))
    batches = batches.shuffle(len(train_rows), seed=0).repeat().batch(FLAGS.batch_size)

    model = WideDeep(
        numbers=rows.shape[1],
        embeddings=[(BUCKETS, 2)] * CATEGORICAL_COLUMNS,
        wide_size=CROSSES * BUCKETS**2,
        hidden=[32, 16],
    )
    # The area under the ROC curve is no mean over rows. `fit` still gives it exactly, on any number of ranks.
    model.compile(
        optimizer=keras.optimizers.Adam(FLAGS.learning_rate),
        loss=keras.losses.BinaryCrossentropy(from_logits=True),
        metrics=[keras.metrics.AUC(from_logits=True, name="auc")],
    )
    # To miss a malignant tumour is the worse mistake, so those rows count double.
    tf_examples.fit(model, batches, steps_per_epoch=FLAGS.steps, class_weight={0: 1.0, 1: 2.0})

    scores = model.evaluate(features(test_rows), test_labels, return_dict=True, verbose=0)
    if world.is_chief:
        print(f"held-out AUC: {scores['auc']:.3f}")


if __name__ == "__main__":
    app.run(main)
