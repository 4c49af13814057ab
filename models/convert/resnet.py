"""The names of ResNet's and ResNeXt's tensors in timm and torchvision, and in transformers."""

from __future__ import annotations

import re

import keras

from .tensors import Tensors

# Our layers with weights: `stem_conv`, `stage1_block2_3_bn`, `stage2_block1_shortcut_conv`, and so on.
_LAYER_NAME = re.compile(r"(?:stem|stage(?P<stage>\d+)_block(?P<block>\d+)_(?P<part>\d|shortcut))_(?P<kind>conv|bn)")


def fill_resnet(model: keras.Model, tensors: Tensors) -> str:
    """Fill every layer of `model` but the head, and return the checkpoint's name for the head."""
    is_timm = "conv1.weight" in tensors
    # A transformers checkpoint has this prefix if it has a head.
    prefix = "resnet." if "resnet.embedder.embedder.convolution.weight" in tensors else ""
    for layer in model.layers:
        ours = _LAYER_NAME.fullmatch(layer.name)
        if ours:
            tensors.fill(layer, _timm_name(ours) if is_timm else prefix + _transformers_name(ours))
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
