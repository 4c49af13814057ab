"""Finds the images that belong together, so that a hold-out keeps them on one side."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence

import numpy as np

# Roboflow writes each augmented copy of NAME.jpg as NAME_jpg.rf.HASH.jpg.
_ROBOFLOW_ENDING = re.compile(r"\.rf\.[0-9a-f]+\.\w+$")


def image_groups(paths: Sequence[str | os.PathLike[str]], stated: Mapping[str, str] | None = None) -> np.ndarray | None:
    """Return `Source.groups` for image files, or None if each stands alone or all belong together.

    Args:
        paths: The images. Roboflow's copies of one picture are a group.
        stated: The group of some of them, by path, such as the patient that a table names.
    """
    names = [os.fspath(path) for path in paths]
    numbers: dict[str, int] = {}
    groups = []
    for path in names:
        name = (stated or {}).get(path) or _ROBOFLOW_ENDING.sub(".rf", path)
        groups.append(numbers.setdefault(name, len(numbers)))
    # Images that share a file, as those of a TFRecord do, are not a group for that reason.
    return np.array(groups) if 1 < len(numbers) < len(set(names)) else None
