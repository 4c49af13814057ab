"""Lets a checkpoint decide a constructor's arguments, and refuses an argument that disagrees with it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any, ParamSpec

import keras

from .locate import Source, WeightsError

Arguments = ParamSpec("Arguments")


class CheckpointConflictError(WeightsError):
    """An argument, or a preset, disagrees with the checkpoint.

    Args:
        weights: The checkpoint.
        asked: The arguments that disagree.
        stored: The checkpoint's values for them.
    """

    def __init__(self, weights: Source, asked: Mapping[str, Any], stored: Mapping[str, Any]) -> None:
        self.asked = asked
        self.stored = stored
        theirs = ", ".join(f"{name}={stored[name]!r}" for name in asked)
        ours = ", ".join(f"{name}={value!r}" for name, value in asked.items())
        super().__init__(
            f"{weights} has {theirs}, but the preset or the arguments ask for {ours}; "
            "name the family without a size, and the checkpoint decides"
        )


def checkpoint_decides(
    read_arguments: Callable[[Source], Mapping[str, Any]], adjustable: Collection[str] = ()
) -> Callable[[Callable[Arguments, keras.Model]], Callable[Arguments, keras.Model]]:
    """Return a decorator that gives a constructor the arguments that its `weights` have stored.

    The stored arguments replace the constructor's defaults. One that the caller passes, other than None, must agree.
    A preset that is a `functools.partial` of the constructor passes its size, and so must agree too.

    Args:
        read_arguments: Returns the arguments that a checkpoint or a run decides.
        adjustable: The arguments in which the caller may differ, because no weight depends on them.

    Example:
        >>> @register("bert")
        ... @checkpoint_decides(KEYS.read_arguments, adjustable=["dropout"])
        ... def Bert(weights=None, *, width=768, dropout=0.1): ...
    """

    def decorate(constructor: Callable[Arguments, keras.Model]) -> Callable[Arguments, keras.Model]:
        signature = inspect.signature(constructor)

        @functools.wraps(constructor)
        def construct(*args: Arguments.args, **kwargs: Arguments.kwargs) -> keras.Model:
            call = signature.bind(*args, **kwargs)
            weights = call.arguments.get("weights")
            if weights is not None:
                stored = read_arguments(weights)
                given = {name: value for name, value in call.arguments.items() if value is not None}
                refuse_conflicts(weights, given, stored, adjustable)
                call.arguments.update({name: value for name, value in stored.items() if name in signature.parameters})
                call.arguments.update(given)
            return constructor(*call.args, **call.kwargs)

        return construct

    return decorate


def refuse_conflicts(
    weights: Source, given: Mapping[str, Any], stored: Mapping[str, Any], adjustable: Collection[str]
) -> None:
    """Raise `CheckpointConflictError` if a `given` argument that is not `adjustable` differs from the `stored` one."""
    asked = {}
    for name, value in given.items():
        if name in adjustable or stored.get(name) is None:
            continue
        comparable = as_stored(value)
        if stored[name] not in (value, comparable):
            asked[name] = value
    if asked:
        raise CheckpointConflictError(weights, asked, {name: stored[name] for name in asked})


def as_stored(value: Any) -> Any:
    """Return an argument as JSON or YAML would store it, with lists in place of tuples."""
    return [as_stored(item) for item in value] if isinstance(value, tuple | list) else value
