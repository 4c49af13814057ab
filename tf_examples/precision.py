"""Keeps sums and updates in float32 on a device that rewrites float32 graphs to bfloat16.

Habana's graph pass converts every multiplication, square and root. In 8 bits of precision a decay of 0.999 is 1, and a
small update is lost. The pass leaves alone the ops that have `FLOAT32_SCOPE` in their name.
"""

from __future__ import annotations

from contextlib import AbstractContextManager

import tensorflow as tf

FLOAT32_SCOPE = "KEEP_FP32_PRECISION"


def keep_float32() -> AbstractContextManager[str]:
    """Return a context whose ops, and their gradients, no device converts to bfloat16. It only changes their names.

    A `tf.function` starts its names afresh, so open the context inside the function.

    Example:
        with keep_float32():
            average.assign_sub((average - weight) * (1 - decay))
    """
    return tf.name_scope(FLOAT32_SCOPE)
