"""A GAN: CycleGAN turns digits in chalk into digits in neon, though it never sees the same digit in both.

The model has its own `train_step` and two optimizers. The step is written for one device, and `fit` sums the
gradients over the ranks.

    python examples/gan.py
    mpirun -n 2 python examples/gan.py
"""

import keras
import numpy as np
import tensorflow as tf
from absl import app, flags
from keras import ops
from sklearn.datasets import load_digits

import tf_examples
from tf_examples.models import CycleGAN

tf_examples.define_flags()
flags.DEFINE_integer("steps", 600, "The number of training steps.", lower_bound=1)
flags.DEFINE_integer("batch_size", 4, "The pictures of each style in one step, over all ranks.", lower_bound=1)
flags.DEFINE_float("learning_rate", 0.004, "The rate at the start. It falls to 0 along a cosine.")
flags.DEFINE_float("cycle_weight", 20, "How much it counts that a round trip gives the picture back.")
FLAGS = flags.FLAGS

SIZE = 16
# The RGB colours of the background and of the stroke.
CHALK = ((30, 70, 50), (240, 240, 240))
NEON = ((40, 10, 90), (255, 150, 20))


def paint(strokes: np.ndarray, style: tuple) -> np.ndarray:
    background, stroke = np.array(style, np.float32)
    return background + strokes * (stroke - background)


def least_squares(scores: tf.Tensor, target: float) -> tf.Tensor:
    """A discriminator scores each patch of a picture: 1 for real, and 0 for fake."""
    return ops.mean(ops.square(scores - target))


def distance(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    return ops.mean(ops.abs(first - second)) / 255


class CycleTrainer(keras.Model):
    """Holds the four networks and their optimizers. Calling it turns chalk into neon."""

    def __init__(self, networks: keras.Model, rate: keras.optimizers.schedules.LearningRateSchedule) -> None:
        super().__init__()
        self.to_chalk = networks.get_layer("to_a")
        self.to_neon = networks.get_layer("to_b")
        self.judge_chalk = networks.get_layer("judge_a")
        self.judge_neon = networks.get_layer("judge_b")
        # `fit` finds optimizers and metrics among the model's attributes.
        self.generator_optimizer = keras.optimizers.Adam(rate, beta_1=0.5)
        self.judge_optimizer = keras.optimizers.Adam(rate, beta_1=0.5)
        self.generator_loss = keras.metrics.Mean(name="generator_loss")
        self.judge_loss = keras.metrics.Mean(name="judge_loss")

    def call(self, chalk: tf.Tensor) -> tf.Tensor:
        return self.to_neon(chalk)

    def train_step(self, batch: tuple[tf.Tensor, tf.Tensor]) -> dict[str, tf.Tensor]:
        chalk, neon = batch
        with tf.GradientTape(persistent=True) as tape:
            fake_neon = self.to_neon(chalk)
            fake_chalk = self.to_chalk(neon)
            fake_scores = ops.concatenate([self.judge_neon(fake_neon), self.judge_chalk(fake_chalk)])
            real_scores = ops.concatenate([self.judge_neon(neon), self.judge_chalk(chalk)])
            judge_loss = least_squares(real_scores, 1) + least_squares(fake_scores, 0)

            # Any digit in neon would fool the judge. The round trip makes it the same digit.
            cycle_loss = distance(self.to_chalk(fake_neon), chalk) + distance(self.to_neon(fake_chalk), neon)
            # A picture that already has the right style should stay as it is.
            identity_loss = distance(self.to_chalk(chalk), chalk) + distance(self.to_neon(neon), neon)
            generator_loss = least_squares(fake_scores, 1) + FLAGS.cycle_weight * (cycle_loss + identity_loss / 2)

        generator_weights = self.to_neon.trainable_weights + self.to_chalk.trainable_weights
        judge_weights = self.judge_neon.trainable_weights + self.judge_chalk.trainable_weights
        generator_gradients = tape.gradient(generator_loss, generator_weights)
        judge_gradients = tape.gradient(judge_loss, judge_weights)
        self.generator_optimizer.apply(generator_gradients, generator_weights)
        self.judge_optimizer.apply(judge_gradients, judge_weights)

        self.generator_loss.update_state(generator_loss)
        self.judge_loss.update_state(judge_loss)
        return {"generator_loss": self.generator_loss.result(), "judge_loss": self.judge_loss.result()}


def main(_: list[str]) -> None:
    world = tf_examples.init()

    strokes = tf.image.resize(load_digits().images[..., None] / 16, [SIZE, SIZE]).numpy()
    for_chalk, for_neon, held_out = np.split(strokes, [750, 1500])
    chalk = tf.data.Dataset.from_tensor_slices(paint(for_chalk, CHALK)).shuffle(750, seed=0)
    neon = tf.data.Dataset.from_tensor_slices(paint(for_neon, NEON)).shuffle(750, seed=1)
    batches = tf.data.Dataset.zip(chalk, neon).repeat().batch(FLAGS.batch_size)

    networks = CycleGAN(input_shape=(SIZE, SIZE, 3), width=8, blocks=1, halvings=1, pool_size=0)
    model = CycleTrainer(networks, keras.optimizers.schedules.CosineDecay(FLAGS.learning_rate, FLAGS.steps))
    model.compile()
    tf_examples.fit(model, batches, steps_per_epoch=FLAGS.steps)

    # We painted both styles ourselves, so the right translation is known. An empty picture is the score to beat.
    truth = paint(held_out, NEON)
    error = np.abs(model.predict(paint(held_out, CHALK), verbose=0) - truth).mean()
    empty_error = np.abs(paint(0 * held_out, NEON) - truth).mean()
    if world.is_chief:
        print(f"held-out pixel error: {error:.1f} of 255 (an empty picture: {empty_error:.1f})")


if __name__ == "__main__":
    app.run(main)
