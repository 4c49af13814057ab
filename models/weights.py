"""Loads the weights that Keras or a run has stored into a built model."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import keras

from .convert.locate import PICKLE_SUFFIXES, Source, locate, one_line
from .convert.locate import WeightsError as WeightsError
from .private_keras import load_weights_except

RUN_WEIGHTS = "model.weights.h5"


def weights_file(source: Source) -> Path:
    """Return the file that `source` names, or the weights file of the run folder that it names."""
    path = locate(source)
    if path.is_dir():
        run_weights = path / RUN_WEIGHTS
        if not run_weights.is_file():
            raise WeightsError(f"no weights at {run_weights}")
        return run_weights
    if path.suffix in PICKLE_SUFFIXES:
        raise WeightsError(f"{path} is taken for a pickle, which can run code; convert it to safetensors")
    return path


@contextlib.contextmanager
def _without_optimizers(model: keras.Model) -> Iterator[None]:
    """Keras would also give a compiled model's optimizer the stored rate and step count."""
    optimizers = {name: value for name, value in vars(model).items() if isinstance(value, keras.optimizers.Optimizer)}
    vars(model).update(dict.fromkeys(optimizers))
    try:
        yield
    finally:
        vars(model).update(optimizers)


def load_weights(model: keras.Model, source: Source, skip: Sequence[keras.Layer] = ()) -> None:
    """Load stored weights into `model`.

    Args:
        model: A built model.
        source: A run folder, a `.weights.h5` file, a `.keras` file, or a `.hdf5` file in Keras 2's weights format.
        skip: Layers that keep the weights they have. Every other tensor must fit.

    Raises:
        WeightsError: If the file is missing or damaged, or belongs to another architecture.
    """
    path = weights_file(source)
    if not path.name.endswith((".weights.h5", ".keras", ".hdf5")):
        raise WeightsError(f"{path} is not a run folder, a .weights.h5 file or a .keras file")
    try:
        if skip:
            load_weights_except(model, path, skip)
        else:
            with _without_optimizers(model):
                model.load_weights(path)
    except (ValueError, OSError, KeyError) as error:
        raise WeightsError(f"{path} does not load into {model.name}: {one_line(error)}") from error
