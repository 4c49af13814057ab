"""Finds image files by their names."""

from __future__ import annotations

import os
from pathlib import Path

from tf_examples.data.splits import is_clutter

SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm"}
)
# Photos that Pillow cannot read are reported, not passed over as if they were stray files.
UNREADABLE_SUFFIXES = frozenset({".heic", ".heif"})


def is_image_name(name: str) -> bool:
    """Return whether a file of this name is meant to be an image."""
    return not is_clutter(name) and Path(name).suffix.lower() in SUFFIXES | UNREADABLE_SUFFIXES


def image_files(folder: Path) -> list[Path]:
    """Return the images at any depth in `folder`, in an order that is the same on every host."""
    found: list[Path] = []
    visited = set()
    for parent, subfolders, names in os.walk(folder, followlinks=True):
        real_parent = os.path.realpath(parent)
        if real_parent in visited:
            # A link leads back here. `os.walk` enters only the folders that stay in its list.
            subfolders.clear()
            continue
        visited.add(real_parent)
        subfolders[:] = sorted(name for name in subfolders if not is_clutter(name))
        found += [Path(parent, name) for name in sorted(names) if is_image_name(name)]
    return found
