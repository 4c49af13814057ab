"""Gives a Python caller back the global state that a run changes."""

from __future__ import annotations

import contextlib
import random
import sys
from collections.abc import Iterator

import numpy as np


@contextlib.contextmanager
def restoring_callers_state() -> Iterator[None]:
    """Put back the random generators of Python, NumPy, TensorFlow and Keras, and TensorFlow's determinism setting.

    A run seeds them all. Without this, a caller who draws a learning rate for each trial would draw the same one.
    """
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    # TensorFlow must not be imported here, before the device has prepared its environment.
    tensorflow_state = None
    if "tensorflow" in sys.modules:
        from tf_examples.private_apis import read_random_state

        tensorflow_state = read_random_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        if "tf_examples.private_apis" in sys.modules:
            from tf_examples.private_apis import RandomState, restore_random_state

            restore_random_state(tensorflow_state or RandomState())
