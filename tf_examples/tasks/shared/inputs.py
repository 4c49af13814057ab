"""Checks what a caller passes to `Predictor.predict`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tf_examples.data.nested import as_array
from tf_examples.data.tables.in_memory import DataFrame
from tf_examples.errors import UsageError


def require_list(inputs: Any) -> list[Any]:
    """Return `inputs` as a list. A single text, path or row is refused, since it would be taken apart."""
    is_single = isinstance(inputs, str | bytes | os.PathLike | Mapping)
    if is_single or not isinstance(inputs, Iterable):
        raise UsageError(f"predict takes a list of inputs, not one {type(inputs).__name__}; write predict([value])")
    return list(inputs)


def require_examples(inputs: Any) -> list[Any]:
    """Like `require_list`, for a caller's own arrays. A data frame gives its rows, and not its columns' names."""
    is_table = isinstance(inputs, DataFrame) and np.asarray(inputs).ndim == 2  # a series has the same methods
    return require_list(as_array(inputs, "inputs") if is_table else inputs)
