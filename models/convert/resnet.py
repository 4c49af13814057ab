"""The names of ResNet's and ResNeXt's tensors and settings in timm and torchvision, and in transformers."""

from __future__ import annotations

import re
from typing import Any

import keras

from .config_keys import NO_HEAD, ConfigKeys
from .locate import Source, WeightsError, locate
from .preprocessing import PROBLEM_TYPES
from .tensors import Tensors, read_settings
from .vision import fill_stem

KEYS = ConfigKeys(
    model_type="resnet",
    arguments={
        "depths": "depths",
        "width": "embedding_size",
        "downsample_in_first_stage": "downsample_in_first_stage",
        "downsample_in_bottleneck": "downsample_in_bottleneck",
    },
    defaults={
        "depths": [3, 4, 6, 3],
        "embedding_size": 64,
        "hidden_sizes": [256, 512, 1024, 2048],
        "layer_type": "bottleneck",
        "downsample_in_first_stage": False,
        "downsample_in_bottleneck": False,
    },
    supported={"layer_type": ("bottleneck", "basic"), "hidden_act": ("relu",), "problem_type": PROBLEM_TYPES},
    read_elsewhere=("num_channels",),
    harmless=("out_features", "out_indices", "stage_names"),
    heads={"ResNetForImageClassification": "classification", "ResNetModel": NO_HEAD, "ResNetBackbone": NO_HEAD},
)

# timm's `architecture` -> the depths, whether the blocks are bottlenecks, and their groups. Its other ResNets differ in
# their stems, shortcuts or pooling, and some of them in ways that no tensor shows.
_TIMM_SIZES = {
    "resnet18": ([2, 2, 2, 2], False, 1),
    "resnet26": ([2, 2, 2, 2], True, 1),
    "resnet34": ([3, 4, 6, 3], False, 1),
    "resnet50": ([3, 4, 6, 3], True, 1),
    "resnet101": ([3, 4, 23, 3], True, 1),
    "resnet152": ([3, 8, 36, 3], True, 1),
    "resnext50_32x4d": ([3, 4, 6, 3], True, 32),
    "resnext101_32x4d": ([3, 4, 23, 3], True, 32),
}
_TIMM_KEYS = ConfigKeys(
    model_type="resnet",
    arguments={},
    supported={"architecture": tuple(_TIMM_SIZES), "global_pool": ("avg",), "model_args": ({},)},
    read_elsewhere=("pretrained_cfg", "num_classes", "label_names"),
    harmless=("num_features", "label_descriptions"),
    heads={},
)

# Our layers with weights: `stem_conv`, `stage1_block2_3_bn`, `stage2_block1_shortcut_conv`, and so on.
_LAYER_NAME = re.compile(r"(?:stem|stage(?P<stage>\d+)_block(?P<block>\d+)_(?P<part>\d|shortcut))_(?P<kind>conv|bn)")


def resnet_arguments(weights: Source) -> dict[str, Any]:
    """Return the arguments of `ResNet` that a checkpoint of timm or transformers decides, or refuse a setting."""
    if "architecture" in read_settings(locate(weights)):
        depths, bottleneck, groups = _TIMM_SIZES[_TIMM_KEYS.read(weights)["architecture"]]
        usual = {argument: KEYS.defaults[key] for argument, key in KEYS.arguments.items()}
        return {**usual, "depths": depths, "bottleneck": bottleneck, "groups": groups, "small_stem": False}

    config = KEYS.read(weights)
    bottleneck = config["layer_type"] == "bottleneck"
    first_stage = config["embedding_size"] * (4 if bottleneck else 1)
    doubling = [first_stage * 2**stage for stage in range(len(config["depths"]))]
    if config["hidden_sizes"] != doubling:
        raise WeightsError(f"{weights} has hidden_sizes={config['hidden_sizes']}, where only {doubling} is supported")
    return {**KEYS.read_arguments(weights), "bottleneck": bottleneck, "groups": 1, "small_stem": False}


def fill_resnet(model: keras.Model, tensors: Tensors) -> str:
    """Fill every layer of `model` but the head, and return the checkpoint's name for the head."""
    is_timm = "conv1.weight" in tensors
    # A transformers checkpoint has this prefix if it has a head.
    prefix = "resnet." if "resnet.embedder.embedder.convolution.weight" in tensors else ""
    for layer in model.layers:
        ours = _LAYER_NAME.fullmatch(layer.name)
        if not ours:
            continue
        module = _timm_name(ours) if is_timm else prefix + _transformers_name(ours)
        if layer.name == "stem_conv":
            fill_stem(layer, tensors, module)
        else:
            tensors.fill(layer, module)
    return "fc" if is_timm else "classifier.1"


def _timm_name(ours: re.Match[str]) -> str:
    if ours["stage"] is None:
        return f"{ours['kind']}1"
    block = f"layer{ours['stage']}.{int(ours['block']) - 1}"
    if ours["part"] == "shortcut":
        position = 0 if ours["kind"] == "conv" else 1
        return f"{block}.downsample.{position}"
    return f"{block}.{ours['kind']}{ours['part']}"


def _transformers_name(ours: re.Match[str]) -> str:
    kind = "convolution" if ours["kind"] == "conv" else "normalization"
    if ours["stage"] is None:
        return f"embedder.embedder.{kind}"
    block = f"encoder.stages.{int(ours['stage']) - 1}.layers.{int(ours['block']) - 1}"
    if ours["part"] == "shortcut":
        return f"{block}.shortcut.{kind}"
    return f"{block}.layer.{int(ours['part']) - 1}.{kind}"
