"""The native ops over lists of tensors, against their plain forms."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from fast_paths import needs_compiler, this_processor
from subjects import train_dense
from support import distance

from tf_examples.engine.step import trainer
from tf_examples.kernels import native
from tf_examples.kernels.lists import Lists, NativeLists
from tf_examples.optimizers import settings
from tf_examples.optimizers.adam import Adam, AdamW
from tf_examples.optimizers.layerwise import Lamb
from tf_examples.optimizers.rmsprop import RMSprop
from tf_examples.optimizers.sgd import SGD

pytestmark = needs_compiler

# The last is in several pieces, which threads share.
SHAPES = [(), (5,), (0, 3), (7, 9), (300, 131)]


def random_list(seed):
    random = np.random.default_rng(seed)
    return [tf.constant(random.normal(size=shape), tf.float32) for shape in SHAPES]


def test_native_lists_give_what_plain_ones_do():
    native.load("dense", this_processor())

    def results(lists):
        first = random_list(0)
        second = random_list(1)
        variables = [tf.Variable(tensor) for tensor in first]
        read_before = variables[-1].read_value()
        lists.add_to(variables, second)
        lists.move_towards(variables, second, tf.constant(0.25))
        not_finite = [tensor * np.nan for tensor in second]
        return [
            lists.norm(first),
            lists.norm(not_finite),
            lists.norm([tf.constant(1e30)]),
            *lists.mix(first, second, 0.9, 0.1),
            *lists.changes(first, second, tf.constant(0.5)),
            *lists.changes(first, not_finite, tf.constant(0.0)),
            *variables,
            read_before,
        ]

    for found, expected in zip(results(NativeLists()), results(Lists()), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        (SGD, settings.SGDSettings(name="sgd")),
        (SGD, settings.SGDSettings(name="sgd", nesterov=True)),
        (RMSprop, settings.RMSpropSettings(name="rmsprop", momentum=0.5)),
        (Adam, settings.AdamSettings(name="adam")),
        (AdamW, settings.AdamSettings(name="adamw")),
        (Lamb, settings.LambSettings(name="lamb")),
    ],
    ids=["sgd", "nesterov", "rmsprop", "adam", "adamw", "lamb"],
)
def test_a_native_update_gives_the_weights_and_slots_of_the_plain_one(kind, fields):
    def trained(is_native):
        variables = [keras.Variable(tensor) for tensor in [*random_list(0), tf.zeros([2, 2])]]
        optimizer = kind(fields.model_copy(update={"weight_decay": 0.3, "clip_norm": 1.0}), variables)
        if is_native:
            assert optimizer.use_native_ops(native.load("dense", this_processor())) == f"native {kind.__name__}"
        for step in range(1, 4):
            gradients = [*random_list(step), tf.IndexedSlices(tf.ones([1, 2]), [1], tf.constant([2, 2]))]
            momentum = tf.constant(0.7) if step == 3 else None
            optimizer.apply(list(zip(variables, gradients, strict=True)), tf.constant(0.1), tf.constant(0.5), momentum)
            optimizer.count_step()
        return [*variables, *optimizer.keras_optimizer.variables]

    for found, expected in zip(trained(True), trained(False), strict=True):
        np.testing.assert_allclose(found.numpy(), expected.numpy(), rtol=1e-4, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "num_devices"), [("sgd", 1), ("adamw", 2)])
def test_a_run_with_native_updates_gives_the_weights_of_a_plain_one(name, num_devices, monkeypatch, capsys):
    fields = {"optimizer.name": name, "optimizer.weight_decay": 0.5, "optimizer.clip_norm": 0.1, "ema_decay": 0.5}
    train_dense(model_dir="plain", num_devices=num_devices, set=fields)
    monkeypatch.setattr(trainer, "_FEWEST_WEIGHTS_FOR_NATIVE_OPS", 0)
    train_dense(model_dir="native", num_devices=num_devices, set=fields)
    assert capsys.readouterr().err.lower().count(f"native {name}") == 1
    assert distance("plain", "native", prefix="") < 1e-6
