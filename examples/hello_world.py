"""Train your own Keras model. The same file runs alone or on ranks: mpirun -n 2 python examples/hello_world.py"""

import keras
from sklearn.datasets import load_digits

import tf_examples


def classifier(input_shape: tuple[int, ...], num_classes: int) -> keras.Model:
    return keras.Sequential(
        [
            keras.Input(input_shape),
            keras.layers.Rescaling(1 / 16),
            keras.layers.Dense(128, activation="relu"),
            keras.layers.Dense(num_classes),
        ]
    )


if __name__ == "__main__":
    pixels, labels = load_digits(return_X_y=True)
    result = tf_examples.train(classifier, data=(pixels, labels), epochs=10, batch_size=64, learning_rate=0.01)
    print(f"accuracy {result['metrics']['accuracy']:.3f} on {result['world_size']} rank(s)")
