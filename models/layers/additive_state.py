"""The base of layers that keep a store, rather than a statistic, in their non-trainable weights."""

from __future__ import annotations

import keras


class AdditiveStateLayer(keras.Layer):
    """A layer in which each replica writes its own part of the non-trainable weights.

    When a model trains on several replicas, changes to non-trainable weights are normally averaged, which suits batch
    norm's statistics. The changes to this layer's weights are added up instead, so that every write takes full effect.
    """
