"""Makes a family's constructor and its presets, which take their size from a checkpoint or refuse it."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any

import keras

from ..convert.architecture import ADJUSTABLE, add_classifier, stored_arguments, usual_arguments
from ..convert.load_report import load_report, set_load_report
from ..convert.locate import Source, locate
from ..convert.stored_arguments import refuse_conflicts
from ..registry import Constructor, register

# Other libraries' spellings, and what to write here.
_OTHER_SPELLINGS = {
    "pretrained": "name a checkpoint with weights=, as list_checkpoints() does",
    "classes": "write num_classes=",
    "in_chans": "write input_shape=(None, None, channels)",
}
_FAMILY_NAMES: dict[Constructor, str] = {}


def family(name: str, /, **defaults: Any) -> Callable[[Constructor], Constructor]:
    """Return a decorator that registers a family of classifiers, whose size follows the checkpoint in `weights`.

    Args:
        name: The family's name, for `create_model`.
        **defaults: Arguments that replace the defaults of the decorated function.

    Example:
        >>> @family("resnet")
        ... def ResNet(num_classes=1000, weights=None, *, depths=(3, 4, 6, 3), name="resnet50"): ...
    """

    def decorate(build: Constructor) -> Constructor:
        constructor = _registered(name, name, inspect.unwrap(build), defaults, size={})
        _FAMILY_NAMES[constructor] = name
        return constructor

    return decorate


def preset(
    of_family: Constructor, name: str, python_name: str, size: Mapping[str, Any], num_classes: int = 1000
) -> Constructor:
    """Register one size of a family, and return its constructor. A checkpoint of another size is refused.

    Args:
        of_family: The family's constructor.
        name: The preset's name, for `create_model` and for the model itself.
        python_name: What the new constructor is called.
        size: The arguments that the preset sets. A caller may still pass others in their place.
        num_classes: The number of logits where neither the caller nor a checkpoint gives one.
    """
    defaults = {"num_classes": num_classes, "name": name}
    constructor = _registered(_FAMILY_NAMES[of_family], name, inspect.unwrap(of_family), defaults, size)
    return renamed(constructor, python_name)


def renamed(constructor: Constructor, python_name: str) -> Constructor:
    """Give a constructor the name under which `tf_examples.models` has it, for `help` and for a run's record."""
    constructor.__name__ = python_name
    constructor.__qualname__ = python_name
    constructor.__module__ = "tf_examples.models"
    return constructor


def _registered(
    family_name: str, name: str, build: Constructor, defaults: Mapping[str, Any], size: Mapping[str, Any]
) -> Constructor:
    signature = _with_defaults(inspect.signature(build), {**defaults, **size})

    @functools.wraps(build)
    def construct(*args: Any, **kwargs: Any) -> keras.Model:
        asked = {**size, **_given_arguments(signature, args, kwargs)}
        _check_statistics(asked)
        weights = asked.get("weights")
        if weights is None:
            return build(**{**defaults, **asked})
        locate(weights, model=name)  # so that an error suggests this model's checkpoints
        stored = stored_arguments(weights, signature)
        refuse_conflicts(weights, asked, stored, ADJUSTABLE)
        usual = usual_arguments(weights, signature)
        if size:
            usual.pop("name", None)
        arguments = {**defaults, **usual, **stored, **asked}
        return _with_report(build(**arguments), weights, {key: arguments[key] for key in stored})

    construct.__signature__ = signature  # type: ignore[attr-defined]
    add_classifier(family_name, name, signature, size)
    return register(name)(construct)


def _with_defaults(signature: inspect.Signature, defaults: Mapping[str, Any]) -> inspect.Signature:
    parameters = [
        parameter.replace(default=defaults.get(name, parameter.default))
        for name, parameter in signature.parameters.items()
    ]
    return signature.replace(parameters=parameters)


def _given_arguments(signature: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """What the caller passed, by name. As with the language models, a checkpoint may come first."""
    for spelling, advice in _OTHER_SPELLINGS.items():
        if spelling in kwargs:
            raise TypeError(f"there is no argument {spelling}; {advice}")
    if args and isinstance(args[0], str | os.PathLike):
        given = signature.bind(*args[1:], weights=args[0], **kwargs).arguments
    else:
        given = signature.bind(*args, **kwargs).arguments
    if not given.get("num_classes", 1):
        raise ValueError("num_classes should be at least 1; for a model without its head, pass include_top=False")
    return given


def _check_statistics(asked: Mapping[str, Any]) -> None:
    """`normalize` fits statistics of any length to the channels, and would hide a value that was left out."""
    channels = asked.get("input_shape", (3,))[-1]
    for name in ("mean", "std"):
        if name in asked and len(asked[name]) not in (1, 3, channels):
            raise ValueError(f"{name} should have one value for each of the {channels} channels")


def _with_report(model: keras.Model, weights: Source, decided: Mapping[str, Any]) -> keras.Model:
    set_load_report(model, dataclasses.replace(load_report(model), arguments=decided, source=os.fspath(weights)))
    return model
