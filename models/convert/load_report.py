"""What happened when a checkpoint was loaded into a model."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import keras


@dataclass(frozen=True)
class LoadReport:
    """What a checkpoint decided about a model, and what it left untouched.

    Attributes:
        arguments: The constructor's arguments that the checkpoint decided, such as the number of layers. A run stores
            them, so that it can build the model again without the checkpoint.
        new_layers: The names of the layers that the checkpoint had no weights for, such as a new head.
        left_over: The names of the checkpoint's tensors or layers that were not used, such as another task's head.
        source: The checkpoint of an image classifier, for `checkpoint_info`.
    """

    arguments: Mapping[str, Any] = field(default_factory=dict)
    new_layers: tuple[str, ...] = ()
    left_over: tuple[str, ...] = ()
    source: str | None = None


# Kept beside the models, because Keras would track and save an attribute.
_REPORTS: weakref.WeakKeyDictionary[keras.Model, LoadReport] = weakref.WeakKeyDictionary()


def set_load_report(model: keras.Model, report: LoadReport) -> None:
    """Record `report` for `model`, in place of any earlier one."""
    _REPORTS[model] = report


def report_new_layers(model: keras.Model, names: Iterable[str], left_over: Iterable[str] = ()) -> None:
    """Record the layers that a checkpoint had no weights for, and what it had to spare. `arguments` are kept."""
    set_load_report(model, replace(load_report(model), new_layers=tuple(names), left_over=tuple(left_over)))


def load_report(model: keras.Model) -> LoadReport:
    """Return the report on the checkpoint that `model` was built from. It is empty if there was none.

    Example:
        >>> model = ResNet50(num_classes=3, weights="timm/resnet50.a1_in1k")
        >>> load_report(model).new_layers
        ('logits',)
    """
    return _REPORTS.get(model, LoadReport())


def loaded_layers(model: keras.Model) -> tuple[str, ...]:
    """Return the names of the layers that got their weights from the checkpoint, if `model` was built from one."""
    new_layers = load_report(model).new_layers
    return tuple(layer.name for layer in model.layers if layer.weights and layer.name not in new_layers)
