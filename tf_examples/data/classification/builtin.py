"""The two data sets that need no files."""

from __future__ import annotations

import numpy as np

from tf_examples.data.classification.labelled import LabelledImages, numbered
from tf_examples.data.order import mix
from tf_examples.data.source import Arrays, Columns, Source, digest
from tf_examples.data.splits import hold_out

# scikit-learn's digits have grey levels from 0 to this.
_DIGITS_WHITE = 16
_DISTINCT_NOISE_IMAGES = 16
# The noise and the tint each stay below this, so that their sum fits a byte.
_HALF_BYTE = 128


def digits() -> LabelledImages:
    """Return the 1,797 handwritten 8 x 8 digits that scikit-learn bundles, with a fixed fifth for evaluation."""
    from sklearn.datasets import load_digits

    bundled = load_digits()
    grey = np.round(bundled.images * (255 / _DIGITS_WHITE)).astype(np.uint8)
    rgb = np.repeat(grey[..., None], 3, axis=-1)
    everything = Columns({"x": rgb, "y": bundled.target.astype(np.int64)})
    train, evaluation = hold_out(everything, 0.2, seed=0)
    return LabelledImages(train, evaluation, numbered(10), shape=(8, 8, 3), can_flip=False)


def synthetic(count: int, size: int, num_classes: int) -> LabelledImages:
    """Return `count` generated training images of `size` x `size` pixels, and an eighth as many for evaluation."""
    train = _TintedNoise(count, size, num_classes, seed=0)
    evaluation = _TintedNoise(max(1, count // 8), size, num_classes, seed=1)
    return LabelledImages(train, evaluation, numbered(num_classes), shape=(size, size, 3))


class _TintedNoise(Source):
    """A few images of noise, each tinted by its class, so that there is something to learn at no cost."""

    def __init__(self, count: int, size: int, num_classes: int, seed: int) -> None:
        self.fingerprint = digest("synthetic", count, size, num_classes, seed)
        self._count = count
        self._num_classes = num_classes
        self._seed = seed
        noise_shape = (_DISTINCT_NOISE_IMAGES, size, size, 3)
        self._noise = np.random.RandomState(seed).randint(0, _HALF_BYTE, noise_shape, np.uint8)

    def __len__(self) -> int:
        return self._count

    def fetch(self, indices: np.ndarray) -> Arrays:
        labels = (mix(self._seed, indices) % np.uint64(self._num_classes)).astype(np.int64)
        tints = (mix(labels[:, None], np.arange(3)) % np.uint64(_HALF_BYTE)).astype(np.uint8)
        images = self._noise[indices % _DISTINCT_NOISE_IMAGES]
        # A whole row at a time, since NumPy is slow to broadcast three values.
        tinted_rows = np.tile(tints[:, None, None, :], (images.shape[2], 1))
        images += tinted_rows
        return {"x": images, "y": labels}
