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
    """

    arguments: Mapping[str, Any] = field(default_factory=dict)
    new_layers: tuple[str, ...] = ()


# Kept beside the models, because Keras would track and save an attribute.
_REPORTS: weakref.WeakKeyDictionary[keras.Model, LoadReport] = weakref.WeakKeyDictionary()


def set_load_report(model: keras.Model, report: LoadReport) -> None:
    """Record `report` for `model`, in place of any earlier one."""
    _REPORTS[model] = report


def report_new_layers(model: keras.Model, names: Iterable[str]) -> None:
    """Record the layers that a checkpoint had no weights for, and keep the report's `arguments`."""
    set_load_report(model, replace(load_report(model), new_layers=tuple(names)))


def load_report(model: keras.Model) -> LoadReport:
    """Return the report on the checkpoint that `model` was built from. It is empty if there was none.

    Example:
        >>> model = ResNet50(num_classes=3, weights="timm/resnet50.a1_in1k")
        >>> load_report(model).new_layers
        ('logits',)
    """
    return _REPORTS.get(model, LoadReport())
