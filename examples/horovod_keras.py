"""A Horovod script for Keras's own `fit`. Only the import differs from one that was written for Horovod itself.

Horovod's own wrapper does not average the gradients on Keras 3, so each rank would train a model of its own. This one
does. In a new script, prefer the way of plain_keras.py.

    python examples/horovod_keras.py
    mpirun -n 2 python examples/horovod_keras.py
"""

import keras
import tensorflow as tf
from absl import app, flags
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import tf_examples.horovod as hvd  # This was `import horovod.tensorflow.keras as hvd`.

flags.DEFINE_integer("epochs", 10, "The number of epochs.", lower_bound=1)
flags.DEFINE_integer("steps_per_epoch", 40, "The steps of one epoch.", lower_bound=1)
flags.DEFINE_integer("batch_size", 32, "The images in one step, on each rank.", lower_bound=1)
flags.DEFINE_float("learning_rate", 0.003, "The rate for one rank.")
FLAGS = flags.FLAGS


def main(_: list[str]) -> None:
    hvd.init()
    # Each rank takes one of its host's cards.
    cards = tf.config.list_physical_devices("GPU")
    if cards:
        tf.config.set_visible_devices(cards[hvd.local_rank()], "GPU")

    digits = load_digits()
    images = digits.images[..., None].astype("float32") / 16
    train_images, test_images, train_labels, test_labels = train_test_split(images, digits.target, random_state=0)
    # With Horovod the script shares out the data, and repeats it so that no rank runs out before the others.
    batches = tf.data.Dataset.from_tensor_slices((train_images, train_labels)).shard(hvd.size(), hvd.rank())
    batches = batches.shuffle(len(train_images)).repeat().batch(FLAGS.batch_size)

    model = keras.Sequential(
        [
            keras.Input([8, 8, 1]),
            keras.layers.Conv2D(32, 3, activation="relu"),
            keras.layers.MaxPooling2D(),
            keras.layers.Flatten(),
            keras.layers.Dense(64, activation="relu"),
            keras.layers.Dense(10, activation="softmax"),
        ]
    )
    # The job's batch grows with the ranks, so the rate does too.
    rate = FLAGS.learning_rate * hvd.size()
    optimizer = hvd.DistributedOptimizer(keras.optimizers.Adam(rate))
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])

    callbacks = [
        # The ranks drew different weights. They all go on from those of rank 0.
        hvd.callbacks.BroadcastGlobalVariablesCallback(0),
        # An epoch's metrics become the mean over the ranks.
        hvd.callbacks.MetricAverageCallback(),
        # The rate starts at that of one rank, and rises to the scaled one.
        hvd.callbacks.LearningRateWarmupCallback(initial_lr=rate, warmup_epochs=2),
    ]
    verbose = 2 if hvd.rank() == 0 else 0
    model.fit(
        batches,
        epochs=FLAGS.epochs,
        steps_per_epoch=FLAGS.steps_per_epoch,
        shuffle=False,
        callbacks=callbacks,
        verbose=verbose,
    )

    if hvd.rank() == 0:
        _loss, accuracy = model.evaluate(test_images, test_labels, verbose=0)
        print(f"held-out accuracy: {accuracy:.3f} (on {hvd.size()} rank(s))")


if __name__ == "__main__":
    app.run(main)
