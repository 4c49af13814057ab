"""Loads stored weights into a built model."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import keras
from keras.src.saving import saving_lib

from .convert.locate import PICKLE_SUFFIXES, Source, locate, one_line
from .convert.locate import WeightsError as WeightsError

RUN_WEIGHTS = "model.weights.h5"


def weights_file(source: Source) -> Path:
    """The file that `source` names, or the weights of the run folder that it names."""
    path = locate(source)
    if path.suffix in PICKLE_SUFFIXES and path.is_file():
        raise WeightsError(f"{path} is taken for a pickle, which can run code; convert it to safetensors")
    if path.is_dir() and not (path := path / RUN_WEIGHTS).is_file():
        raise WeightsError(f"no weights at {path}")
    return path


def load_weights(model: keras.Model, source: Source, skip: Sequence[keras.Layer] = ()) -> None:
    """Load a run folder, a `.weights.h5` file or a `.keras` file. Every tensor outside `skip` must fit."""
    path = weights_file(source)
    if not path.name.endswith((".weights.h5", ".keras")):
        raise WeightsError(f"{path} is not a run folder, a .weights.h5 file or a .keras file")
    try:
        if skip:
            # The public function takes `objects_to_skip` for one of the two formats only.
            saving_lib.load_weights_only(model, path, objects_to_skip=skip)
        else:
            model.load_weights(path)
    except (ValueError, OSError, KeyError) as error:
        raise WeightsError(f"{path} does not load into {model.name}: {one_line(error)}") from error
