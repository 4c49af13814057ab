"""The one rule by which pictures of more than 8 bits become the 0..255 that models take.

Each picture's `Levels` are measured when it is checked. From those of the training split, `decide_rule` finds the
values that become black and white. They are stored with the run, so evaluation and prediction use the same ones.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tf_examples.config.section import PixelRangeSetting

# The values that become black and white.
Range = tuple[float, float]

METADATA_KEY = "pixel_range"

# The ranges that sensors and programs use, narrowest first.
_USUAL_RANGES: dict[str, list[Range]] = {
    "integer": [(0, 2**bits - 1) for bits in (8, 10, 12, 14, 16)],
    "float": [(0, 1), (-1, 1), (0, 255)],
}
# Data that fills less of a usual range is stretched from its own darkest to its own brightest value.
_LEAST_SHARE_OF_USUAL_RANGE = 0.5
# So many of a picture's values, at each end, may be strays such as hot pixels.
_STRAY_SHARE = 0.001
# Strays are clipped if they would squeeze all other values into less than this share of the range.
_LEAST_SHARE_WITHOUT_STRAYS = 0.25
# Programs for maps mark a missing value with the largest float.
_LARGEST_REAL_VALUE = 1e30


class Levels(NamedTuple):
    """The values that one picture uses. All are NaN for a picture of 8 bits, which needs no rule.

    Attributes:
        is_float: 1 for floating-point values, and 0 for integers.
        lowest: The lowest value.
        highest: The highest value.
        low: The lowest value but for a few strays.
        high: The highest value but for a few strays.
    """

    is_float: float = math.nan
    lowest: float = math.nan
    highest: float = math.nan
    low: float = math.nan
    high: float = math.nan


def levels_of(values: np.ndarray) -> Levels:
    """Measure one picture's values, as `images.decode_values` returns them."""
    if values.dtype == np.uint8:
        return Levels()
    is_float = _kind_of(values) == "float"
    real_values = values[_is_real(values)] if is_float else values
    if not real_values.size:
        return Levels()
    shares = [0, 1, _STRAY_SHARE, 1 - _STRAY_SHARE]
    return Levels(float(is_float), *np.quantile(real_values, shares, method="nearest").astype(float).tolist())


@dataclass(frozen=True)
class PixelRule:
    """How a picture's values become 0..255. Pictures of 8 bits always stay as they are.

    Attributes:
        ranges: The values that become black and white, for `integer` and for `float` pictures. A picture of a kind
            that the training split did not have is treated as a data set of its own.
        high_byte: Whether integers are divided by 256 and floats are clipped instead, as runs of format 1 did.
    """

    ranges: Mapping[str, Range] = field(default_factory=dict)
    high_byte: bool = False

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Return one picture's values as uint8, in the same shape. Missing values become black."""
        if values.dtype == np.uint8:
            return values
        kind = _kind_of(values)
        if self.high_byte:
            scaled = values if kind == "float" else values.astype(np.int64) >> 8
            return np.nan_to_num(scaled).clip(0, 255).astype(np.uint8)
        black, white = self.ranges.get(kind) or _range_of(_table([levels_of(values)]), kind)
        exact = values.astype(np.float64)
        exact[~_is_real(exact)] = black
        return np.rint((exact - black) * (255 / (white - black))).clip(0, 255).astype(np.uint8)

    def has_range_for(self, values: np.ndarray) -> bool:
        """Return whether `values` are of a kind that has a range of its own here."""
        return values.dtype != np.uint8 and _kind_of(values) in self.ranges

    def to_json(self) -> dict[str, Any]:
        """Return the entry to add to a run's metadata. There is none if all pictures had 8 bits."""
        if not self.ranges:
            return {}
        return {METADATA_KEY: {kind: list(limits) for kind, limits in self.ranges.items()}}


# For pictures that belong to no data set.
EACH_PICTURE_ALONE = PixelRule()


def decide_rule(
    setting: PixelRangeSetting, stored_metadata: Mapping[str, Any], levels: Sequence[Levels] | np.ndarray = ()
) -> PixelRule:
    """Return the rule of a run.

    Args:
        setting: The recipe's `data.pixel_range`.
        stored_metadata: `Context.stored_metadata`. A stored run keeps its rule, whatever pictures it is shown.
        levels: Those of each training picture, or an array of them, [pictures, 5]. Prediction has none.

    Example:
        >>> decide_rule("auto", {}, [levels_of(np.array([[90, 4000]], np.uint16))]).ranges
        {'integer': (0.0, 4095.0)}
    """
    if setting == "high_byte":
        return PixelRule(high_byte=True)
    if not isinstance(setting, str):
        return PixelRule(dict.fromkeys(_USUAL_RANGES, setting))
    if stored_metadata:
        stored = stored_metadata.get(METADATA_KEY, {})
        return PixelRule({kind: (black, white) for kind, (black, white) in stored.items()})
    table = _table(levels)
    ranges = {}
    for is_float, kind in enumerate(("integer", "float")):
        rows = table[table[:, 0] == is_float]
        if len(rows):
            ranges[kind] = _range_of(rows, kind)
    return PixelRule(ranges)


def _table(levels: Sequence[Levels] | np.ndarray) -> np.ndarray:
    return np.asarray(levels, np.float64).reshape(-1, len(Levels._fields))


def _range_of(table: np.ndarray, kind: str) -> Range:
    _, lowest, highest, low, high = np.nan_to_num(table).T
    black = float(lowest.min())
    white = float(highest.max())
    if 0 < high.max() - low.min() < _LEAST_SHARE_WITHOUT_STRAYS * (white - black):
        black = float(low.min())
        white = float(high.max())
    for usual_black, usual_white in _USUAL_RANGES[kind]:
        fits = usual_black <= black and white <= usual_white
        fills = white - black >= _LEAST_SHARE_OF_USUAL_RANGE * (usual_white - usual_black)
        if fits and (fills or black == white):
            return float(usual_black), float(usual_white)
    return (black, white) if black < white else (black, black + max(1, abs(black)))


def _kind_of(values: np.ndarray) -> str:
    return "float" if values.dtype.kind == "f" else "integer"


def _is_real(values: np.ndarray) -> np.ndarray:
    return np.abs(values) < np.float64(_LARGEST_REAL_VALUE)
