"""The table of `--dataset=synthetic`, whose label needs both a product of numbers and a cross of categories."""

from __future__ import annotations

import numpy as np

from tf_examples.data.tables.chunks import Table
from tf_examples.data.tables.in_memory import table_of_arrays

_CATEGORIES = np.array(["a", "b", "c", "d"])


def synthetic_table(row_count: int, seed: int, classify: bool) -> Table:
    """Return random rows of three numbers, two categories and a label, which is a class or a number."""
    random = np.random.RandomState(seed)
    numbers = random.normal(size=(3, row_count))
    kinds = random.randint(0, len(_CATEGORIES), (2, row_count))
    # The kinds agree in a quarter of the rows, so the mean is 0.
    target = numbers[0] * numbers[1] + numbers[2] + (kinds[0] == kinds[1]) - 0.25
    columns = {
        "number_0": numbers[0],
        "number_1": numbers[1],
        "number_2": numbers[2],
        "kind_0": _CATEGORIES[kinds[0]],
        "kind_1": _CATEGORIES[kinds[1]],
        "label": (target > 0).astype(int) if classify else target,
    }
    return table_of_arrays(columns)
