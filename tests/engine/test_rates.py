"""Which weights get which rate and decay, and what a run records of a recipe that was fitted to it."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import yaml
from subjects import points
from support import logged

import tf_examples
from tf_examples import UsageError
from tf_examples.models import create_model
from tf_examples.optimizers.keras_optimizer import KerasOptimizer
from tf_examples.optimizers.layer_decay import rate_factors
from tf_examples.optimizers.settings import OptimizerSettings
from tf_examples.registry import OPTIMIZERS


def blocks(input_shape):
    names = ("embeddings", "block0", "block1", "logits")
    return keras.Sequential([keras.Input(input_shape), *(keras.layers.Dense(3, name=name) for name in names)])


@pytest.mark.parametrize("name", ["adamw", "lars", "lamb", "plug-in"])
def test_an_attention_bias_is_updated_as_any_other_bias(name):
    attention = keras.layers.MultiHeadAttention(2, 3, bias_initializer="ones")
    attention.build((1, 4, 6), (1, 4, 6))
    biases = [variable for variable in attention.weights if variable.name == "bias"]
    assert [len(bias.shape) for bias in biases] == [2, 2, 2, 1]
    if name == "plug-in":
        optimizer = KerasOptimizer(OptimizerSettings(name=name, weight_decay=0.5), keras.optimizers.Lion(), biases)
    else:
        optimizer = OPTIMIZERS[name].implementation(OPTIMIZERS[name].settings(name=name, weight_decay=0.5), biases)
    optimizer.apply([(bias, tf.ones(bias.shape)) for bias in biases], tf.constant(0.1), tf.constant(1.0))
    for bias in biases:
        np.testing.assert_allclose(bias.numpy(), 0.9, atol=1e-5)


def test_electras_layers_get_the_rates_of_its_own_code():
    model = create_model("electra", task="classification", vocab_size=32, width=8, depth=3, heads=2, embedding_width=4)
    factors = rate_factors(model, 0.5)
    found = {layer.name: {factors.get(id(weight), 1) for weight in layer.weights} for layer in model.layers}
    expected = {"embeddings": 5, "projection": 5, "block0": 4, "block1": 3, "block2": 2, "head_pooler": 0, "logits": 0}
    assert {name: value for name, value in found.items() if value} == {name: {0.5**n} for name, n in expected.items()}
    with pytest.raises(UsageError, match="layer_decay needs a model whose layers are called block0"):
        rate_factors(keras.Sequential([keras.layers.Dense(1)]), 0.5)


def test_a_step_moves_each_layer_by_its_own_rate():
    """Adam's first step moves every weight by the rate."""
    settings = {"optimizer.layer_decay": 0.5}
    trained = tf_examples.train(blocks, data=points(), steps=1, learning_rate=0.16, set=settings).model
    moved = [np.abs(layer.bias.numpy()).mean() for layer in trained.layers]
    assert moved == pytest.approx([0.01, 0.02, 0.04, 0.16], rel=1e-3)


def test_a_run_records_its_fitted_recipe_and_goes_on_from_it():
    flags = {"data": points(40), "eval_data": points(20, 1), "model_dir": "run"}
    settings = {"small_data.least_steps": 12, "small_data.least_batch_size": 50, "log_steps": 1}
    assert tf_examples.train(blocks, set=settings, **flags)["step"] == 12
    stored = yaml.safe_load(Path("run/config.yaml").read_text())
    assert (stored["batch_size"], stored["epochs"]) == (40, 12)
    tf_examples.train(blocks, set=settings, epochs=14, **flags)
    assert [record["step"] for record in logged("run")] == list(range(1, 15))


def test_a_dry_run_shows_the_stretched_warmup():
    result = tf_examples.train("resnet8", data="digits", epochs=9, set={"data.image_size": 8}, dry_run=True)
    assert (result["recipe"]["batch_size"], result["warmup_steps"]) == (256, round(result["steps"] * 5 / 90))
