"""Which mask value is which class."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from tf_examples.errors import UsageError
from tf_examples.tasks.segmentation.cases import MAX_MASK_VALUES, Case
from tf_examples.tasks.segmentation.colours import unpack
from tf_examples.tasks.segmentation.mask_pixels import MaskKind
from tf_examples.tasks.segmentation.readers.class_tables import ClassTable

# The label of a pixel that the loss and the scores leave out.
VOID = -1

_BLACK = 0
_WHITE = 255
_MID_GREY = 128
_BINARY_NAMES = ["background", "foreground"]

# A mask with more values than this, most of its pixels within a few levels of black or white, has soft edges.
_MOST_VALUES_OF_HARD_MASK = 32
_NEAR_BLACK_OR_WHITE = 16
_LEAST_SHARE_NEAR_BLACK_OR_WHITE = 0.9

# What marks void beside indices, in masks of 8 bits, of 16 bits, and with a sign.
_VOID_MARKS = (255, 65535, -1, -100)
_VOID_NAMES = ("void", "ignore", "ignored")
_BACKGROUND_NAMES = ("background", "bg", "unlabeled", "unlabelled")
# Pascal VOC outlines its objects in this colour. The channels of its classes are multiples of the step.
_VOC_VOID = 0xE0E0C0
_VOC_STEP = 64
# SegNet's CamVid marks void with 11, and says so nowhere. Its frames are named after its five videos.
_CAMVID_VOID = 11
_CAMVID_FRAME = re.compile(r"(0001TP|0006R0|0016E5|Seq05VD)_f?\d+")
_TRIMAP_NAMES = {1: "foreground", 2: "background", 3: "border"}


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


def count_values(cases: Sequence[Case]) -> Counter[int]:
    """Return how many pixels have each mask value."""
    pixel_counts: Counter[int] = Counter()
    for case in cases:
        pixel_counts.update(dict(zip(case.values, case.counts, strict=True)))
    return pixel_counts


def learn_classes(
    cases: Sequence[Case], table: ClassTable, kind: MaskKind, void: int | None, threshold: int | None
) -> MaskClasses:
    """Work out the classes from the values that occur in the masks.

    Args:
        cases: The training split.
        table: The declared classes. If there are any, they are the classes, whether they occur or not.
        kind: What the values are.
        void: The value that is no class. If None, it is one that is named so, or 255 beside indices.
        threshold: Makes the masks binary. If None, it is 128 where they look like two classes with soft edges.
    """
    pixel_counts = count_values(cases)
    names = _names_of_values(table, kind, cases, pixel_counts)
    if threshold is None and not names and kind != "colour" and _has_soft_edges(pixel_counts):
        threshold = _MID_GREY
    if threshold is not None:
        return _binary_classes(pixel_counts, threshold)
    if void is None and kind != "colour" and len(names) in (0, 2) and _mixes_one_and_white(cases, pixel_counts):
        class_names = list(names.values()) or _BINARY_NAMES
        return MaskClasses(names=class_names, values=[_BLACK, _WHITE], void=None, threshold=1)
    if set(pixel_counts) == {_BLACK, _WHITE} and not names and void is None:
        if kind in ("alpha", "colour"):
            return MaskClasses(names=_BINARY_NAMES, values=[_BLACK, _WHITE], void=None, threshold=None)
        return _binary_classes(pixel_counts, None)

    if void is None:
        void = _find_void(names, kind, cases, pixel_counts)
    values = sorted(set(names or pixel_counts) - {void})
    if not 2 <= len(values) <= MAX_MASK_VALUES:
        raise UsageError(
            f"the masks, such as {cases[0].name}, hold {len(values)} class(es); expected 2 to {MAX_MASK_VALUES}"
        )
    values.sort(key=lambda value: _plain_name(names.get(value, "")) not in _BACKGROUND_NAMES)
    class_names = [names.get(value) or (f"#{value:06x}" if kind == "colour" else str(value)) for value in values]
    return MaskClasses(names=class_names, values=values, void=void, threshold=None)


def _names_of_values(
    table: ClassTable, kind: MaskKind, cases: Sequence[Case], present: Collection[int]
) -> dict[int, str]:
    if kind == "colour" and table.colours:
        names = dict(table.colours)
    elif not table.names:
        are_trimaps = set(present) == set(_TRIMAP_NAMES) and Path(cases[0].name).parent.name.lower() == "trimaps"
        return dict(_TRIMAP_NAMES) if are_trimaps else {}
    else:
        names = dict(sorted(table.names.items()))
        unnamed = set(present) - set(names)
        counts_from_zero = list(names) == list(range(len(names)))
        if unnamed - {len(names)} and counts_from_zero and len(present) == len(names) and not _are_indices(present):
            # Such as two names for masks of 0 and 255.
            names = dict(zip(sorted(present), names.values(), strict=True))
        elif len(names) in unnamed and counts_from_zero and _plain_name(names[0]) not in _BACKGROUND_NAMES:
            # A list of the objects alone.
            names = {value + 1: name for value, name in names.items()}
    if _BLACK in present and _BLACK not in names:
        names = {_BLACK: "background", **names}
    return names


def _find_void(names: Mapping[int, str], kind: MaskKind, cases: Sequence[Case], present: Collection[int]) -> int | None:
    marks = [] if kind == "colour" else [mark for mark in _VOID_MARKS if mark in present and mark not in names]
    if marks and (names or kind == "index" or _are_indices(present)):
        return marks[0]
    named = [value for value, name in names.items() if _plain_name(name) in _VOID_NAMES]
    if named and len(names) > 2:
        return named[0]
    if kind == "colour":
        others = [colour for colour in present if colour != _VOC_VOID]
        is_voc = _VOC_VOID in present and _VOC_VOID not in names and not (unpack(others) % _VOC_STEP).any()
        return _VOC_VOID if is_voc else None
    is_camvid = all(_CAMVID_FRAME.match(Path(case.name).name) for case in cases)
    if is_camvid and max(present) == _CAMVID_VOID and _CAMVID_VOID not in names:
        return _CAMVID_VOID
    # The evaluation split may have void where the training split has none.
    return _WHITE if _WHITE not in names and _are_indices(names or present) else None


def _are_indices(values: Collection[int]) -> bool:
    """Counted classes have neighbours, or are few steps apart. Grey levels that are meant to be seen are not."""
    others = set(values) - set(_VOID_MARKS)
    return len(others) >= 2 and (any(value + 1 in others for value in others) or max(others) <= 2 * len(others))


def _mixes_one_and_white(cases: Sequence[Case], present: Collection[int]) -> bool:
    """Whether some files have 1 for the foreground and others 255. Void would be found together with 1."""
    return set(present) == {_BLACK, 1, _WHITE} and not any({1, _WHITE} <= set(case.values) for case in cases)


def _plain_name(name: str) -> str:
    return name.strip("_ ").lower()


def _has_soft_edges(pixel_counts: Counter[int]) -> bool:
    if len(pixel_counts) <= _MOST_VALUES_OF_HARD_MASK or max(pixel_counts) != _WHITE:
        return False
    near_either = 0
    for value, count in pixel_counts.items():
        if min(value - _BLACK, _WHITE - value) < _NEAR_BLACK_OR_WHITE:
            near_either += count
    return near_either > _LEAST_SHARE_NEAR_BLACK_OR_WHITE * pixel_counts.total()


def _binary_classes(pixel_counts: Counter[int], threshold: int | None) -> MaskClasses:
    """The rarer of black and white is what is looked for: a white defect, or a membrane that is drawn in black."""
    white_pixels = sum(count for value, count in pixel_counts.items() if value >= (threshold or _MID_GREY))
    values = [_BLACK, _WHITE] if 2 * white_pixels < pixel_counts.total() else [_WHITE, _BLACK]
    return MaskClasses(names=_BINARY_NAMES, values=values, void=None, threshold=threshold)


def _value_text(value: int) -> str:
    return f"{value} (#{value:06x})" if value > _WHITE else str(value)
