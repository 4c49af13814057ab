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
from tf_examples.tasks.regression.program import Program

# A run without this key is from before `compile` was followed.
IS_COMPILED = "compiled"
# Settings of a layer that change with the precision, the process or the release, and not with the model.
_IGNORED_KEYS = ("name", "dtype", "seed", "module", "registered_name", "shared_object_id", "build_config")
_LIBRARIES = ("keras", "tensorflow", "tf_examples")
# What compiled code holds differs a little between versions of Python, so it is compared within one version only.
_CODE_KEY = f"code (Python {sys.version_info.major}.{sys.version_info.minor})"


def describe_user_code(model: keras.Model | None, task: Task | None, loss: Any, program: Program | None = None) -> Tree:
    """Return JSON values under dotted keys. Each argument is None unless it is the user's own.

    Args:
        model: The model.
        task: The task.
        loss: The `loss` that was passed.
        program: The settings that the model is trained with, unless those of its `compile` are passed over.
    """
    description: Tree = {}
    if model is not None:
        layers = all_layers(model)
        description["layers"] = [type(layer).__name__ for layer in layers[1:]]
        for number, layer in enumerate(layers):
            description[f"layer {number}"] = _describe_layer(layer)
    if model is not None and program is not None:
        description[IS_COMPILED] = program.is_compiled
        description["has its own step"] = program.has_own_step
        if program.has_own_step:
            description["train_step"] = _describe_function(type(model).train_step)
            description["compute_loss"] = _describe_function(type(model).compute_loss)
        if program.is_compiled:
            description["compiled losses"] = _describe_losses(program.loss)
            description["loss_weights"] = repr(program.loss_weights)
    if task is not None:
        description["task"] = _describe_function(type(task).losses)
    if keras.tree.is_nested(loss):
        description["losses"] = _describe_losses(loss)
    elif loss is not None:
        description |= _describe_loss(loss)
    return flatten(json.loads(json.dumps(description, default=lambda value: type(value).__name__)))


def describe_compiled(model: keras.Model) -> Tree:
    """Return the same for a model that `fit` trains as it was compiled."""
    steps = {name: _describe_function(getattr(type(model), name)) for name in ("train_step", "compute_loss")}
    return describe_user_code(model, None, {"compiled": model.loss}) | flatten(steps)


def _describe_losses(losses: Any) -> list[Tree]:
    """A list stays one value, so that adding or removing a loss counts as a change."""
    leaves = keras.tree.flatten_with_path(losses)
    return [{"output": list(path), **flatten(_describe_loss(loss))} for path, loss in leaves]


def _describe_loss(loss: Any) -> Tree:
    if isinstance(loss, keras.losses.Loss):
        return {"loss": _settings(loss.get_config()), "kind of loss": type(loss).__name__}
    if isinstance(loss, types.FunctionType):
        return {"loss": _describe_function(loss), "kind of loss": loss.__name__}
    return {"kind of loss": loss} if isinstance(loss, str) else {}


def changes_in_user_code(stored: Tree, now: Tree) -> dict[str, tuple[Any, Any]]:
    """Return what differs. A key that only one side has comes from another release of Keras, and is passed over."""
    return {key: (stored[key], now[key]) for key in stored if key in now and stored[key] != now[key]}


def stored_loss(description: Tree) -> Any:
    """Return the Keras loss that a run was trained with, or None if it had its task's own.

    Raises:
        UsageError: The loss was the user's own code, which is never stored.
    """
    if "losses" in description:
        entries = description["losses"]
        if all(isinstance(entry["output"][0], int) for entry in entries):
            return [stored_loss(entry) for entry in entries]
        return {"/".join(map(str, entry["output"])): stored_loss(entry) for entry in entries}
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
