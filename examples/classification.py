"""Image classification: a ResNet learns to read handwritten digits.

python examples/classification.py
mpirun -n 2 python examples/classification.py --model=resnet20
"""

import keras
import numpy as np
import tensorflow as tf
from absl import app, flags
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import tf_examples
from tf_examples.models import create_model

tf_examples.define_flags()
flags.DEFINE_string("model", "resnet8", "A classifier that suits small images, such as resnet20 or resnext11.")
flags.DEFINE_integer("steps", 400, "The number of training steps.", lower_bound=1)
flags.DEFINE_integer("batch_size", 64, "The images in one step, over all ranks.", lower_bound=1)
flags.DEFINE_float("learning_rate", 0.01, "The rate at the start. It falls to 0 along a cosine.")
flags.DEFINE_string("save_to", None, "A .keras file for the trained model.")
FLAGS = flags.FLAGS

SIZE = 16
CLASSES = 10


def load_images() -> tuple[np.ndarray, np.ndarray]:
    """Return images as every image model here takes them, RGB in 0..255, and one-hot labels."""
    digits = load_digits()
    grey = digits.images[..., None] * (255 / 16)
    grey = tf.image.resize(grey, [SIZE, SIZE])
    images = tf.image.grayscale_to_rgb(grey).numpy()
    return images, keras.utils.to_categorical(digits.target, CLASSES)


def shift(image: tf.Tensor, label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Move an image by up to a pixel each way, so that the model cannot learn the pixels by heart."""
    padded = tf.pad(image, [[1, 1], [1, 1], [0, 0]])
    return tf.image.random_crop(padded, [SIZE, SIZE, 3]), label


def main(_: list[str]) -> None:
    # This chooses the devices and joins the other ranks, so it comes before any TensorFlow operation.
    world = tf_examples.init()

    images, labels = load_images()
    train_images, test_images, train_labels, test_labels = train_test_split(images, labels, random_state=0)
    # Write the pipeline as for one process. `fit` gives each rank its share of every batch.
    batches = tf.data.Dataset.from_tensor_slices((train_images, train_labels))
    batches = batches.shuffle(len(train_images), seed=0).repeat().map(shift).batch(FLAGS.batch_size)

    # The model normalises its input itself, and returns logits.
    model = create_model(FLAGS.model, num_classes=CLASSES, input_shape=(SIZE, SIZE, 3))
    rate = keras.optimizers.schedules.CosineDecay(FLAGS.learning_rate, FLAGS.steps)
    model.compile(
        optimizer=keras.optimizers.AdamW(rate, weight_decay=0.05),
        loss=keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.1),
        metrics=["accuracy"],
    )
    tf_examples.fit(model, batches, steps_per_epoch=FLAGS.steps)

    # Every rank runs the rest of the script, but the file is written once.
    scores = model.evaluate(test_images, test_labels, return_dict=True, verbose=0)
    if FLAGS.save_to:
        model.save(FLAGS.save_to)
    if world.is_chief:
        print(f"held-out accuracy: {scores['accuracy']:.3f}")


if __name__ == "__main__":
    app.run(main)
