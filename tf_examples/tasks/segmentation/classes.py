"""Which mask value is which class."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from pydantic import BaseModel

from tf_examples.errors import UsageError
from tf_examples.tasks.segmentation.cases import MAX_MASK_VALUES, Case

# The label of a pixel that the loss and the scores leave out.
VOID = -1

_BLACK = 0
_WHITE = 255
_MID_GREY = 128

# A mask with more values than this, most of its pixels within a few levels of black or white, has soft edges.
_MOST_VALUES_OF_HARD_MASK = 32
_NEAR_BLACK_OR_WHITE = 16
_LEAST_SHARE_NEAR_BLACK_OR_WHITE = 0.9
# Where classes are counted from 0, white marks void. Higher values than this show grey levels spread up to white.
_HIGHEST_COUNTED_CLASS = 100


class MaskClasses(BaseModel, frozen=True):
    """The classes of a segmenter. The first is the background.

    Attributes:
        names: The name of each class.
        values: The mask value of each class.
        void: The mask value that is no class, if there is one.
        threshold: If set, a mask value counts as 255 from here on, and as 0 below.
    """

    names: list[str]
    values: list[int]
    void: int | None
    threshold: int | None

    def lookup_table(self, case: Case) -> np.ndarray:
        """Return the class, or VOID, of each of `case.values`. A value that is neither is a UsageError."""
        labels = {self.void: VOID}
        labels.update({value: number for number, value in enumerate(self.values)})
        values = case.values
        if self.threshold is not None:
            values = [_WHITE if value >= self.threshold else _BLACK for value in values]
        unknown = [value for value in values if value not in labels]
        if unknown:
            raise UsageError(
                f"{case.name} holds the unknown class {_value_text(unknown[0])}; the classes are "
                f"{', '.join(map(_value_text, self.values))}. See --labels and data.void"
            )
        return np.array([labels[value] for value in values], np.int32)

    def read_labels(self, case: Case) -> np.ndarray:
        """Return the class, or VOID, of every pixel of a case, [*sides] int32."""
        return self.lookup_table(case)[case.open_mask()]


def learn_classes(
    cases: Sequence[Case], names: Mapping[int, str], void: int | None, threshold: int | None
) -> MaskClasses:
    """Work out the classes from the values that occur in the masks.

    Args:
        cases: The training split.
        names: The name of each mask value. If there are any, they are the classes, whether they occur or not.
        void: The value that is no class. If None, it is 255 where that does not look like a class.
        threshold: Makes the masks binary. If None, it is 128 where they look like two classes with soft edges.
    """
    pixel_counts: Counter[int] = Counter()
    for case in cases:
        pixel_counts.update(dict(zip(case.values, case.counts, strict=True)))

    if threshold is None and not names and _has_soft_edges(pixel_counts):
        threshold = _MID_GREY
    is_black_and_white = set(pixel_counts) == {_BLACK, _WHITE} and not names and void is None
    if threshold is not None or is_black_and_white:
        return _binary_classes(pixel_counts, threshold)

    if void is None and _WHITE not in names and _counts_classes_from_zero(pixel_counts):
        void = _WHITE
    values = sorted(set(names or pixel_counts) - {void})
    if not 2 <= len(values) <= MAX_MASK_VALUES:
        raise UsageError(
            f"the masks, such as {cases[0].name}, hold {len(values)} class(es); expected 2 to {MAX_MASK_VALUES}"
        )
    class_names = [names.get(value) or _value_text(value) for value in values]
    return MaskClasses(names=class_names, values=values, void=void, threshold=None)


def _has_soft_edges(pixel_counts: Counter[int]) -> bool:
    if len(pixel_counts) <= _MOST_VALUES_OF_HARD_MASK or max(pixel_counts) != _WHITE:
        return False
    near_either = 0
    for value, count in pixel_counts.items():
        if min(value - _BLACK, _WHITE - value) < _NEAR_BLACK_OR_WHITE:
            near_either += count
    return near_either > _LEAST_SHARE_NEAR_BLACK_OR_WHITE * pixel_counts.total()


def _counts_classes_from_zero(pixel_counts: Counter[int]) -> bool:
    return all(value <= _HIGHEST_COUNTED_CLASS or value == _WHITE for value in pixel_counts)


def _binary_classes(pixel_counts: Counter[int], threshold: int | None) -> MaskClasses:
    """The rarer of black and white is what is looked for: a white defect, or a membrane that is drawn in black."""
    white_pixels = sum(count for value, count in pixel_counts.items() if value >= (threshold or _MID_GREY))
    values = [_BLACK, _WHITE] if 2 * white_pixels < pixel_counts.total() else [_WHITE, _BLACK]
    return MaskClasses(names=["background", "foreground"], values=values, void=None, threshold=threshold)


def _value_text(value: int) -> str:
    return f"#{value:06x}" if value > _WHITE else str(value)
