"""Reads what a checkpoint says about the images that it expects, and about its classes."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ..registry import Weights
from .config_keys import ConfigKeys
from .locate import Source, WeightsError, locate
from .tensors import is_hub_layout, read_settings, run_arguments, run_metadata

_RUN_KEYS = ("mean", "std", "image_size", "eval_crop", "eval_stretch", "interpolation", "antialias")
# transformers stores the filter as Pillow's number for it.
_PILLOW_FILTERS = {2: "bilinear", 3: "bicubic"}
_PROCESSOR_NAME_KEYS = ("image_processor_type", "feature_extractor_type")
_PROCESSOR_KEYS = ConfigKeys(
    file="preprocessor_config.json",
    model_type="an image processor",
    arguments={},
    defaults={"do_normalize": True, "do_rescale": True, "rescale_factor": 1 / 255, "image_mean": 0.5, "image_std": 0.5},
    supported={"do_resize": (True,), "do_center_crop": (False,), "do_pad": (False,), "resample": (2, 3)},
    read_elsewhere=(*_PROCESSOR_NAME_KEYS, "size", "crop_pct"),
    harmless=(
        *("processor_class", "do_convert_rgb", "crop_size", "pad_size", "default_to_square"),
        *("data_format", "input_data_format", "return_tensors", "device", "disable_grouping"),
    ),
    heads={},
)
# What transformers' processors assume. ResNet's checkpoints use the one of ConvNeXt.
_PROCESSOR_DEFAULTS: dict[str, dict[str, Any]] = {
    "ViT": {"size": 224, "resample": 2},
    "ConvNext": {"size": 384, "resample": 3, "crop_pct": 0.875},
}
# From this size on, ConvNeXt's processor stretches the image and does not crop it.
_STRETCHED_SIZE = 384
_LabelKind = Literal["single", "multiple", "number"]
# transformers' `problem_type` -> our `label_kind`.
_LABEL_KINDS: dict[str, _LabelKind] = {
    "single_label_classification": "single",
    "multi_label_classification": "multiple",
    "regression": "number",
}
PROBLEM_TYPES = tuple(_LABEL_KINDS)


def preprocessing(weights: Weights) -> dict[str, Any]:
    """Return the preprocessing that a checkpoint was trained with.

    Args:
        weights: A hub name, a folder in the hub's layout, a run, a weights file, or None.

    Returns:
        Those that it states of `mean` and `std` (for pixels in 0..255) and of the recipe's `data` keys `image_size`,
        `eval_crop`, `eval_stretch`, `interpolation` and `antialias`.

    Raises:
        WeightsError: If it states a step or a setting that is not supported.
    """
    if weights is None:
        return {}
    path = locate(weights)
    if not is_hub_layout(path):
        return _from_run(path)
    try:
        config = read_settings(path)
        if config.get("pretrained_cfg"):
            return _from_timm(config["pretrained_cfg"], weights)
        processor = _PROCESSOR_KEYS.read(weights)
        return _from_transformers(processor, config, weights) if processor else {}
    except (KeyError, TypeError, IndexError) as error:
        raise WeightsError(f"{path} does not describe its preprocessing in full: {error!r}") from error


def class_names(weights: Source) -> list[str]:
    """Return the names of a checkpoint's or a run's classes. Those that it only counts are named by their index."""
    path = locate(weights)
    if not is_hub_layout(path):
        return list(run_metadata(path).get("class_names", ()))
    config = read_settings(path)
    names = config.get("id2label") or {}
    count = len(names) or config.get("num_classes") or config.get("num_labels") or 0
    listed = config.get("label_names")
    if isinstance(listed, list) and len(listed) == count:
        return [str(name) for name in listed]
    return [str(names.get(str(index), index)) for index in range(count)]


def label_kind(weights: Source) -> _LabelKind | None:
    """Return `single`, `multiple` or `number` for the head of a checkpoint on the hub, or None if it does not say."""
    stated = _LABEL_KINDS.get(str(read_settings(locate(weights)).get("problem_type")))
    if stated is None and len(class_names(weights)) == 1:
        return "number"  # a softmax over one logit would always give 1
    return stated


def _from_run(path: Path) -> dict[str, Any]:
    data_section = read_settings(path, "config.yaml").get("data", {})
    stored = {**data_section, **run_arguments(path)}
    stored["image_size"] = stored.get("image_size") or run_metadata(path).get("image_size")
    return {key: stored[key] for key in _RUN_KEYS if stored.get(key) is not None}


def _from_timm(config: Mapping[str, Any], weights: Source) -> dict[str, Any]:
    _, height, width = config["input_size"]
    crop_mode = config.get("crop_mode", "center")
    stretches = crop_mode == "squash" and config["crop_pct"] == 1
    if height != width:
        raise _unsupported(weights, "input_size", config["input_size"], "a square")
    if crop_mode != "center" and not stretches:
        raise _unsupported(weights, "crop_mode", crop_mode, "center, or squash with a crop_pct of 1,")
    if config["interpolation"] not in _PILLOW_FILTERS.values():
        raise _unsupported(weights, "interpolation", config["interpolation"], "bilinear or bicubic")
    return {
        "mean": [255 * value for value in config["mean"]],
        "std": [255 * value for value in config["std"]],
        **_resizing(width, None if stretches else config["crop_pct"], config["interpolation"]),
    }


def _from_transformers(stated: Mapping[str, Any], config: Mapping[str, Any], weights: Source) -> dict[str, Any]:
    kind = _processor_kind(stated, config, weights)
    processor = {**_PROCESSOR_DEFAULTS[kind], **stated}
    side = _side(processor["size"], kind, weights)
    crops = kind == "ConvNext" and side < _STRETCHED_SIZE
    # The processor's statistics are for pixels that it has rescaled, and ours are for 0..255.
    unit = 1 / processor["rescale_factor"] if processor["do_rescale"] else 1.0
    mean = processor["image_mean"] if processor["do_normalize"] else 0.0
    std = processor["image_std"] if processor["do_normalize"] else 1.0
    return {
        "mean": [unit * value for value in np.atleast_1d(mean).tolist()],
        "std": [unit * value for value in np.atleast_1d(std).tolist()],
        **_resizing(side, processor["crop_pct"] if crops else None, _PILLOW_FILTERS[processor["resample"]]),
    }


def _processor_kind(processor: Mapping[str, Any], config: Mapping[str, Any], weights: Source) -> str:
    for key in _PROCESSOR_NAME_KEYS:
        if key in processor:
            kind = re.sub("(ImageProcessor|FeatureExtractor).*", "", processor[key])
            if kind not in _PROCESSOR_DEFAULTS:
                raise _unsupported(weights, key, processor[key], "the processor of ViT or of ConvNext")
            return kind
    return "ViT" if config.get("model_type") == "vit" else "ConvNext"


def _side(size: Any, kind: str, weights: Source) -> int:
    if isinstance(size, int):
        return size
    if kind == "ConvNext" and set(size) == {"shortest_edge"}:
        return size["shortest_edge"]
    if kind == "ViT" and set(size) == {"height", "width"} and size["height"] == size["width"]:
        return size["height"]
    raise _unsupported(weights, "size", size, "a square")


def _resizing(image_size: int, crop: float | None, interpolation: str) -> dict[str, Any]:
    """Without a crop, the whole image is stretched."""
    return {
        "image_size": image_size,
        "eval_crop": crop or 1.0,
        "eval_stretch": not crop,
        "interpolation": interpolation,
        "antialias": True,
    }


def _unsupported(weights: Source, key: str, value: Any, supported: str) -> WeightsError:
    return WeightsError(f"the preprocessing of {weights} has {key}={value}, where only {supported} is supported")
