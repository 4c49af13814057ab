"""Layers that are frozen at first, and then train at a lower rate."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from subjects import normalised, points, train_thawing
from support import distance, needs_horovod, needs_mpirun, on_ranks, saved_state

import tf_examples
from tf_examples.errors import UsageError

pytestmark = pytest.mark.slow


def test_it_matches_a_loop_with_two_keras_optimizers():
    result = train_thawing(batch_size=48, steps=5)

    keras.utils.set_random_seed(0)
    model = normalised((4,), 3)
    features, labels = points()
    head = model.layers[-1].trainable_weights
    body = model.trainable_weights[:-2]
    optimizers = [keras.optimizers.AdamW(rate, weight_decay=0.1, epsilon=1e-8) for rate in (0.01, 0.0025)]
    for optimizer in optimizers:
        optimizer.exclude_from_weight_decay(var_names=["bias", "gamma", "beta"])
    for step in range(5):
        thawed = step >= 2
        with tf.GradientTape() as tape:
            logits = model(features, training=thawed)
            loss = tf.reduce_mean(keras.losses.sparse_categorical_crossentropy(labels, logits, from_logits=True))
        gradients, _ = tf.clip_by_global_norm(tape.gradient(loss, head + body if thawed else head), 0.1)
        optimizers[0].apply(gradients[:2], head)
        if thawed:
            optimizers[1].apply(gradients[2:], body)

    for weight, expected in zip(result.model.weights, model.weights, strict=True):
        np.testing.assert_allclose(weight.numpy(), expected.numpy(), atol=2e-5, err_msg=weight.path)


def test_it_resumes_exactly_before_at_and_after_the_boundary():
    train_thawing(steps=5, model_dir="whole")
    for steps in (1, 2, 3, 5):
        train_thawing(steps=steps, model_dir="resumed", set={"as_written": True})
    assert distance("whole", "resumed", prefix="") == 0


@pytest.mark.exhaustive
def test_a_longer_run_does_not_freeze_the_layers_again():
    halfway = {"unfreeze": {"at": 0.5, "unit": "fraction"}}
    train_thawing(steps=2, model_dir="run", set=halfway)
    before = saved_state("run")["optimizer/main.unfrozen/iteration/0"]
    train_thawing(steps=10, model_dir="run", set=halfway, callbacks=[keras.callbacks.Callback()])
    assert (before, saved_state("run")["optimizer/main.unfrozen/iteration/0"]) == (1, 9)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"steps": 2}, "unfreeze.at=2 .* is not reached"),
        ({"set": {"unfreeze.keep_frozen": ["backbone"]}}, "no weight of the layers in `freeze` is left"),
        ({"set": {"freeze": ["*"]}}, "freeze leaves no weight to train"),
    ],
)
def test_what_cannot_be_honoured_is_refused(flags, message):
    with pytest.raises(UsageError, match=message):
        train_thawing(**flags)


def test_unfreezing_needs_something_frozen():
    with pytest.raises(UsageError, match="nothing is frozen"):
        tf_examples.train(normalised, data=points(), set={"unfreeze.at": 1})


@needs_mpirun
@pytest.mark.parametrize(
    "strategy", ["multi_worker", pytest.param("horovod", marks=[needs_horovod, pytest.mark.exhaustive])]
)
@pytest.mark.exhaustive
def test_two_ranks_cross_the_boundary_and_train_adapters_as_one_does(strategy):
    as_written = {"as_written": True}
    train_thawing(steps=5, model_dir="one")
    train_thawing(steps=1, model_dir="two", set=as_written)
    lora = {"model": "vit", "recipe": "tiny", "dataset": "synthetic", "steps": 3, "set": {"lora.rank": 2}}
    tf_examples.train(**lora, data=None, model_dir="lora_one")
    calls = [
        {"call": "subjects:train_thawing", "steps": 5, "model_dir": "two", "set": as_written},
        {**lora, "model_dir": "lora_two"},
    ]
    results = on_ranks(2, [{**call, "strategy": strategy} for call in calls])
    assert [result.get("world_size") for result in results] == [2, 2], results
    assert distance("one", "two") < 1e-5
    assert distance("lora_one", "lora_two") < 1e-5


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("family", "frozen"),
    [("cyclegan", "generator*"), ("wide_deep", "wide*"), ("bert", "backbone"), ("t5", "encoder_block*")],
)
def test_models_with_several_parts_or_sparse_gradients_thaw(family, frozen):
    settings = {"freeze": [frozen], "unfreeze": {"at": 2, "unit": "steps"}}
    tf_examples.train(family, data="synthetic", recipe="tiny", steps=3, set=settings, model_dir="run")
    counts = {name: int(count) for name, count in saved_state("run").items() if "/iteration/" in name}
    assert {count for name, count in counts.items() if "unfrozen" in name} == {1}
    assert {count for name, count in counts.items() if "unfrozen" not in name} == {3}
