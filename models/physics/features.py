"""Turns an element's raw columns into what the network reads."""

from __future__ import annotations

from typing import Any

import keras
import numpy as np
from keras import ops

from ..registry import serializable
from . import columns
from .schemas import schema_named

# Beyond this, sinh and cosh of eta grow too large.
MAX_INPUT_ETA = 10
# For a normal distribution, these are the mean and one standard deviation to either side.
_SCALING_QUANTILES = (0.16, 0.5, 0.84)


def squash(x: Any) -> Any:
    """Compress large values logarithmically, keeping their sign."""
    return ops.sign(x) * ops.log(1 + ops.abs(x)) * 1.5


@serializable
class ElementFeatures(keras.Layer):
    """Gives each element's type as a one-hot vector, followed by its other columns. It always computes in float32.

    Args:
        schema: The detector's name. For `cms`, some derived features are added.
        scaled: Whether to standardise the columns for each element type, and squash outliers. Call `adapt` first.
    """

    def __init__(self, schema: str, scaled: bool, **kwargs: Any) -> None:
        kwargs["dtype"] = "float32"
        super().__init__(**kwargs)
        self.schema = schema
        self.scaled = scaled
        self.element_types = schema_named(schema).element_types

    def build(self, input_shape: Any) -> None:
        if self.scaled:
            shape = (self.element_types, input_shape[-1])
            self.centre = self.add_weight(shape, "zeros", trainable=False, name="centre")
            self.spread = self.add_weight(shape, "ones", trainable=False, name="spread")

    def adapt(self, elements: np.ndarray) -> None:
        """Measure each column's centre and spread, for each element type.

        Args:
            elements: A sample of real elements, without padding, [n, features].
        """
        centre = np.zeros(self.centre.shape)
        spread = np.ones(self.spread.shape)
        types = elements[:, columns.ELEMENT_TYPE].ravel()
        for element_type in np.unique(types).astype(int):
            rows = elements[types == element_type]
            low, median, high = np.quantile(rows, _SCALING_QUANTILES, axis=0)
            # A column that nearly always has one value has no spread between its quantiles.
            deviation = np.where(np.ptp(rows, axis=0), rows.std(axis=0), 1)
            centre[element_type] = median
            spread[element_type] = np.where(high > low, (high - low) / 2, deviation)
        self.centre.assign(centre)
        self.spread.assign(spread)

    def call(self, elements: Any) -> Any:
        types = ops.squeeze(elements[..., columns.ELEMENT_TYPE], axis=-1)
        one_hot = ops.one_hot(ops.cast(types, "int32"), self.element_types)
        values = elements
        if self.scaled:
            values = squash((elements - ops.matmul(one_hot, self.centre)) / ops.matmul(one_hot, self.spread))
        if self.schema != "cms":
            return ops.concatenate([one_hot, values[..., columns.AFTER_ELEMENT_TYPE]], axis=-1)

        derived = _derived_cms_features(elements)
        if self.scaled:
            derived = squash(derived)
        return ops.concatenate([one_hot, derived, values], axis=-1)


def _derived_cms_features(elements: Any) -> Any:
    """Return the 13 functions of pt, energy and the angles that the published CMS network is given."""
    derived = []
    for column in (columns.PT, columns.ENERGY):
        logarithm = ops.log(1 + ops.abs(elements[..., column]))
        derived += [logarithm, ops.sqrt(logarithm), logarithm * logarithm]
    eta = ops.clip(elements[..., columns.ETA], -MAX_INPUT_ETA, MAX_INPUT_ETA)
    derived += [ops.sinh(eta), ops.cosh(eta), ops.abs(eta)]
    for column in (columns.CMS_PHI_ECAL, columns.CMS_PHI_HCAL):
        phi = elements[..., column]
        derived += [ops.sin(phi), ops.cos(phi)]
    return ops.concatenate(derived, axis=-1)
