"""Which mask value is which class."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence

import numpy as np
from pydantic import BaseModel

from tf_examples.errors import UsageError
from tf_examples.tasks.segmentation.readers.cases import MAX_MASK_VALUES, Case

VOID = -1
_USUAL_VOID = 255
# With more values than this, mostly near 0 and 255, a mask is a soft edge between two classes.
_SOFT_VALUES = 32


class MaskClasses(BaseModel):
    names: list[str]
    values: list[int]
    void: int | None
    # If set, a value counts as 255 from here on, and as 0 below.
    threshold: int | None

    def lookup(self, case: Case) -> np.ndarray:
        """The class of each of the case's values."""
        known = dict([(self.void, VOID), *((value, number) for number, value in enumerate(self.values))])
        values = case.values if self.threshold is None else [255 * (value >= self.threshold) for value in case.values]
        if unknown := [value for value in values if value not in known]:
            raise UsageError(
                f"{case.name} holds the unknown class {_name(unknown[0])}; the classes are "
                f"{', '.join(map(_name, self.values))}. See --labels and data.void"
            )
        return np.array([known[value] for value in values], np.int32)


def _name(value: int) -> str:
    return f"#{value:06x}" if value > 0xFF else str(value)


def learn_classes(
    cases: Sequence[Case], names: Mapping[int, str], void: int | None, threshold: int | None
) -> MaskClasses:
    counts: collections.Counter[int] = collections.Counter()
    for case in cases:
        counts.update(dict(zip(case.values, case.counts, strict=True)))
    extreme = sum(count for value, count in counts.items() if value < 16 or 240 <= value <= 255)
    if (
        threshold is None
        and not names
        and len(counts) > _SOFT_VALUES
        and extreme > 0.9 * counts.total()
        and max(counts) == 255
    ):
        threshold = 128
    if threshold is not None or (set(counts) == {0, 255} and not names and void is None):
        # The rarer of the two is what is looked for: a defect, or a membrane drawn in black.
        bright = sum(count for value, count in counts.items() if value >= (threshold or 128))
        values = [0, 255] if 2 * bright < counts.total() else [255, 0]
        return MaskClasses(names=["background", "foreground"], values=values, void=None, threshold=threshold)
    if (
        void is None
        and _USUAL_VOID not in names
        and max(counts) <= 255
        and not any(100 < value < 255 for value in counts)
    ):
        void = _USUAL_VOID
    values = sorted(set(names or counts) - {void})
    if not 2 <= len(values) <= MAX_MASK_VALUES:
        raise UsageError(
            f"the masks, such as {cases[0].name}, hold {len(values)} class(es); expected 2 to {MAX_MASK_VALUES}"
        )
    return MaskClasses(
        names=[names.get(value) or _name(value) for value in values], values=values, void=void, threshold=None
    )
