"""Tells which image classifier a checkpoint or a run holds, and with which arguments it was built."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..weights import RUN_WEIGHTS
from .keras_files import is_keras_file, open_keras_file
from .locate import Source, WeightsError, locate
from .preprocessing import preprocessing
from .resnet import resnet_arguments
from .stored_arguments import as_stored
from .tensors import Tensors, is_hub_layout, read_settings, run_arguments
from .vision import HEAD
from .vit import vit_arguments

# A caller may differ from the checkpoint in these, since no weight depends on them.
ADJUSTABLE = ("mean", "std")
# A run decides all of its constructor's arguments but these, which say what is loaded, returned or trained.
_LEFT_TO_THE_CALLER = frozenset({
    "weights", "name", "num_classes", "input_shape", "include_top", "pooling", "features_only", "classifier_activation",
    "dropout", "auxiliary_dropout", "auxiliary_weight", "zero_init_residual", "momentum",
    "capacity_factor", "min_capacity", "balance_weight", "gate_noise",
})  # fmt: skip
_RUN_FILES = (RUN_WEIGHTS, "model.keras")
# The kernel of the head, in timm's ResNet and in transformers' ResNet and ViT.
_HUB_HEADS = ("fc.weight", "classifier.1.weight", "classifier.weight")


@dataclass(frozen=True)
class Architecture:
    """The classifier in a checkpoint.

    Attributes:
        family: Its family.
        preset: The preset of its size, or the family where there is none.
        arguments: The constructor's arguments that the checkpoint states.
    """

    family: str
    preset: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class _Classifier:
    family: str
    signature: inspect.Signature
    size: Mapping[str, Any]


_CLASSIFIERS: dict[str, _Classifier] = {}


def add_classifier(family: str, name: str, signature: inspect.Signature, size: Mapping[str, Any]) -> None:
    """Make a family or a preset known, with its constructor's signature and the arguments that fix its size."""
    _CLASSIFIERS[name] = _Classifier(family, signature, size)


def classifier_names() -> list[str]:
    """Return the families and the presets of the image classifiers, sorted."""
    return sorted(_CLASSIFIERS)


def classifier_architecture(weights: Source) -> Architecture | None:
    """Return which classifier a checkpoint holds, or None if it holds another kind of model or does not say.

    Raises:
        WeightsError: If it is a ResNet or a ViT with a setting or a head that is not supported.

    Example:
        >>> classifier_architecture("timm/resnet18.a1_in1k").preset
        'resnet18'
    """
    path = locate(weights)
    if is_hub_layout(path):
        return _on_the_hub(weights, read_settings(path))
    if path.is_dir() or path.name in _RUN_FILES:
        in_run = _in_run(path)
        if in_run:
            return in_run
    name = _name_in_file(path)
    return Architecture(_CLASSIFIERS[name].family, name, {}) if name in _CLASSIFIERS else None


def stored_arguments(weights: Source, signature: inspect.Signature) -> dict[str, Any]:
    """Return the arguments that a checkpoint decides for the constructor of `signature`. Another family is refused."""
    architecture = classifier_architecture(weights)
    if architecture is None:
        _refuse_other_models(weights)
        stated = preprocessing(weights)
        return {key: stated[key] for key in ADJUSTABLE if key in stated}
    # ResNet and ResNeXt are one design, and have the same arguments.
    if _CLASSIFIERS[architecture.preset].signature.parameters.keys() != signature.parameters.keys():
        raise WeightsError(f"{weights} holds a {architecture.preset}; load it as {architecture.family}")
    return architecture.arguments


def usual_arguments(weights: Source, signature: inspect.Signature) -> dict[str, Any]:
    """Return what a checkpoint suggests where the caller is silent: its preset, its classes and its input's shape."""
    architecture = classifier_architecture(weights)
    usual: dict[str, Any] = {}
    if architecture:
        own = _CLASSIFIERS[architecture.preset]
        usual = {**own.size, "name": own.signature.parameters["name"].default}
    path = locate(weights)
    classes, channels = _ends_on_the_hub(path) if is_hub_layout(path) else _ends_in_file(path)
    height, width, usual_channels = signature.parameters["input_shape"].default
    side = read_settings(path).get("image_size") or preprocessing(weights).get("image_size")
    if height and side:
        height, width = (side, side) if isinstance(side, int) else side
    usual["input_shape"] = (height, width, channels or usual_channels)
    if classes:
        usual["num_classes"] = classes
    return usual


def _on_the_hub(weights: Source, config: Mapping[str, Any]) -> Architecture | None:
    if config.get("model_type") == "vit":
        family = "vit"
        arguments = vit_arguments(weights)
    elif config.get("model_type") == "resnet" or "architecture" in config:
        arguments = resnet_arguments(weights)
        family = "resnext" if arguments["groups"] > 1 else "resnet"
    else:
        return None
    stated = preprocessing(weights)
    arguments |= {key: stated[key] for key in ADJUSTABLE if key in stated}
    presets = [name for name, known in _CLASSIFIERS.items() if known.family == family and _has_size(known, arguments)]
    return Architecture(family, presets[0] if presets else family, arguments)


def _has_size(known: _Classifier, arguments: Mapping[str, Any]) -> bool:
    return bool(known.size) and all(as_stored(value) == arguments[key] for key, value in known.size.items())


def _in_run(path: Path) -> Architecture | None:
    recipe = run_arguments(path)
    name = recipe.get("name") if isinstance(recipe, dict) else None
    if name not in _CLASSIFIERS:
        return None
    arguments = {}
    for key, parameter in _CLASSIFIERS[name].signature.parameters.items():
        if key not in _LEFT_TO_THE_CALLER:
            arguments[key] = as_stored(recipe.get(key, parameter.default))
    return Architecture(_CLASSIFIERS[name].family, name, arguments)


def _refuse_other_models(weights: Source) -> None:
    path = locate(weights)
    model_type = read_settings(path).get("model_type") if is_hub_layout(path) else None
    if model_type:
        raise WeightsError(f"{weights} has model_type={model_type}; of the hub's image models, resnet and vit load")


def _keras_file(path: Path) -> Path | None:
    file = path / RUN_WEIGHTS if path.is_dir() else path
    return file if is_keras_file(file) else None


def _name_in_file(path: Path) -> str:
    file = _keras_file(path)
    if file is None:
        return ""
    with open_keras_file(file) as opened:
        return opened.model_name


def _ends_on_the_hub(path: Path) -> tuple[int | None, int | None]:
    """The number of classes and of input channels, where the checkpoint has them."""
    tensors = Tensors.open(path)
    head_shapes = [tensors.shape(name) for name in _HUB_HEADS]
    classes = next((shape[0] for shape in head_shapes if shape), None)
    timm_stem = tensors.shape("conv1.weight")
    return classes, timm_stem[1] if timm_stem else read_settings(path).get("num_channels")


def _ends_in_file(path: Path) -> tuple[int | None, int | None]:
    """The same for a Keras file, whose first convolution is the stem."""
    file = _keras_file(path)
    if file is None:
        return None, None
    with open_keras_file(file) as opened:
        kernels = {layer.name: layer.shapes[0] for layer in opened.layers}
    classes = kernels[HEAD][-1] if HEAD in kernels else None
    return classes, next((shape[2] for shape in kernels.values() if len(shape) == 4), None)
