"""`--shard_optimizer`, on three mirrored devices. test_same_answer.py has it on real ranks."""

import keras
import pytest
import subjects
from subjects import train_dense, train_tokens, train_troubled
from support import distance

from tf_examples import UsageError

SHARDED = {"num_devices": 3, "shard_optimizer": True}
FURTHER = pytest.mark.exhaustive
OPTIMIZERS = [
    pytest.param({"name": "rmsprop", "momentum": 0}, id="rmsprop_of_used_rows"),
    pytest.param({"name": "adamw", "amsgrad": True, "weight_decay": 0.2}, id="adamw", marks=pytest.mark.slow),
    pytest.param({"name": "rmsprop", "centered": True}, id="rmsprop", marks=FURTHER),
    pytest.param({"name": "sgd", "nesterov": True, "weight_decay": 0.1}, id="sgd", marks=FURTHER),
    pytest.param({"name": "sgd", "momentum": 0}, id="plain_sgd", marks=FURTHER),
    pytest.param({"name": "lars", "weight_decay": 0.1, "trust_coefficient": 0.5}, id="lars", marks=FURTHER),
    pytest.param({"name": "lamb", "weight_decay": 0.1}, id="lamb", marks=FURTHER),
    pytest.param({"name": "ftrl"}, id="ftrl", marks=FURTHER),
]


@pytest.mark.parametrize("jit", ["off", pytest.param("on", marks=FURTHER)])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_every_optimizer_gives_the_unsharded_weights_and_slots(optimizer, jit):
    """With three tokens a row, each step leaves most of the embedding's rows unused."""
    flags = {
        "length": 3,
        "learning_rate": 0.02,
        "set": {"optimizer": {**optimizer, "clip_norm": 0.5}, "ema_decay": 0.5},
    }
    train_tokens(model_dir="whole", **flags)
    train_tokens(model_dir="sharded", jit=jit, **SHARDED, **flags)
    assert distance("whole", "sharded", prefix="") < 1e-5


@pytest.mark.slow
def test_a_run_resumes_on_any_replica_count_with_shards_or_without():
    train_dense(model_dir="unbroken", steps=8, learning_rate=0.05)
    stretches = [SHARDED, {"shard_optimizer": False}, {**SHARDED, "num_devices": 2}, SHARDED]
    for number, flags in enumerate(stretches, 1):
        train_dense(model_dir="moved", steps=2 * number, learning_rate=0.05, **flags)
    assert distance("unbroken", "moved", prefix="") < 1e-5


@pytest.mark.slow
def test_a_skipped_step_leaves_the_shards_as_they_were():
    train_troubled("", model_dir="before", steps=2, **SHARDED)
    train_troubled("0:train:7:nan", model_dir="skipped", steps=3, **SHARDED)
    assert distance("before", "skipped", prefix="") == 0


@FURTHER
def test_layers_that_thaw_are_sharded_too():
    subjects.train_thawing(model_dir="whole")
    subjects.train_thawing(model_dir="sharded", **SHARDED)
    assert distance("whole", "sharded", prefix="") < 1e-5


def test_an_optimizer_of_the_users_is_refused():
    with pytest.raises(UsageError, match="--shard_optimizer needs a built-in optimizer"):
        train_dense(optimizer=keras.optimizers.Adafactor(), shard_optimizer=True)
