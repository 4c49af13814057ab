"""An ordinary Keras program, moved to many devices by the two lines that are marked 1 and 2.

python examples/plain_keras.py
mpirun -n 2 python examples/plain_keras.py
python examples/plain_keras.py --strategy=mirrored --num_devices=2
python examples/plain_keras.py --model_dir=run   # stop it, and run this again: it resumes
"""

import keras
from absl import app, flags
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import tf_examples

tf_examples.define_flags()  # optional: it adds --device, --strategy, --dtype, --model_dir and more
flags.DEFINE_integer("epochs", 40, "The most passes over the data.", lower_bound=1)
flags.DEFINE_integer("batch_size", 64, "The images in one step, over all ranks.", lower_bound=1)
flags.DEFINE_string("save_to", None, "A .keras file for the trained model.")
FLAGS = flags.FLAGS


def main(_: list[str]) -> None:
    world = tf_examples.init()  # 1. This comes before any TensorFlow operation.

    # Every rank loads all of the data, and splits it in the same way.
    pixels, labels = load_digits(return_X_y=True)
    train_pixels, test_pixels, train_labels, test_labels = train_test_split(pixels, labels, random_state=0)

    model = keras.Sequential(
        [
            keras.Input([64]),
            keras.layers.Rescaling(1 / 16),
            keras.layers.Dense(128, activation="relu"),
            keras.layers.Dropout(0.2),
            keras.layers.Dense(10, activation="softmax", dtype="float32"),
        ]
    )
    # The batch is the whole job's, so the rate does not depend on the number of ranks.
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["accuracy"])

    history = tf_examples.fit(  # 2. This was `model.fit(`.
        model,
        train_pixels,
        train_labels,
        batch_size=FLAGS.batch_size,
        epochs=FLAGS.epochs,
        validation_split=0.1,
        # Callbacks see the whole job's numbers, so all ranks decide alike.
        callbacks=[
            keras.callbacks.ReduceLROnPlateau(factor=0.5, patience=2),
            keras.callbacks.EarlyStopping(patience=6, restore_best_weights=True),
        ],
        verbose=2,
    )

    _loss, accuracy = model.evaluate(test_pixels, test_labels, verbose=0)
    if FLAGS.save_to:
        model.save(FLAGS.save_to)
    if world.is_chief:
        print(f"held-out accuracy: {accuracy:.3f} (after {len(history.epoch)} epochs on {world.size} rank(s))")


if __name__ == "__main__":
    app.run(main)
