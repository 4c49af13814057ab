"""tiny-cuda-nn's encodings that have no weights. They compute in float32, since half precision cannot place a point."""

from __future__ import annotations

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from ..registry import serializable

_MAX_FREQUENCIES = 32
_MAX_DEGREE = 8


@serializable
class IdentityEncoding(keras.Layer):
    """Scales and shifts its inputs, and keeps their shape.

    Args:
        scale: Multiplies the inputs.
        offset: Is added afterwards.

    Example:
        >>> centred = IdentityEncoding(scale=2, offset=-1)(points)
    """

    def __init__(self, scale: float = 1.0, offset: float = 0.0, **kwargs: Any) -> None:
        kwargs["dtype"] = "float32"
        super().__init__(**kwargs)
        self.scale = scale
        self.offset = offset

    def call(self, inputs: Any) -> Any:
        """Return `inputs * scale + offset`."""
        return inputs * self.scale + self.offset


@serializable
class FrequencyEncoding(keras.Layer):
    """NeRF's positional encoding, from [..., inputs] to [..., 2 * frequencies * inputs].

    For each input x in turn, and each k below `frequencies`, it gives sin(2^k pi x) and then cos(2^k pi x).

    Args:
        frequencies: The number of octaves, from 1 to 32.

    Example:
        >>> FrequencyEncoding(frequencies=4)(np.zeros((100, 3))).shape
        (100, 24)
    """

    def __init__(self, frequencies: int = 12, **kwargs: Any) -> None:
        kwargs["dtype"] = "float32"
        super().__init__(**kwargs)
        if not 1 <= frequencies <= _MAX_FREQUENCIES:
            raise ValueError(f"frequencies should be 1 to {_MAX_FREQUENCIES}, not {frequencies}")
        self.frequencies = frequencies

    def call(self, inputs: Any) -> Any:
        """Encode the last axis of `inputs`."""
        # Multiplying by a power of two is exact. So whole turns are taken off first, and pi comes in last.
        turns = inputs[..., None] * 2 ** np.arange(-1, self.frequencies - 1, dtype=np.float32)
        angles = (turns - ops.stop_gradient(ops.floor(turns))) * (2 * math.pi)
        pairs = ops.stack([ops.sin(angles), ops.cos(angles)], axis=-1)
        return ops.reshape(pairs, (*ops.shape(inputs)[:-1], 2 * self.frequencies * inputs.shape[-1]))


@serializable
class SphericalHarmonics(keras.Layer):
    """Encodes directions as real spherical harmonics, from [..., 3] to [..., degree^2].

    As in tiny-cuda-nn, a unit vector v is given as (v + 1) / 2, and the harmonics have the Condon-Shortley sign. They
    are listed by degree n, and within it by order m from -n to n.

    Args:
        degree: The number of degrees, from 1 to 8.

    Example:
        >>> SphericalHarmonics(degree=4)((directions + 1) / 2).shape
        (100, 16)
    """

    def __init__(self, degree: int = 4, **kwargs: Any) -> None:
        kwargs["dtype"] = "float32"
        super().__init__(**kwargs)
        if not 1 <= degree <= _MAX_DEGREE:
            raise ValueError(f"degree should be 1 to {_MAX_DEGREE}, not {degree}")
        self.degree = degree
        self.input_spec = keras.InputSpec(axes={-1: 3})

    def call(self, inputs: Any) -> Any:
        """Encode the last axis of `inputs`."""
        x, y, z = ops.unstack(inputs * 2 - 1, axis=-1)
        harmonics = {}
        # The real and imaginary parts of (x + iy)^m.
        real = ops.ones_like(x)
        imaginary = ops.zeros_like(x)
        for m in range(self.degree):
            for n, legendre in _legendre_polynomials(z, m, self.degree).items():
                scaled = _normalisation(n, m) * legendre
                # Where m is 0, the second line overwrites the first.
                harmonics[n, -m] = scaled * imaginary
                harmonics[n, m] = scaled * real
            next_real = x * real - y * imaginary
            imaginary = x * imaginary + y * real
            real = next_real
        return ops.stack([harmonics[key] for key in sorted(harmonics)], axis=-1)


def _legendre_polynomials(z: Any, m: int, degree: int) -> dict[int, Any]:
    """The associated polynomials of order m, for each n from m to below `degree`.

    They lack the factor sin^m of the polar angle, which (x + iy)^m supplies.
    """
    polynomials = {}
    previous: Any = 0.0
    current: Any = float((-1) ** m * math.prod(range(1, 2 * m, 2)))
    for n in range(m, degree):
        polynomials[n] = current
        following = ((2 * n + 1) * z * current - (n + m) * previous) / (n + 1 - m)
        previous = current
        current = following
    return polynomials


def _normalisation(n: int, m: int) -> float:
    """The factor that gives a real harmonic a square integral of 1 over the sphere."""
    sine_and_cosine = 2 if m else 1
    return math.sqrt(sine_and_cosine * (2 * n + 1) / (4 * math.pi) / math.perm(n + m, 2 * m))
