"""Recovers the colours that were meant, in masks that were antialiased, blurred or compressed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from tf_examples.tasks.segmentation.colours import GREY_STEP, WHITE, pack, unpack

# Distances between colours are the greatest difference in a channel.
# Compression moves the colour of a plain area by up to this much.
_PLAIN_AREA_ERROR = 8
# It makes neighbours in a small area differ by up to this much.
_RIPPLE = 24
# A colour that fills no plain area is a class only this far from all others.
_CLEAR_DISTANCE = 48
# Such a colour, with those close to it, is this many times commoner than the colours around them.
_PEAK_RATIO = 3
_LEAST_PEAK_PIXELS = 16
# A plain colour with less than this share of the plain foreground may be an artefact.
_LEAST_PLAIN_SHARE = 0.02
_LEAST_BLENDS = 3
_MOST_THIN_CLASSES = 64
# Grey levels up to this one are indices, and not blends.
_HIGHEST_INDEX = 100
_MOST_STRAY_INDICES = 8
_KEPT_COLOURS = 128
_MOST_POSSIBLE_PEAKS = 4096
# A blend is looked for between the classes within a square of this side.
_EDGE_REACH = 9


@dataclass(frozen=True)
class Edges:
    """What one mask shows of the colours that were meant. The lists of lists hold colours with their pixel counts.

    Attributes:
        is_soft: Whether it has colours that are no class.
        exact: In a mask that is not soft, the colours that are certainly classes.
        plain: The colours inside areas of one colour.
        calm: The colours where neighbours differ little.
        common: The commonest of all its colours.
    """

    is_soft: bool
    exact: list[int]
    plain: list[list[int]]
    calm: list[list[int]]
    common: list[list[int]]


def examine(colours: np.ndarray, is_lossy: bool) -> Edges:
    """Describe a mask's colours, [height, width]."""
    present = np.unique(colours)
    is_solid = _is_uniform(colours, 3)
    solid = np.unique(colours[is_solid])
    thin = np.setdiff1d(present, solid)
    is_grey = not (present % GREY_STEP).any()
    levels = present // GREY_STEP
    has_low_levels = is_grey and levels[levels < WHITE].max(initial=0) <= _HIGHEST_INDEX
    are_indices = has_low_levels and len(thin) <= len(solid) + _MOST_STRAY_INDICES
    if not is_lossy and (len(thin) == 0 or len(solid) == 0 or are_indices):
        return Edges(False, present[:_KEPT_COLOURS].tolist(), [], [], [])

    channels = (colours[..., None] // GREY_STEP if is_grey else unpack(colours)).astype(np.uint8)
    lowest = ndimage.minimum_filter(channels, (3, 3, 1))
    highest = ndimage.maximum_filter(channels, (3, 3, 1))
    if not is_lossy:
        is_between = ((lowest < channels) & (channels < highest)).any(-1)
        is_thin = np.isin(colours, thin)
        are_blends = len(thin) > _MOST_THIN_CLASSES or is_between[is_thin].mean() > 0.5
        if not (are_blends and len(thin) >= max(_LEAST_BLENDS, len(solid))):
            return Edges(False, (solid if are_blends else present)[:_KEPT_COLOURS].tolist(), [], [], [])
    is_calm = (highest - lowest).max(-1) <= _RIPPLE
    plain = _commonest(colours[_is_uniform(colours, 5)])
    return Edges(True, [], plain, _commonest(colours[is_calm]), _commonest(colours))


def find_true_colours(masks: Sequence[Edges]) -> list[int]:
    """Return the colours that a set's masks were meant to have, in rising order."""
    exact: set[int] = set()
    plain: Counter[int] = Counter()
    calm: Counter[int] = Counter()
    common: Counter[int] = Counter()
    for mask in masks:
        exact.update(mask.exact)
        plain.update({row[0]: row[1] for row in mask.plain})
        calm.update({row[0]: row[1] for row in mask.calm})
        common.update({row[0]: row[1] for row in mask.common})

    found = sorted(exact)
    spread = int(np.ptp(unpack([*common, *exact]), axis=0).max())
    error = min(_PLAIN_AREA_ERROR, spread // _PLAIN_AREA_ERROR)
    least_count = _LEAST_PLAIN_SHARE * (plain.total() - max(plain.values(), default=0))
    for colour, count in plain.most_common():
        if count >= least_count and _distance(colour, found) > error:
            found.append(_without_error(colour, error))
    found += _peaks(calm, found)

    if len(found) == 1 and spread > _CLEAR_DISTANCE:
        # Thin lines, such as vessels, fill no area at all.
        far = [colour for colour, _ in common.most_common() if _distance(colour, found) > spread * 0.75]
        found += [_without_error(colour, _CLEAR_DISTANCE) for colour in far[:1]]
    return sorted(set(found))


def snap(colours: np.ndarray, true_colours: Sequence[int]) -> np.ndarray:
    """Give each pixel of a mask, [height, width], the true colour that it stands for."""
    present, positions = np.unique(colours, return_inverse=True)
    if np.isin(present, true_colours).all():
        return colours
    positions = positions.reshape(colours.shape)
    channels = unpack(present)
    distances = np.stack([((channels - target) ** 2).sum(-1) for target in unpack(true_colours)], -1)
    labels = distances.argmin(-1)[positions]
    if len(true_colours) > 2:
        labels = _without_false_outlines(labels, positions, distances)
    return np.asarray(true_colours)[labels]


def _without_false_outlines(labels: np.ndarray, positions: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Where two classes meet, their blend may look like a third. Such a pixel goes to the closer of the two."""
    is_core = _is_uniform(labels, 3)
    neighbour_count = np.zeros(labels.shape, np.int32)
    best_label = labels.copy()
    best_distance = np.full(labels.shape, np.inf)
    for label in np.unique(labels[is_core]):
        is_near = ndimage.maximum_filter(is_core & (labels == label), _EDGE_REACH)
        neighbour_count += is_near
        distance = distances[:, label][positions]
        is_better = is_near & (distance < best_distance)
        best_label[is_better] = label
        best_distance[is_better] = distance[is_better]
    return np.where(neighbour_count >= 2, best_label, labels)


def _peaks(counts: Counter[int], known: list[int]) -> list[int]:
    """The colours of small objects, which compression has left no plain area."""
    channels = unpack(list(counts)).reshape(-1, 3)
    weights = np.array(list(counts.values()))
    peaks: list[int] = []
    for colour, _ in counts.most_common(_MOST_POSSIBLE_PEAKS):
        if _distance(colour, known + peaks) <= _CLEAR_DISTANCE:
            continue
        distances = np.abs(channels - unpack(colour)).max(-1)
        is_close = distances <= _RIPPLE // 2
        close = weights[is_close].sum()
        around = weights[~is_close & (distances <= 3 * _RIPPLE // 2)].sum()
        if close >= max(_LEAST_PEAK_PIXELS, _PEAK_RATIO * around):
            centre = np.rint(np.average(channels[is_close], 0, weights[is_close]))
            peaks.append(_without_error(int(pack(centre)), _PLAIN_AREA_ERROR))
    return peaks


def _is_uniform(values: np.ndarray, side: int) -> np.ndarray:
    return ndimage.minimum_filter(values, side) == ndimage.maximum_filter(values, side)


def _commonest(colours: np.ndarray) -> list[list[int]]:
    present, counts = np.unique(colours, return_counts=True)
    order = np.argsort(-counts, kind="stable")[:_KEPT_COLOURS]
    return np.stack([present[order], counts[order]], -1).tolist()


def _distance(colour: int, others: Sequence[int]) -> float:
    return float(np.abs(unpack(others) - unpack(colour)).max(-1).min()) if others else np.inf


def _without_error(colour: int, error: int) -> int:
    """Compression turns pure red into (254, 0, 0), for example."""
    channels = unpack(colour)
    channels[channels <= error] = 0
    channels[channels >= WHITE - error] = WHITE
    return int(pack(channels))
