"""Models of keras.applications with random weights, and the files that it would have downloaded for them."""

import h5py
import keras
import numpy as np


def randomise(model, seed=0):
    """No weight keeps its initial value, so that one left unloaded or misplaced shows in the outputs."""
    random = np.random.default_rng(seed)
    for weight in model.weights:
        shape = weight.shape
        if len(shape) > 1:
            fan_in = np.prod(shape[:2]) if shape[-1] == 1 else np.prod(shape[:-1])
            weight.assign(random.standard_normal(shape, np.float32) * np.sqrt(1.5 / fan_in))
        elif weight.name in ("gamma", "moving_variance"):
            weight.assign(random.uniform(0.8, 1.2, shape))
        else:
            weight.assign(random.normal(0, 0.1, shape))
    return model


def application(name, **options):
    return randomise(getattr(keras.applications, name)(weights=None, **options))


def save_as_keras_2(model, path):
    """With Keras's own writer for the old format."""
    from keras.src.legacy.saving import legacy_h5_format

    with h5py.File(path, "w") as file:
        legacy_h5_format.save_weights_to_hdf5_group(file, model)
    return path


def pictures(size, count=2):
    return np.random.default_rng(0).uniform(0, 255, (count, size, size, 3)).astype(np.float32)
