"""Loads stored weights into a built model."""

from __future__ import annotations

import os
from pathlib import Path

import keras

RUN_WEIGHTS = "model.weights.h5"


class WeightsError(ValueError):
    """The weights are missing, damaged, or belong to another architecture."""


def load_weights(model: keras.Model, source: str | os.PathLike[str]) -> None:
    """Load a run folder, a `.weights.h5` file or a `.keras` file. Every tensor must fit."""
    path = Path(source).expanduser()
    if path.is_dir():
        path = path / RUN_WEIGHTS
    if not path.is_file():
        raise WeightsError(f"no weights at {path}")
    if not path.name.endswith((".weights.h5", ".keras")):
        raise WeightsError(f"{path} is not a run folder, a .weights.h5 file or a .keras file")
    try:
        model.load_weights(path)
    except (ValueError, OSError, KeyError) as error:
        reason = " ".join(str(error).split())[:400]
        raise WeightsError(f"{path} does not load into {model.name}: {reason}") from error
