"""Segmentation: a U-Net labels each pixel of a noisy picture as background, disc or square.

python examples/segmentation.py
mpirun -n 2 python examples/segmentation.py
"""

import keras
import numpy as np
import tensorflow as tf
from absl import app, flags
from keras import ops

import tf_examples
from tf_examples.models import UNet2D

tf_examples.define_flags()
flags.DEFINE_integer("steps", 500, "The number of training steps.", lower_bound=1)
flags.DEFINE_integer("batch_size", 16, "The pictures in one step, over all ranks.", lower_bound=1)
flags.DEFINE_float("learning_rate", 0.01, "The rate at the start. It falls to 0 along a cosine.")
FLAGS = flags.FLAGS

SIZE = 32
CLASSES = 3
DISC = 1
SQUARE = 2


def draw_pictures(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return grey pictures, [count, SIZE, SIZE, 1], and the class of each of their pixels, [count, SIZE, SIZE].

    Discs and squares have the same range of brightness, so only a pixel's surroundings tell them apart.
    """
    random = np.random.default_rng(seed)
    rows, columns = np.mgrid[:SIZE, :SIZE]
    pictures = np.full((count, SIZE, SIZE), 60.0)
    masks = np.zeros((count, SIZE, SIZE), np.int32)
    for picture, mask in zip(pictures, masks, strict=True):
        for shape in random.permutation([DISC, SQUARE]):
            radius = random.uniform(4, 8)
            x, y = random.uniform(radius, SIZE - radius, size=2)
            if shape == DISC:
                inside = np.hypot(columns - x, rows - y) < radius
            else:
                inside = np.maximum(abs(columns - x), abs(rows - y)) < radius
            picture[inside] = random.uniform(110, 230)
            mask[inside] = shape
    pictures += random.normal(0, 15, pictures.shape)
    return pictures.clip(0, 255).astype(np.float32)[..., None], masks


def cross_entropy_and_dice(masks: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """Return one loss for each picture.

    Cross-entropy counts each pixel alike, so the background rules it. Dice counts each class alike, however small.
    """
    truth = ops.one_hot(ops.cast(masks, "int32"), CLASSES)
    cross_entropy = ops.categorical_crossentropy(truth, logits, from_logits=True)

    probabilities = ops.softmax(logits)
    overlap = ops.sum(truth * probabilities, axis=(1, 2))
    total = ops.sum(truth + probabilities, axis=(1, 2))
    dice = (2 * overlap + 1) / (total + 1)
    return ops.mean(cross_entropy, axis=(1, 2)) + 1 - ops.mean(dice, axis=1)


def main(_: list[str]) -> None:
    world = tf_examples.init()

    # The seeds are fixed, because every rank must hold the same data.
    train_pictures, train_masks = draw_pictures(FLAGS.steps * FLAGS.batch_size, seed=0)
    test_pictures, test_masks = draw_pictures(256, seed=1)

    model = UNet2D(CLASSES, input_shape=(SIZE, SIZE, 1), width=8, levels=2, padded=True, batch_norm=True, dropout=0)
    rate = keras.optimizers.schedules.CosineDecay(FLAGS.learning_rate, FLAGS.steps)
    # Intersection over union, averaged over the two shapes. The background would only flatter it.
    iou = keras.metrics.IoU(CLASSES, target_class_ids=[DISC, SQUARE], sparse_y_pred=False, name="iou")
    model.compile(keras.optimizers.Adam(rate), cross_entropy_and_dice, metrics=[iou])
    tf_examples.fit(model, train_pictures, train_masks, batch_size=FLAGS.batch_size)

    scores = model.evaluate(test_pictures, test_masks, return_dict=True, verbose=0)
    if world.is_chief:
        print(f"held-out IoU of the shapes: {scores['iou']:.3f}")


if __name__ == "__main__":
    app.run(main)
