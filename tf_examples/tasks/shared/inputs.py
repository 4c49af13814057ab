"""Checks what a caller passes to `Predictor.predict`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

from tf_examples.errors import UsageError


def require_list(inputs: Any) -> list[Any]:
    """Return `inputs` as a list. A single text, path or row is refused, since it would be taken apart."""
    is_single = isinstance(inputs, str | bytes | os.PathLike | Mapping)
    if is_single or not isinstance(inputs, Iterable):
        raise UsageError(f"predict takes a list of inputs, not one {type(inputs).__name__}; write predict([value])")
    return list(inputs)
