"""tiny-cuda-nn's encodings without weights. They compute in float32, because half precision cannot place a point."""

from __future__ import annotations

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from ..registry import serializable


@serializable
class IdentityEncoding(keras.Layer):
    def __init__(self, scale: float = 1.0, offset: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.scale, self.offset = scale, offset

    def call(self, inputs: Any) -> Any:
        return inputs * self.scale + self.offset


@serializable
class FrequencyEncoding(keras.Layer):
    """For each input in turn and each k below `frequencies`: sin(2^k pi x), then cos(2^k pi x)."""

    def __init__(self, frequencies: int = 12, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        if not 1 <= frequencies <= 32:
            raise ValueError(f"frequencies should be 1 to 32, not {frequencies}")
        self.frequencies = frequencies

    def call(self, inputs: Any) -> Any:
        # Whole turns are taken off while the product is still exact.
        turns = inputs[..., None] * 2 ** np.arange(-1, self.frequencies - 1, dtype=np.float32)
        angles = (turns - ops.stop_gradient(ops.floor(turns))) * (2 * math.pi)
        pairs = ops.stack([ops.sin(angles), ops.cos(angles)], axis=-1)
        return ops.reshape(pairs, (*ops.shape(inputs)[:-1], 2 * self.frequencies * inputs.shape[-1]))


@serializable
class SphericalHarmonics(keras.Layer):
    """The first `degree`^2 real harmonics, with the Condon-Shortley sign, of a unit vector v given as (v + 1) / 2."""

    def __init__(self, degree: int = 4, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        if not 1 <= degree <= 8:
            raise ValueError(f"degree should be 1 to 8, not {degree}")
        self.degree = degree
        self.input_spec = keras.InputSpec(axes={-1: 3})

    def call(self, inputs: Any) -> Any:
        x, y, z = ops.unstack(inputs * 2 - 1, axis=-1)
        harmonics = {}
        cosine, sine = ops.ones_like(x), ops.zeros_like(x)
        for m in range(self.degree):
            # Legendre's recurrence, without the factor sin^m that (x + iy)^m supplies.
            before, legendre = 0.0, float((-1) ** m * math.prod(range(1, 2 * m, 2)))
            for n in range(m, self.degree):
                norm = math.sqrt((2 if m else 1) * (2 * n + 1) / (4 * math.pi) / math.perm(n + m, 2 * m))
                harmonics[n * (n + 1) - m] = norm * legendre * sine
                harmonics[n * (n + 1) + m] = norm * legendre * cosine
                before, legendre = legendre, ((2 * n + 1) * z * legendre - (n + m) * before) / (n + 1 - m)
            cosine, sine = x * cosine - y * sine, x * sine + y * cosine
        return ops.stack([harmonics[position] for position in range(self.degree**2)], axis=-1)
