"""A training loop of your own, on many ranks: a gradient tape, an optimizer, and three of Horovod's calls.

On one host it needs no Horovod installed. For several, build it with `tf-examples install horovod`.

    python examples/custom_loop.py
    mpirun -n 2 python examples/custom_loop.py
"""

import keras
import numpy as np
import tensorflow as tf
from absl import app, flags
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import tf_examples.horovod as hvd

flags.DEFINE_integer("steps", 500, "The number of training steps.", lower_bound=1)
flags.DEFINE_integer("batch_size", 32, "The images in one step, on each rank.", lower_bound=1)
flags.DEFINE_float("learning_rate", 0.005, "The learning rate.")
FLAGS = flags.FLAGS


def train(model: keras.Model, batches: tf.data.Dataset) -> None:
    optimizer = keras.optimizers.Adam(FLAGS.learning_rate)
    cross_entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    # 1. The ranks drew different weights. They all start from those of rank 0.
    hvd.broadcast_variables(model.variables, root_rank=0)

    @tf.function
    def train_step(pixels: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = cross_entropy(labels, model(pixels, training=True))
        # 2. This tape returns the mean of all ranks' gradients, so their weights stay equal.
        gradients = hvd.DistributedGradientTape(tape).gradient(loss, model.trainable_variables)
        optimizer.apply(gradients, model.trainable_variables)
        return loss

    for step, (pixels, labels) in enumerate(batches.take(FLAGS.steps), start=1):
        loss = train_step(pixels, labels)
        if step % 100 == 0 and hvd.rank() == 0:
            print(f"step {step}: loss {float(loss):.3f} on rank 0")


def accuracy_of(model: keras.Model, pixels: np.ndarray, labels: np.ndarray) -> float:
    """Each rank scores its own share. The shares may differ in size, so the ranks add up counts and not accuracies."""
    share = slice(hvd.rank(), None, hvd.size())
    is_right = np.argmax(model(pixels[share]), axis=1) == labels[share]
    # 3. A collective waits for every rank, so it must never stand under `if hvd.rank() == 0`.
    right = hvd.allreduce(tf.constant(is_right.sum()), op=hvd.Sum)
    return int(right) / len(labels)


def main(_: list[str]) -> None:
    hvd.init()
    # Each rank takes one of its host's cards.
    cards = tf.config.list_physical_devices("GPU")
    if cards:
        tf.config.set_visible_devices(cards[hvd.local_rank()], "GPU")

    pixels, labels = load_digits(return_X_y=True)
    pixels = pixels.astype(np.float32) / 16
    train_pixels, test_pixels, train_labels, test_labels = train_test_split(pixels, labels, random_state=0)
    # Each rank trains on its own shard, and all take the same number of steps.
    shard = tf.data.Dataset.from_tensor_slices((train_pixels, train_labels)).shard(hvd.size(), hvd.rank())
    batches = shard.shuffle(len(train_pixels)).repeat().batch(FLAGS.batch_size)

    model = keras.Sequential([keras.Input([64]), keras.layers.Dense(128, activation="relu"), keras.layers.Dense(10)])
    train(model, batches)

    accuracy = accuracy_of(model, test_pixels, test_labels)
    if hvd.rank() == 0:
        print(f"held-out accuracy: {accuracy:.3f} (on {hvd.size()} rank(s))")


if __name__ == "__main__":
    app.run(main)
