"""Object detection: a RetinaNet finds and reads the handwritten digits on a page.

A detector has a fixed grid of boxes, called anchors. For each it predicts the classes, and how to move it onto the
object. A box is (left, top, right, bottom), in pixels.

    python examples/detection.py
    mpirun -n 2 python examples/detection.py
"""

from collections.abc import Iterator

import keras
import numpy as np
from absl import app, flags
from PIL import Image
from sklearn.datasets import load_digits

import tf_examples
from tf_examples.models import Detector, RetinaNet

tf_examples.define_flags()
flags.DEFINE_integer("steps", 600, "The number of training steps.", lower_bound=1)
flags.DEFINE_integer("batch_size", 16, "The pages in one step, over all ranks.", lower_bound=1)
flags.DEFINE_float("learning_rate", 0.005, "The rate at the start. It falls to 0 along a cosine.")
FLAGS = flags.FLAGS

SIZE = 64
DIGITS = load_digits()
# The held-out pages are drawn from handwriting that training never sees.
TRAIN_DIGITS, TEST_DIGITS = np.split(np.random.default_rng(0).permutation(len(DIGITS.images)), [1400])


def draw_page(digits: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return an RGB page with a digit in three of its quarters, their boxes, [3, 4], and their classes, [3]."""
    page = Image.new("RGB", (SIZE, SIZE))
    chosen = random.choice(digits, 3)
    quarters = random.permutation([(0, 0), (0, 1), (1, 0), (1, 1)])[:3]
    boxes = []
    for digit, quarter in zip(chosen, quarters, strict=True):
        side = int(random.integers(16, 28))
        left, top = quarter * SIZE // 2 + random.integers(SIZE // 2 - side, size=2)
        ink = Image.fromarray(np.uint8(DIGITS.images[digit] * 15))
        page.paste(ink.resize((side, side)), (left, top))
        boxes.append([left, top, left + side, top + side])
    return np.array(page, np.float32), np.array(boxes, np.float32), DIGITS.target[chosen]


def iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the intersection over union of each pair of boxes: [n, 4] and [m, 4] give [n, m]."""
    top_left = np.maximum(first[:, None, :2], second[:, :2])
    bottom_right = np.minimum(first[:, None, 2:], second[:, 2:])
    intersection = (bottom_right - top_left).clip(0).prod(axis=-1)
    first_areas = (first[:, 2:] - first[:, :2]).prod(axis=-1)
    second_areas = (second[:, 2:] - second[:, :2]).prod(axis=-1)
    return intersection / (first_areas[:, None] + second_areas - intersection)


def encode(boxes: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """Return how to turn each anchor into its box: the shift of the centre, and the log of each side's growth."""
    anchor_sides = anchors[:, 2:] - anchors[:, :2]
    shifts = (boxes[:, :2] + boxes[:, 2:] - anchors[:, :2] - anchors[:, 2:]) / 2
    growths = (boxes[:, 2:] - boxes[:, :2]) / anchor_sides
    return np.concatenate([shifts / anchor_sides, np.log(growths)], axis=1)


def training_example(anchors: np.ndarray, random: np.random.Generator) -> tuple:
    """Return a page, what each anchor should predict for it, and how much each anchor counts in the two losses."""
    page, boxes, classes = draw_page(TRAIN_DIGITS, random)
    overlaps = iou(anchors, boxes)
    nearest = overlaps.argmax(axis=1)
    is_object = overlaps.max(axis=1) >= 0.5
    is_background = overlaps.max(axis=1) < 0.4
    targets = {"logits": np.eye(10)[classes[nearest]] * is_object[:, None], "deltas": encode(boxes[nearest], anchors)}
    # Keras averages a loss over all anchors, and RetinaNet over those on an object. Anchors in between count nothing.
    scale = len(anchors) / max(is_object.sum(), 1)
    weights = {"logits": (is_object | is_background) * scale, "deltas": is_object * scale}
    return page, targets, weights


def training_batches(anchors: np.ndarray) -> Iterator[tuple]:
    random = np.random.default_rng(0)
    while True:
        examples = [training_example(anchors, random) for _ in range(FLAGS.batch_size)]
        yield keras.tree.map_structure(lambda *rows: np.array(rows, np.float32), *examples)


def precision_and_recall(detector: Detector) -> tuple[float, float]:
    """A digit is found if a confident detection has its class and an IoU of 0.5. A second such detection is wrong."""
    random = np.random.default_rng(1)
    pages, true_boxes, true_classes = zip(*[draw_page(TEST_DIGITS, random) for _ in range(128)], strict=True)
    # `detect` moves the anchors, and keeps the best of the boxes that overlap.
    detections = keras.tree.map_structure(np.array, detector.detect(np.stack(pages)))
    is_confident = detections["scores"] > 0.4
    found = 0
    for page, kept in enumerate(is_confident):
        is_close = iou(true_boxes[page], detections["boxes"][page, kept]) >= 0.5
        is_same_class = true_classes[page][:, None] == detections["classes"][page, kept]
        found += (is_close & is_same_class).any(axis=1).sum()
    return found / max(is_confident.sum(), 1), found / np.size(true_classes)


def main(_: list[str]) -> None:
    world = tf_examples.init()

    model = RetinaNet(
        num_classes=10,
        input_shape=(SIZE, SIZE, 3),
        backbone="resnet10",
        width=16,
        top_level=3,
        pyramid_width=48,
        head_depth=1,
        anchor_size=2,
    )
    detector = Detector(model)

    # The focal loss turns down the anchors that are already right, which are nearly all of the background.
    focal = keras.losses.BinaryFocalCrossentropy(apply_class_balancing=True, from_logits=True)
    rate = keras.optimizers.schedules.CosineDecay(FLAGS.learning_rate, FLAGS.steps)
    model.compile(keras.optimizers.AdamW(rate), loss={"logits": focal, "deltas": keras.losses.Huber(0.1)})
    tf_examples.fit(model, training_batches(detector.anchors.boxes), steps_per_epoch=FLAGS.steps, shuffle=False)

    precision, recall = precision_and_recall(detector)
    if world.is_chief:
        print(f"held-out recall: {recall:.3f} (at a precision of {precision:.3f})")


if __name__ == "__main__":
    app.run(main)
