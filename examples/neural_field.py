"""A neural field: a hash grid and a fused MLP learn a photograph, as a function from a point to its colour.

python examples/neural_field.py --save_to=learned.png
mpirun -n 2 python examples/neural_field.py --image=photo.jpg
"""

import keras
import numpy as np
from absl import app, flags
from PIL import Image
from sklearn.datasets import load_sample_image
from sklearn.model_selection import train_test_split

import tf_examples
from tf_examples.models import FusedMLP, HashGrid

tf_examples.define_flags()
flags.DEFINE_string("image", None, "The picture to learn. By default it is scikit-learn's photograph of a flower.")
flags.DEFINE_integer("steps", 500, "The number of training steps.", lower_bound=1)
flags.DEFINE_integer("batch_size", 8192, "The pixels in one step, over all ranks.", lower_bound=1)
flags.DEFINE_float("learning_rate", 0.02, "The rate at the start. It falls to 0 along a cosine.")
flags.DEFINE_string("save_to", None, "A file for the picture that the model has learned.")
FLAGS = flags.FLAGS


def load_picture() -> np.ndarray:
    """Return RGB in 0..1, [height, width, 3]."""
    if FLAGS.image:
        return np.array(Image.open(FLAGS.image).convert("RGB"), np.float32) / 255
    return load_sample_image("flower.jpg").astype(np.float32) / 255


def pixel_centres(height: int, width: int) -> np.ndarray:
    """Return the (x, y) of each pixel in 0..1, row by row, [height * width, 2]."""
    rows, columns = np.mgrid[:height, :width] + 0.5
    return np.stack([columns.ravel() / width, rows.ravel() / height], axis=1).astype(np.float32)


def main(_: list[str]) -> None:
    world = tf_examples.init()

    picture = load_picture()
    height, width, _channels = picture.shape
    points = pixel_centres(height, width)
    # A tenth of the pixels is held out, to see whether the field is right between the points that it was shown.
    train_points, test_points, train_colours, test_colours = train_test_split(
        points, picture.reshape(-1, 3), test_size=0.1, random_state=0
    )
    drawn = np.random.default_rng(0).integers(len(train_points), size=FLAGS.steps * FLAGS.batch_size)

    model = keras.Sequential(
        [
            keras.Input([2]),
            # Eight grids, from 16 to about 270 corners a side, hold the detail. So the MLP can be small.
            HashGrid(levels=8, features=2, log2_table_size=16, base_resolution=16, growth=1.5),
            # On a CPU, `fit` runs all of this layer as one native op.
            FusedMLP(3, width=32, hidden_layers=2),
        ]
    )
    rate = keras.optimizers.schedules.CosineDecay(FLAGS.learning_rate, FLAGS.steps)
    # A corner of a fine grid is seldom hit, and its gradient is tiny. Adam's usual epsilon would drown it.
    model.compile(keras.optimizers.Adam(rate, beta_2=0.99, epsilon=1e-15), "mean_squared_error")
    tf_examples.fit(model, train_points[drawn], train_colours[drawn], batch_size=FLAGS.batch_size, shuffle=False)

    squared_error = model.evaluate(test_points, test_colours, batch_size=FLAGS.batch_size, verbose=0)
    if world.is_chief:
        print(f"held-out PSNR: {-10 * np.log10(squared_error):.1f} dB")
    if FLAGS.save_to:
        colours = model.predict(points, batch_size=FLAGS.batch_size, verbose=0).clip(0, 1)
        if world.is_chief:
            keras.utils.save_img(FLAGS.save_to, 255 * colours.reshape(picture.shape), scale=False)


if __name__ == "__main__":
    app.run(main)
