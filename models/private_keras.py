"""The one private Keras name that the models use. A test notices when a release of Keras changes it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import keras
from keras.src.saving import saving_lib


def load_weights_except(model: keras.Model, path: Path, skip: Sequence[keras.Layer]) -> None:
    """Load a `.weights.h5` or `.keras` file into all layers of `model` but those of `skip`.

    The public `model.load_weights` takes `objects_to_skip` for the first of the two formats only.
    """
    saving_lib.load_weights_only(model, path, objects_to_skip=skip)
