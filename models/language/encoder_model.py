"""The class of the encoders' models, which also take their inputs as a Hugging Face tokenizer gives them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from . import names

_FROM_TOKENIZER = {"input_ids": names.TOKEN_IDS, "attention_mask": names.MASK, "token_type_ids": names.TOKEN_TYPES}


# Keras stores the weights of a model that is inside another under the name of its class. With the name that every
# functional model has, those weights load whether or not the inner model was of this class.
@keras.saving.register_keras_serializable("tf_examples", name="EncoderModel")
class Functional(keras.Model):
    """A functional model whose inputs may be called `input_ids`, `attention_mask` and `token_type_ids` as well.

    The token types may be left out, and are then 0.
    """

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        return super().__call__(_with_our_names(inputs), *args, **kwargs)

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        # On JAX, `fit` and `predict` come here without passing through `__call__`.
        return super().call(_with_our_names(inputs), training=training, mask=mask)


def _with_our_names(inputs: Any) -> Any:
    if not isinstance(inputs, Mapping):
        return inputs
    renamed = {}
    for name, value in inputs.items():
        # A tokenizer gives lists or arrays, and Keras takes no mixture of those and tensors.
        array = ops.convert_to_tensor(value) if isinstance(value, list | np.ndarray) else value
        renamed[_FROM_TOKENIZER.get(name, name)] = array
    if names.TOKEN_IDS in renamed and names.TOKEN_TYPES not in renamed:
        renamed[names.TOKEN_TYPES] = ops.zeros_like(renamed[names.TOKEN_IDS])
    return renamed


EncoderModel = Functional
