"""Particle flow: a graph network turns what a detector measured into the particles that caused it.

An event is a list of elements: tracks, and clusters of energy in the calorimeter. A charged particle leaves both, so
adding up the elements counts it twice. For each element the model predicts one particle, or none.

The events come from the built-in simulation, which needs `pip install '.[jets,simulate]'`.

    python examples/particle_flow.py
    mpirun -n 2 python examples/particle_flow.py
"""

import itertools

import keras
import numpy as np
import tensorflow as tf
from absl import app, flags
from keras import ops

import tf_examples
from tf_examples.models import GnnDense

tf_examples.define_flags()
flags.DEFINE_integer("events", 1000, "The events to simulate. A fifth of them is held out.", lower_bound=5)
flags.DEFINE_integer("steps", 400, "The number of training steps.", lower_bound=1)
flags.DEFINE_integer("batch_size", 8, "The events in one step, over all ranks.", lower_bound=1)
flags.DEFINE_float("learning_rate", 0.005, "The rate at the start. It falls to 0 along a cosine.")
FLAGS = flags.FLAGS

# The columns of an element. Type 0 is padding.
ELEMENT_TYPE = 0
# The columns of a particle. Class 0 is no particle. Momentum is pt, eta, sin phi, cos phi and energy.
CLASS = 0
CHARGE = 1
MOMENTUM = slice(2, 7)
# The columns of the model's output.
CLASS_LOGITS = slice(0, 6)
CHARGE_LOGITS = slice(6, 9)
PREDICTED_MOMENTUM = slice(9, 14)


def simulate(count: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the elements, the true particles and those that rules find, each [count, longest event, columns]."""
    events = list(itertools.islice(tf_examples.simulated_events("qq", seed), count))

    def padded(key: str) -> np.ndarray:
        return keras.utils.pad_sequences([event[key] for event in events], dtype="float32", padding="post")

    return padded("X"), padded("ygen"), padded("ycand")


def particle_loss(particles: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
    """Return a loss for each element. Charge and momentum count only where there is a particle."""
    classes = particles[..., CLASS]
    class_loss = ops.sparse_categorical_crossentropy(classes, outputs[..., CLASS_LOGITS], from_logits=True)
    charges = particles[..., CHARGE] + 1
    charge_loss = ops.sparse_categorical_crossentropy(charges, outputs[..., CHARGE_LOGITS], from_logits=True)
    momentum_loss = keras.losses.huber(particles[..., MOMENTUM], outputs[..., PREDICTED_MOMENTUM])
    return class_loss + ops.where(classes > 0, 0.3 * charge_loss + momentum_loss, 0.0)


def is_element(elements: np.ndarray) -> np.ndarray:
    return elements[..., ELEMENT_TYPE] > 0


def main(_: list[str]) -> None:
    world = tf_examples.init()

    test_count = FLAGS.events // 5
    train_elements, train_particles, _unused = simulate(FLAGS.events - test_count, seed=0)
    test_elements, test_particles, rule_based = simulate(test_count, seed=1)
    # The third part is each element's weight in the loss, which is 0 for padding.
    examples = (train_elements, train_particles, np.float32(is_element(train_elements)))
    batches = tf.data.Dataset.from_tensor_slices(examples)
    batches = batches.shuffle(len(train_elements), seed=0).repeat().batch(FLAGS.batch_size)

    model = GnnDense(
        width=48,
        id_blocks=1,
        regression_blocks=0,
        distance_widths=[16, 8],
        # Momentum is predicted as a correction to the measured one.
        heads={"widths": [48], "dropout": 0, "momentum": "relative"},
        # Each element is also told how much energy lies around it.
        geometry=True,
        scale_inputs=True,
    )
    model.get_layer("features").adapt(train_elements[is_element(train_elements)])
    rate = keras.optimizers.schedules.CosineDecay(FLAGS.learning_rate, FLAGS.steps)
    model.compile(keras.optimizers.AdamW(rate), particle_loss)
    tf_examples.fit(model, batches, steps_per_epoch=FLAGS.steps)

    is_real = is_element(test_elements)
    true_classes = test_particles[is_real][:, CLASS]
    logits = model.predict(test_elements, verbose=0)[is_real][:, CLASS_LOGITS]
    accuracy = np.mean(logits.argmax(axis=1) == true_classes)
    baseline = np.mean(rule_based[is_real][:, CLASS] == true_classes)
    if world.is_chief:
        print(f"held-out accuracy of the particle class: {accuracy:.3f} (by rules: {baseline:.3f})")


if __name__ == "__main__":
    app.run(main)
