"""Describes the user's own model, loss and task, so that a resumed run notices when they have changed.

A recipe holds only their names. Restoring a checkpoint checks the weights' shapes, but not that a ReLU is still a ReLU.
"""

from __future__ import annotations

import contextlib
import json
import sys
import types
from collections.abc import Mapping
from typing import Any

import keras

from tf_examples.config.trees import Tree, flatten
from tf_examples.errors import UsageError
from tf_examples.private_apis import all_layers
from tf_examples.tasks.base import Task

# Settings of a layer that change with the precision, the process or the release, and not with the model.
_IGNORED_KEYS = ("name", "dtype", "seed", "module", "registered_name", "shared_object_id", "build_config")
_LIBRARIES = ("keras", "tensorflow", "tf_examples")
# What compiled code holds differs a little between versions of Python, so it is compared within one version only.
_CODE_KEY = f"code (Python {sys.version_info.major}.{sys.version_info.minor})"


def describe_user_code(model: keras.Model | None, task: Task | None, loss: Any) -> Tree:
    """Return JSON values under dotted keys. Each argument is None unless it is the user's own."""
    description: Tree = {}
    if model is not None:
        layers = all_layers(model)
        description["layers"] = [type(layer).__name__ for layer in layers[1:]]
        for number, layer in enumerate(layers):
            description[f"layer {number}"] = _describe_layer(layer)
    if task is not None:
        description["task"] = _describe_function(type(task).losses)
    if isinstance(loss, keras.losses.Loss):
        description["loss"] = {"class": type(loss).__name__, **_settings(loss.get_config())}
    elif isinstance(loss, types.FunctionType):
        description["loss"] = {"function": loss.__name__, **_describe_function(loss)}
    elif isinstance(loss, str):
        description["loss"] = {"function": loss}
    if "loss" in description:
        description["kind of loss"] = description["loss"].pop("class", None) or description["loss"].pop("function")
    return flatten(json.loads(json.dumps(description, default=lambda value: type(value).__name__)))


def changes_in_user_code(stored: Tree, now: Tree) -> dict[str, tuple[Any, Any]]:
    """Return what differs. A key that only one side has comes from another release of Keras, and is passed over."""
    return {key: (stored[key], now[key]) for key in stored if key in now and stored[key] != now[key]}


def stored_loss(description: Tree) -> Any:
    """Return the Keras loss that a run was trained with, or None if it had its task's own.

    Raises:
        UsageError: The loss was the user's own code, which is never stored.
    """
    kind = description.get("kind of loss")
    if kind is None:
        return None
    config = {key.removeprefix("loss."): value for key, value in description.items() if key.startswith("loss.")}
    if not any(key.startswith("code") for key in config):
        with contextlib.suppress(ValueError, TypeError):
            loss = keras.losses.get(kind)
            return loss.from_config(config) if isinstance(loss, keras.losses.Loss) and config else loss
    raise UsageError(f"this run was trained with a loss of your own, {kind}; pass it to tf_examples.evaluate as `loss`")


def _describe_layer(layer: keras.Layer) -> Tree:
    description = {"trainable": layer.trainable, **_describe_function(type(layer).call)}
    if isinstance(layer, keras.layers.Lambda):
        return description | _describe_function(layer.function)
    if isinstance(layer, keras.Function):
        # Plain operations, such as `keras.ops.relu(x)` or `x + y`, are in the graph but are not layers.
        return description | {"operations": [type(operation).__name__ for operation in layer.operations]}
    if isinstance(layer, keras.Sequential):
        return description
    try:
        return description | _settings(layer.get_config())
    except NotImplementedError:
        return description


def _settings(config: Any) -> Any:
    """A Keras config without what may differ between two builds of the same model."""
    if isinstance(config, Mapping):
        return {key: _settings(value) for key, value in config.items() if key not in _IGNORED_KEYS}
    if isinstance(config, list | tuple):
        return [_settings(value) for value in config]
    return config


def _describe_function(function: Any) -> Tree:
    """The names and numbers in a function of the user's. Comments, layout and local names do not count."""
    if not isinstance(function, types.FunctionType) or str(function.__module__).partition(".")[0] in _LIBRARIES:
        return {}
    return {_CODE_KEY: _names_and_numbers(function.__code__)}


def _names_and_numbers(code: types.CodeType) -> list[str]:
    found = list(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            found += _names_and_numbers(constant)
        elif isinstance(constant, int | float):
            found.append(repr(constant))
    return found
