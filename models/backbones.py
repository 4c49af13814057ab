"""An image classifier as the encoder of a segmenter or a detector, and what a checkpoint decides about such a model."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec

import keras
from keras import KerasTensor, layers

from .convert.architecture import Architecture, classifier_architecture, classifier_names
from .convert.backbone import load_backbone
from .convert.load_report import load_report, set_load_report
from .convert.locate import Source, WeightsError, locate
from .convert.stored_arguments import as_stored, checkpoint_decides
from .convert.tensors import is_hub_layout, read_settings, run_arguments
from .layers.convolution import ImageShape
from .registry import Weights, create_model, get_constructor, list_models
from .vision.classifier import feature_pyramid

Arguments = ParamSpec("Arguments")

_PIXEL_SCALE = ("mean", "std")
# The checkpoint's values for these are only defaults, since the same weights serve for others.
_ADJUSTABLE = (
    *_PIXEL_SCALE,
    *("backbone_arguments", "dropout", "padded", "decoder_activation", "anchor_size", "strides", "sizes", "mask_size"),
)
# A run says nothing about these.
_LEFT_TO_THE_CALLER = ("num_classes", "weights", "input_shape", "include_top", "name")


class Backbone:
    """A convolutional classifier without its head, for further layers to stand on.

    Args:
        name: The classifier's preset or family, such as `resnet18`.
        arguments: Further arguments of its constructor.
        input_shape: The (height, width, channels) of the images.
        mean: What is subtracted from each channel. None means the classifier's own.
        std: What each channel is then divided by, likewise.

    Attributes:
        images: The input, for pixels in 0..255.
        maps: The feature maps by their stride, the finest first.
    """

    def __init__(
        self,
        name: str,
        arguments: Mapping[str, Any] | None,
        input_shape: ImageShape,
        mean: Sequence[float] | None,
        std: Sequence[float] | None,
    ) -> None:
        if name not in classifier_names():
            raise ValueError(f"the backbone should be one of {', '.join(classifier_names())}, not {name}")
        options = {**(arguments or {}), "input_shape": tuple(input_shape), "features_only": True}
        if mean is not None:
            options["mean"] = mean
        if std is not None:
            options["std"] = std
        self._name = name
        self._create = functools.partial(create_model, name, **options)
        classifier = self._create()
        self.images: KerasTensor = classifier.input
        self.maps = feature_pyramid(classifier)

    def at_stride(self, stride: int) -> KerasTensor:
        """Return the feature map of one stride, or refuse a classifier that has none."""
        if stride not in self.maps:
            strides = ", ".join(map(str, self.maps))
            raise ValueError(f"this model needs features at stride {stride}, and {self._name} has them at {strides}")
        return self.maps[stride]

    def load_weights(self, model: keras.Model, weights: Weights) -> keras.Model:
        """Fill `model` from its own weights, or its backbone from a classifier's, and return it."""
        return load_backbone(model, weights, self._create)


def upsample_to(x: KerasTensor, sides: Sequence[int | None], name: str) -> KerasTensor:
    """Double a feature map's sides. Halving an odd side rounds it, so a last row or column may be cut off or added."""
    x = layers.UpSampling2D(name=name)(x)
    missing = [side - doubled if side and doubled else 0 for side, doubled in zip(sides, x.shape[1:3], strict=True)]
    if min(missing) < 0:
        x = layers.Cropping2D([(0, max(0, -count)) for count in missing], name=f"{name}_crop")(x)
    if max(missing) > 0:
        x = layers.ZeroPadding2D([(0, max(0, count)) for count in missing], name=f"{name}_pad")(x)
    return x


def without_top(model: keras.Model, images: KerasTensor, features: Any) -> keras.Model:
    """Return the part of `model` from `images` to `features`. It shares the layers, and so the loaded weights."""
    headless = keras.Model(images, features, name=model.name)
    report = load_report(model)
    names = {layer.name for layer in headless.layers}
    new_layers = tuple(name for name in report.new_layers if name in names)
    set_load_report(headless, dataclasses.replace(report, new_layers=new_layers))
    return headless


def refuse_backbone_settings(**settings: object) -> None:
    """Raise ValueError for any of `settings` that is given to a model without a `backbone`."""
    for name, value in settings.items():
        if value:
            raise ValueError(f"{name} needs a backbone")


def as_backbone(classifier: Architecture) -> dict[str, Any]:
    """Return the arguments that put a checkpoint's classifier at the bottom of a model, with its pixel scale."""
    if classifier.family == "vit":
        raise WeightsError("a ViT has features at one stride only, and this model needs several; use a ResNet")
    decided: dict[str, Any] = {"backbone": classifier.preset}
    usual = _defaults_of(classifier.preset)
    for key, value in classifier.arguments.items():
        if key in _PIXEL_SCALE:
            decided[key] = value
        elif as_stored(value) != usual[key]:
            decided.setdefault("backbone_arguments", {})[key] = value
    return decided


def follows_checkpoint(
    family: str, from_classifier: Callable[[Architecture], dict[str, Any]] = as_backbone
) -> Callable[[Callable[Arguments, keras.Model]], Callable[Arguments, keras.Model]]:
    """Return a decorator that lets `weights` decide the arguments of a segmenter's or a detector's constructor.

    A run of the family decides the whole size, and a classifier decides the backbone. The model's `LoadReport` has
    those arguments, so that a run can build it again without the checkpoint.

    Args:
        family: The start of the names of the constructor's presets.
        from_classifier: Returns the arguments that a classifier's checkpoint decides.
    """

    def read_arguments(weights: Source) -> dict[str, Any]:
        path = locate(weights, model=family)
        classifier = classifier_architecture(weights)
        if classifier:
            return from_classifier(classifier)
        model_type = read_settings(path).get("model_type") if is_hub_layout(path) else None
        if model_type:
            raise WeightsError(f"{weights} has model_type={model_type}, which cannot be the encoder of {family}")
        return _arguments_of_run(weights, family)

    def decorate(build: Callable[Arguments, keras.Model]) -> Callable[Arguments, keras.Model]:
        @checkpoint_decides(read_arguments, _ADJUSTABLE)
        @functools.wraps(build)
        def construct(*args: Arguments.args, **kwargs: Arguments.kwargs) -> keras.Model:
            model = build(*args, **kwargs)
            given = inspect.signature(build).bind(*args, **kwargs).arguments
            if given.get("weights") is not None:
                decided = {key: given[key] for key in read_arguments(given["weights"]) if key in given}
                set_load_report(model, dataclasses.replace(load_report(model), arguments=decided))
            return model

        return construct

    return decorate


def _arguments_of_run(weights: Source, family: str) -> dict[str, Any]:
    """Empty for a weights file that is not a run's."""
    path = locate(weights)
    is_a_runs = path.is_dir() or path.name in ("model.weights.h5", "model.keras")
    stored = run_arguments(path) if is_a_runs else {}
    name = stored.get("name")
    if name not in list_models():
        return {}
    if not name.startswith(family):
        raise WeightsError(f"{weights} holds a {name}; {family} starts from its own run or from an image classifier")
    arguments = {}
    for key, default in _defaults_of(name).items():
        value = stored.get(key, default)
        if key not in _LEFT_TO_THE_CALLER and value is not None:
            arguments[key] = value
    return arguments


def _defaults_of(name: str) -> dict[str, Any]:
    parameters = inspect.signature(get_constructor(name)).parameters
    return {key: as_stored(parameter.default) for key, parameter in parameters.items()}
