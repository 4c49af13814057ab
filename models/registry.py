"""Names for the constructors, so that a recipe or a flag can ask for a model."""

from __future__ import annotations

import difflib
import os
from collections.abc import Callable
from typing import Any, TypeVar

import keras

from .weights import load_weights

Constructor = Callable[..., keras.Model]
Weights = str | os.PathLike[str] | None
C = TypeVar("C", bound=Constructor)

_CONSTRUCTORS: dict[str, Constructor] = {}

# For layers. Keras records their arguments by itself, as long as those are plain values.
serializable = keras.saving.register_keras_serializable("tf_examples")


def register(*names: str) -> Callable[[C], C]:
    """Make a constructor available to `create_model` under each of `names`."""

    def add(constructor: C) -> C:
        for name in names:
            if name in _CONSTRUCTORS:
                raise ValueError(f"two models are called {name!r}")
            _CONSTRUCTORS[name] = constructor
        return constructor

    return add


def list_models() -> list[str]:
    """Every name that `create_model` accepts."""
    return sorted(_CONSTRUCTORS)


def get_constructor(name: str) -> Constructor:
    if name not in _CONSTRUCTORS:
        nearest = difflib.get_close_matches(name, _CONSTRUCTORS, n=3) or list_models()
        raise ValueError(f"unknown model {name!r}; try {', '.join(nearest)}")
    return _CONSTRUCTORS[name]


def create_model(name: str, *, weights: Weights = None, **options: Any) -> keras.Model:
    """Build a preset (`resnet50`) or a family's usual member (`resnet`)."""
    return get_constructor(name)(weights=weights, **options)


def with_weights(model: keras.Model, weights: Weights) -> keras.Model:
    """The last line of every constructor: load `weights` if there are any."""
    if weights is not None:
        load_weights(model, weights)
    return model
