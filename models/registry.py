"""Names for the constructors, so that a recipe or a flag can ask for a model."""

from __future__ import annotations

import difflib
import os
from collections.abc import Callable
from typing import Any, TypeVar

import keras

from .weights import load_weights

Constructor = Callable[..., keras.Model]
# A Hugging Face name, a folder, a weights file or a run folder. None means random weights.
Weights = str | os.PathLike[str] | None
ConstructorT = TypeVar("ConstructorT", bound=Constructor)

_CONSTRUCTORS: dict[str, Constructor] = {}

# A decorator that lets Keras load a layer class from a `.keras` file. Keras records the layer's arguments by itself,
# as long as those are plain values.
serializable = keras.saving.register_keras_serializable("tf_examples")


def register(*names: str) -> Callable[[ConstructorT], ConstructorT]:
    """Return a decorator that makes a constructor available to `create_model` under each of `names`.

    Example:
        >>> @register("resnet50", "resnet")
        ... def ResNet50(num_classes=1000, weights=None): ...
    """

    def add(constructor: ConstructorT) -> ConstructorT:
        for name in names:
            if name in _CONSTRUCTORS:
                raise ValueError(f"two models are called {name!r}")
            _CONSTRUCTORS[name] = constructor
        return constructor

    return add


def list_models() -> list[str]:
    """Return every name that `create_model` accepts, sorted."""
    return sorted(_CONSTRUCTORS)


def get_constructor(name: str) -> Constructor:
    """Return the constructor that is registered as `name`, or raise ValueError with the nearest names."""
    if name not in _CONSTRUCTORS:
        nearest = difflib.get_close_matches(name, _CONSTRUCTORS, n=3) or list_models()
        raise ValueError(f"unknown model {name!r}; try {', '.join(nearest)}")
    return _CONSTRUCTORS[name]


def create_model(
    model: str | None = None, /, *, weights: Weights = None, name: str | None = None, **options: Any
) -> keras.Model:
    """Build a model by its name.

    Args:
        model: A preset such as `resnet50`, or a family such as `resnet`. A family has the size of its `weights`, or
            without any that of its usual member.
        weights: A Hugging Face name, a folder, a weights file or a run folder. None gives random weights.
        name: The Keras name of the model, which tells two of a kind apart inside a larger model. Without `model`, it
            is also the preset or the family.
        **options: Further arguments of that model's constructor, such as `num_classes`.

    Returns:
        A plain `keras.Model`.

    Example:
        >>> model = create_model("resnet50", num_classes=5, weights="microsoft/resnet-50")
        >>> teacher = create_model("resnet", weights="timm/resnet18.a1_in1k", name="teacher")
    """
    chosen = model or name
    if chosen is None:
        raise TypeError("create_model needs a family or a preset; list_models() gives their names")
    built = get_constructor(chosen)(weights=weights, **options)
    if model and name:
        built.name = name
    return built


def with_weights(model: keras.Model, weights: Weights) -> keras.Model:
    """Load `weights` into `model` if there are any, and return the model. A constructor ends with this."""
    if weights is not None:
        load_weights(model, weights)
    return model
