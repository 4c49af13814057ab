"""A checkpoint's config.json is honoured or refused, and decides the size."""

import functools
import json

import pytest

from tf_examples.models import list_checkpoints, list_models
from tf_examples.models.convert.config_keys import NO_HEAD, ConfigKeys
from tf_examples.models.convert.locate import WeightsError, locate
from tf_examples.models.convert.stored_arguments import checkpoint_decides

KEYS = ConfigKeys(
    model_type="toy",
    arguments={"width": "d_model", "dropout": "drop", "activation": "act"},
    defaults={"act": "relu"},
    supported={"act": ("gelu", "relu"), "is_decoder": (False,)},
    harmless=("colour",),
    heads={"ToyModel": NO_HEAD, "ToyForTags": "tags"},
)


@checkpoint_decides(KEYS.read_arguments, adjustable=["dropout"])
def toy(weights=None, *, width=4, dropout=0.0, activation="gelu"):
    return width, dropout, activation


def checkpoint(folder, **changes):
    config = {"model_type": "toy", "architectures": ["ToyForTags"], "d_model": 8, "drop": 0.5, **changes}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def test_the_checkpoint_decides_what_the_caller_leaves_open(tmp_path):
    weights = checkpoint(tmp_path, colour="red", _commit="abc", unset=None, use_cache=True)
    assert toy(weights) == (8, 0.5, "relu")
    assert toy(weights, width=8, dropout=0.1) == (8, 0.1, "relu")
    assert KEYS.read_head(weights) == "tags"
    # Even the default is refused when it is asked for, as a preset does.
    with pytest.raises(WeightsError, match=r"has width=8, but .* width=4"):
        functools.partial(toy, width=4)(weights)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"is_decoder": True}, "is_decoder=true, where only false"),
        ({"act": "swish"}, 'act="swish"'),
        ({"rope_theta": 1e4}, "has rope_theta"),
        ({"pruned_heads": {"0": [1]}}, "pruned_heads"),
        ({"architectures": ["ToyForChoices"]}, "ToyForChoices"),
        ({"model_type": "other"}, "holds other, not toy"),
    ],
)
def test_what_is_not_declared_is_refused_by_name(tmp_path, changes, message):
    with pytest.raises(WeightsError, match=message):
        toy(checkpoint(tmp_path, **changes))


def test_a_written_config_reads_back(tmp_path):
    arguments = {"width": 6, "dropout": 0.2, "activation": "relu"}
    weights = checkpoint(tmp_path, **KEYS.to_config(arguments, NO_HEAD))
    assert (KEYS.read_arguments(weights), KEYS.read_head(weights)) == (arguments, NO_HEAD)


def test_a_name_without_an_owner_gets_a_hint_from_the_known_checkpoints():
    assert {known.model for known in list_checkpoints()} <= set(list_models())
    with pytest.raises(WeightsError, match="owner: google-bert/bert-base-uncased"):
        locate("bert-base-uncased")
    with pytest.raises(WeightsError, match=r"such as timm/resnet18\.a1_in1k"):
        locate("imagenet", "resnet18")
