"""The two data sets that need no files."""

from __future__ import annotations

import numpy as np

from tf_examples.data.classification.labelled import LabelledImages, numbered
from tf_examples.data.order import mix
from tf_examples.data.source import Arrays, Columns, Source, digest
from tf_examples.data.splits import hold_out


def digits() -> LabelledImages:
    """The 1,797 handwritten 8 x 8 digits that scikit-learn bundles, a fixed fifth of them for evaluation."""
    from sklearn.datasets import load_digits

    bundled = load_digits()
    grey = np.round(bundled.images * (255 / 16)).astype(np.uint8)
    everything = Columns({"x": np.repeat(grey[..., None], 3, axis=-1), "y": bundled.target.astype(np.int64)})
    train, evaluation = hold_out(everything, 0.2, seed=0)
    return LabelledImages(train, evaluation, numbered(10), shape=(8, 8, 3), can_flip=False)


class _Synthetic(Source):
    """A few images of noise, each tinted by its class, so that there is something to learn at no cost."""

    _DISTINCT = 16

    def __init__(self, count: int, size: int, num_classes: int, seed: int) -> None:
        self.count, self.num_classes, self.seed = count, num_classes, seed
        self.fingerprint = digest("synthetic", count, size, num_classes, seed)
        self.noise = np.random.RandomState(seed).randint(0, 128, (self._DISTINCT, size, size, 3), np.uint8)

    def __len__(self) -> int:
        return self.count

    def fetch(self, indices: np.ndarray) -> Arrays:
        labels = (mix(self.seed, indices) % np.uint64(self.num_classes)).astype(np.int64)
        tints = (mix(labels[:, None], np.arange(3)) % np.uint64(128)).astype(np.uint8)
        images = self.noise[indices % self._DISTINCT]
        # A whole row at a time, since NumPy is slow to broadcast three values.
        images += np.tile(tints[:, None, None, :], (images.shape[2], 1))
        return {"x": images, "y": labels}


def synthetic(count: int, size: int, num_classes: int) -> LabelledImages:
    train, evaluation = _Synthetic(count, size, num_classes, 0), _Synthetic(max(1, count // 8), size, num_classes, 1)
    return LabelledImages(train, evaluation, numbered(num_classes), shape=(size, size, 3))
