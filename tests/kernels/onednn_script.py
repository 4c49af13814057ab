"""Convolutions of every kind, for test_onednn.py to read oneDNN's log of. A line `case: NAME` precedes each."""

import os

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from PIL import Image

import tf_examples
from tf_examples.config.options import Options
from tf_examples.jobs import run_prediction
from tf_examples.models.layers.convolution import GroupedConv2D


def announce(name):
    print(f"case: {name}", flush=True)


def every_kind(dtype):
    """One model with a branch for each kind of layer, over an 8 x 8 image with 8 channels."""
    image = keras.Input((8, 8, 8))
    row = layers.Reshape((64, 8))(image)
    volume = layers.Reshape((4, 4, 4, 8))(image)
    pixel = layers.AveragePooling2D(8)(image)
    branches = [
        layers.Conv1D(4, 3, padding="causal", dtype=dtype)(row),
        layers.Conv1DTranspose(4, 3, 2, dtype=dtype)(row),
        layers.SeparableConv1D(4, 3, dtype=dtype)(row),
        layers.Conv2D(4, 3, use_bias=False, dtype=dtype)(image),
        layers.Conv2D(32, 3, activation="relu", dtype=dtype)(image),
        layers.Conv2D(4, 1, dtype=dtype)(image),
        layers.Conv2D(4, 1, 2, dtype=dtype)(image),
        layers.Conv2D(4, 3, padding="same", dilation_rate=2, dtype=dtype)(image),
        layers.Conv2D(4, 3, padding="same", dtype=dtype)(pixel),
        GroupedConv2D(8, 3, groups=2, dtype=dtype)(image),
        layers.Conv2DTranspose(4, 3, 2, "same", dtype=dtype)(image),
        layers.DepthwiseConv2D(3, padding="same", dtype=dtype)(pixel),
        layers.DepthwiseConv2D(5, 2, "same", depth_multiplier=2, dtype=dtype)(image),
        layers.SeparableConv2D(4, 3, dtype=dtype)(image),
        layers.Conv3D(4, 3, padding="same", dtype=dtype)(volume),
        layers.Conv3DTranspose(4, 3, 2, "same", dtype=dtype)(volume),
    ]
    return keras.Model(image, layers.Concatenate()([layers.Flatten()(branch) for branch in branches]))


def run_accelerated(kernels, dtype, traced_batch, batches):
    os.environ["TF_EXAMPLES_KERNELS"] = kernels
    model = tf_examples.accelerate(every_kind(dtype))

    @tf.function(input_signature=[tf.TensorSpec([traced_batch, 8, 8, 8])], autograph=False)
    def predict_and_train(images):
        with tf.GradientTape() as tape:
            tape.watch(images)
            outputs = model(images, training=True)
        return model(-images), tape.gradient(outputs, [images, *model.trainable_weights])

    for batch in batches:
        announce(f"accelerate, kernels {kernels}, {dtype}, batch {batch} traced as {traced_batch}")
        predict_and_train(tf.ones([batch, 8, 8, 8]))


class OwnModel(keras.Model):
    """It has no `build`, so the engine builds it by a call."""

    def __init__(self, num_classes):
        super().__init__()
        self.convolution = layers.Conv2D(4, 3, activation="relu")
        self.pool = layers.GlobalAveragePooling2D()
        self.head = layers.Dense(num_classes)

    def call(self, images):
        return self.head(self.pool(self.convolution(keras.ops.cast(images, "float32"))))


def run_engine():
    images = np.zeros((3, 8, 8, 3), np.uint8)
    data = (images, np.array([0, 1, 0]))
    announce("a model of one's own, batch 2 and a last batch of 1")
    tf_examples.train(OwnModel, data=data, eval_data=data, steps=2, batch_size=2, model_dir="own")

    announce("train and evaluate, batch 1")
    tf_examples.train("cifar_cnn", data="synthetic", recipe="tiny", steps=2, batch_size=1, model_dir="run")

    announce("predict one picture")
    Image.fromarray(images[0]).save("one.png")
    run_prediction(Options(model_dir="run"), ["one.png"], "predictions")


if __name__ == "__main__":
    run_engine()
    run_accelerated("on", "float32", 1, [1])
    run_accelerated("off", "float32", 2, [2])
    run_accelerated("off", "float32", None, [1, 2])
    run_accelerated("off", "mixed_bfloat16", 1, [1])
