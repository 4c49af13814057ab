"""Reads what a checkpoint says about the images that it expects."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..registry import Weights
from .locate import WeightsError, locate
from .tensors import is_hub_layout, read_settings, run_arguments

_RUN_KEYS = ("mean", "std", "image_size", "eval_crop", "eval_stretch", "interpolation", "antialias")
# transformers stores the filter as Pillow's number for it.
_PILLOW_BICUBIC = 3


def preprocessing(weights: Weights) -> dict[str, Any]:
    """Return the preprocessing that a checkpoint was trained with.

    Args:
        weights: A hub name, a folder in the hub's layout, a run, a weights file, or None.

    Returns:
        Those that it states of `mean` and `std` (for pixels in 0..255) and of the recipe's `data` keys `image_size`,
        `eval_crop`, `eval_stretch`, `interpolation` and `antialias`.
    """
    if weights is None:
        return {}
    path = locate(weights)
    if not is_hub_layout(path):
        return _from_run(path)
    try:
        timm_config = read_settings(path).get("pretrained_cfg")
        if timm_config:
            return _from_timm(timm_config)
        processor_config = read_settings(path, "preprocessor_config.json")
        return _from_transformers(processor_config) if processor_config else {}
    except (KeyError, TypeError, IndexError) as error:
        raise WeightsError(f"{path} does not describe its preprocessing in full: {error!r}") from error


def pixel_scale(weights: Weights, mean: Sequence[float], std: Sequence[float]) -> dict[str, Any]:
    """Return `{"mean": ..., "std": ...}`: the checkpoint's own if it has them, and else the ones given."""
    stated = preprocessing(weights)
    return {"mean": list(stated.get("mean", mean)), "std": list(stated.get("std", std))}


def _from_run(path: Path) -> dict[str, Any]:
    data_section = read_settings(path, "config.yaml").get("data", {})
    stored = {**data_section, **run_arguments(path)}
    return {key: stored[key] for key in _RUN_KEYS if stored.get(key) is not None}


def _from_timm(config: Mapping[str, Any]) -> dict[str, Any]:
    return _in_our_terms(
        mean=config["mean"],
        std=config["std"],
        image_size=config["input_size"][-1],
        crop=config["crop_pct"],
        interpolation=config["interpolation"],
    )


def _from_transformers(config: Mapping[str, Any]) -> dict[str, Any]:
    size = config["size"]
    return _in_our_terms(
        mean=config["image_mean"],
        std=config["image_std"],
        image_size=min(size.values()) if isinstance(size, dict) else size,
        crop=config.get("crop_pct"),
        interpolation="bicubic" if config.get("resample") == _PILLOW_BICUBIC else "bilinear",
    )


def _in_our_terms(
    mean: Sequence[float], std: Sequence[float], image_size: int, crop: float | None, interpolation: str
) -> dict[str, Any]:
    """The hub's checkpoints scale pixels to 0..1, and stretch the whole image where they name no crop."""
    return {
        "mean": [255 * value for value in mean],
        "std": [255 * value for value in std],
        "image_size": image_size,
        "eval_crop": crop or 1.0,
        "eval_stretch": not crop,
        "interpolation": interpolation,
        "antialias": True,
    }
