"""Recomputed activations give the same gradients in less memory, and leave no trace."""

import json
import sys
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from subjects import PLAIN_SGD
from support import ROOT, distance, run

import tf_examples
from tf_examples.config.options import Options
from tf_examples.engine.setup import memory
from tf_examples.errors import UsageError
from tf_examples.jobs import create_trainer
from tf_examples.kernels.recomputed_parts import recompute_activations
from tf_examples.models import UNet3D
from tf_examples.models.layers.attention import TransformerBlock
from tf_examples.models.layers.experts import MixtureOfExperts
from tf_examples.models.layers.normalization import InstanceNorm

# Heads of 16 take the native attention.
NOISY = {"model.width": 32, "model.heads": 2, "model.dropout": 0.3}
ENCODER = {**NOISY, "model.attention_dropout": 0.3}
SEQUENCES = np.random.default_rng(0).normal(size=(24, 6, 16)).astype(np.float32)
DATA = (SEQUENCES, SEQUENCES[:, 0, :3].argmax(1))


def case(name, model, settings, *, usual=False, **flags):
    marks = [pytest.mark.slow, *[pytest.mark.exhaustive] * (not usual)]
    return pytest.param(model, settings, flags, id=name, marks=marks)


def changes_of_one_step(model, settings, flags):
    """Under plain SGD at a rate of 1, they are the gradients."""
    settings = {**settings, **PLAIN_SGD, "optimizer.clip_norm": None}
    options = Options(model=model, recipe="tiny", dataset="synthetic", learning_rate=1, set=settings, **flags)
    with create_trainer(options) as trainer:
        for weight in trainer.model.trainable_weights:
            if "lora" in weight.name:
                weight.assign(np.random.default_rng(0).normal(0, 0.1, weight.shape))  # a zero would hide a gradient
        before = [weight.numpy() for weight in trainer.model.weights]
        assert trainer.train_step().applied
        return [weight.numpy() - old for weight, old in zip(trainer.model.weights, before, strict=True)]


@pytest.mark.parametrize(
    ("model", "settings", "flags"),
    [
        case("t5", "t5", {**NOISY, "model.inner_dropout": 0.3}, usual=True),
        case("unet3d", "unet3d", {}, usual=True),
        case("bert", "bert", ENCODER),
        case("shared-block", "albert", ENCODER),
        case("electra", "electra", {}, task="pretraining"),
        case("gpt2", "gpt2", ENCODER),
        case("bart", "bart", NOISY),
        case("transformer", "transformer", NOISY),
        case("vit", "vit", NOISY),
        case("lora", "bert", {**ENCODER, "lora.rank": 2}),
        case("frozen", "bert", {**ENCODER, "freeze": ["embeddings", "block0"]}),
        case("replicas", "bert", ENCODER, num_devices=2, accumulation_steps=2),
        case("xla", "bert", ENCODER, jit="on"),
        case("xla-unet3d", "unet3d", {}, jit="on"),
        case("bf16", "gpt2", ENCODER, dtype="bf16"),
        case("bf16-unet3d", "unet3d", {}, dtype="bf16"),
    ],
)
def test_the_gradients_are_the_same(model, settings, flags):
    plain = changes_of_one_step(model, settings, flags)
    again = changes_of_one_step(model, {**settings, "recompute": True}, flags)
    largest = max(np.abs(change).max() for change in plain)
    assert largest > 1e-3
    tolerance = 2e-2 if "dtype" in flags else 1e-5
    for first, second in zip(plain, again, strict=True):
        np.testing.assert_allclose(second, first, atol=tolerance * largest)


def with_experts(input_shape, num_classes):
    """One mixture lies between the blocks, and one inside a block."""
    inputs = keras.Input(input_shape, name="x")
    first = TransformerBlock(1, 16, dropout=0.2, name="first")
    second = TransformerBlock(1, 16, dropout=0.2, name="second")
    second.activation = MixtureOfExperts(2, balance_weight=1.0, gate_noise="rsample")
    second.activation.build(input_shape)
    x = second(MixtureOfExperts(3, balance_weight=1.0)(first(inputs)))
    return keras.Model(inputs, keras.layers.Dense(num_classes)(x[:, 0]))


def one_block(input_shape, num_classes):
    layers = [TransformerBlock(1, 16, dropout=0.2, name="block"), keras.layers.Flatten(name="flat")]
    layers.append(keras.layers.Dense(num_classes, name="head"))
    return keras.Sequential([keras.Input(input_shape, name="x"), *layers], name="model")


def train(model, folder, steps, recompute):
    settings = {**PLAIN_SGD, "recompute": recompute}
    return tf_examples.train(model, data=DATA, model_dir=folder, steps=steps, learning_rate=0.1, set=settings)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_experts_keep_their_noise_and_their_balance_loss():
    train(with_experts, "plain", 2, False)
    train(with_experts, "again", 2, True)
    assert distance("plain", "again") < 1e-6


@pytest.mark.slow
def test_it_may_change_on_a_resume_and_is_not_saved():
    def saved_layers(folder):
        with zipfile.ZipFile(Path(folder, "model.keras")) as archive:
            config = json.loads(archive.read("config.json"))
        return [(layer["class_name"], sorted(layer["config"])) for layer in config["config"]["layers"]]

    train(one_block, "plain", 2, False)
    train(one_block, "changed", 1, False)
    trained = train(one_block, "changed", 2, True).model
    assert distance("plain", "changed") < 1e-6
    assert saved_layers("changed") == saved_layers("plain")
    graph = tf.function(lambda x: trained(x, training=True)).get_concrete_function(SEQUENCES).graph
    assert not any(op.type == "IsNan" for op in graph.get_operations())


def test_other_families_are_refused_by_name():
    with pytest.raises(UsageError, match="recompute is for transformers and the 3-D U-Net, and cifar_cnn has none"):
        create_trainer(Options(model="cifar_cnn", recipe="tiny", dataset="synthetic", set={"recompute": True}))


def test_the_3d_unet_is_told_by_its_layers_and_not_by_its_name():
    assert recompute_activations(UNet3D(2, input_shape=(4, 4, 4, 1), widths=(2, 2), name="mine"))

    volumes = keras.Input((4, 4, 4, 1))
    features = keras.layers.Conv3D(2, 1)(volumes)
    activated = keras.layers.LeakyReLU()(InstanceNorm(1e-6)(features))
    logits = keras.layers.Conv3D(2, 1)(activated)
    for outputs in (features, logits + features, keras.layers.Concatenate()([logits, features]), [activated, logits]):
        assert not recompute_activations(keras.Model(volumes, outputs, name="unet3d"))


@pytest.mark.slow
@pytest.mark.exhaustive
def test_automatic_accumulation_counts_one_block_and_the_inputs_of_the_others():
    def estimate(depth, recompute):
        settings = {"model.depth": depth, "data.image_size": 64, "recompute": recompute}
        trainer = create_trainer(Options(model="vit", recipe="tiny", dataset="synthetic", set=settings))
        example = memory.one_example(trainer.data.train_split, 0, trainer.pipeline, trainer.runtime.strategy)
        return memory._activation_bytes(trainer.model, trainer.task, example)

    assert estimate(1, False) < estimate(6, True) < 0.5 * estimate(6, False)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_memory_really_falls():
    job = run([sys.executable, ROOT / "benchmarks" / "recompute.py", "--steps=1", "gpt2"])
    assert job.wait() == 0, job.stdout + job.stderr
