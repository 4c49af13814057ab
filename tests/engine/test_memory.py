"""Fitting a step into memory."""

from pathlib import Path

import keras
import pytest
import tensorflow as tf
import yaml
from subjects import train_dense
from support import distance

from tf_examples import RunError
from tf_examples.engine.setup import memory


def wide(input_shape, num_classes):
    """Each example keeps 400 kB for the backward pass, in few weights."""
    layers = [keras.layers.RepeatVector(1000), keras.layers.Dense(100, "tanh"), keras.layers.GlobalAveragePooling1D()]
    return keras.Sequential([keras.Input(input_shape), *layers, keras.layers.Dense(num_classes)])


def test_auto_splits_the_batch_as_far_as_memory_asks_and_keeps_the_answer(monkeypatch):
    for name, free, expected in (("roomy", 1e9, 1), ("tight", 2.2e6, 4)):
        monkeypatch.setattr(memory, "free_memory", lambda free=free: free)
        train_dense(wide, accumulation_steps="auto", model_dir=name, set={"optimizer.name": "sgd"})
        assert yaml.safe_load(Path(name, "config.yaml").read_text())["accumulation_steps"] == expected
    assert distance("roomy", "tight") < 1e-6


class Greedy(keras.Layer):
    def call(self, inputs):
        return inputs + tf.random.uniform([tf.cast(tf.abs(inputs[0, 0]), tf.int64) + 2**50])[0]

    def compute_output_shape(self, shape):
        return shape


def test_running_out_of_memory_gives_advice():
    with pytest.raises(RunError, match=r"^out of memory during step 1; --accumulation_steps=auto"):
        train_dense(lambda: keras.Sequential([keras.Input([4]), Greedy(), keras.layers.Dense(3)]))
