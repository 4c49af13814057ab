"""Fits a pretrained first convolution to images with another number of channels."""

from __future__ import annotations

import numpy as np


def fit_stem(kernel: np.ndarray, channels: int) -> np.ndarray:
    """Return a kernel, [height, width, stored channels, filters], for images of `channels` channels.

    For fewer channels the stored ones are added up, so that one channel acts as a grey picture would. For more, the
    stored ones are repeated in turn, and each is shared out among its copies. Either way the outputs keep their scale.
    """
    stored_channels = kernel.shape[2]
    if channels <= stored_channels:
        return np.stack([kernel[:, :, first::channels].sum(axis=2) for first in range(channels)], axis=2)
    sources = np.arange(channels) % stored_channels
    copies = np.bincount(sources)[sources]
    return kernel[:, :, sources] / copies[:, None].astype(kernel.dtype)
