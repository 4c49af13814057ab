"""Finds image files by their names."""

from __future__ import annotations

import collections
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from tf_examples.data.splits import is_clutter

# Those that runs of format 1 took for images. They passed over the rest.
_FIRST_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm"}
FORMAT_1_SUFFIXES = frozenset(_FIRST_SUFFIXES | {".heic", ".heif"})
SUFFIXES = frozenset(_FIRST_SUFFIXES | {".avif", ".jp2", ".j2k", ".pbm", ".pnm", ".apng", ".mpo"})

_OTHER_PHOTOS = {".heic", ".heif", ".hif", ".jxl", ".jxr", ".wdp", ".bpg", ".exr"}
_CAMERA_RAW = {".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2"}
_GRAPHICS = {".psd", ".xcf", ".svg", ".ico", ".tga", ".pcx", ".dds", ".qoi"}
_SCIENTIFIC = {".dcm", ".dicom", ".ima", ".fits", ".fit", ".svs", ".ndpi", ".czi", ".nd2", ".lif"}
# Pictures that cannot be read are bad files. They are not passed over as if they were strays.
UNREADABLE_SUFFIXES = frozenset(_OTHER_PHOTOS | _CAMERA_RAW | _GRAPHICS | _SCIENTIFIC)


class FolderListing(NamedTuple):
    """The files at any depth in a folder, without clutter.

    Attributes:
        images: Those that are meant to be images, readable or not.
        others: The rest.
    """

    images: list[Path]
    others: list[Path]


def is_image_name(name: str) -> bool:
    """Return whether a file of this name is meant to be an image."""
    suffix = _suffix(name)
    return not is_clutter(name) and (suffix in SUFFIXES or suffix in UNREADABLE_SUFFIXES)


def image_files(folder: Path) -> list[Path]:
    """Return the images at any depth in `folder`, in an order that is the same on every host."""
    return list_folder(folder).images


def list_folder(folder: Path) -> FolderListing:
    """Return the images and the other files at any depth in `folder`, in an order that is the same on every host."""
    listing = FolderListing([], [])
    visited = set()
    for parent, subfolders, names in os.walk(folder, followlinks=True):
        real_parent = os.path.realpath(parent)
        if real_parent in visited:
            # A link leads back here. `os.walk` enters only the folders that stay in its list.
            subfolders.clear()
            continue
        visited.add(real_parent)
        subfolders[:] = sorted(name for name in subfolders if not is_clutter(name))
        files = [Path(parent, name) for name in sorted(names) if not is_clutter(name)]
        readable_stems = {file.stem for file in files if _suffix(file.name) in SUFFIXES}
        for file in files:
            # Such as the raw file that a camera stores beside each JPEG.
            is_second_copy = _suffix(file.name) in UNREADABLE_SUFFIXES and file.stem in readable_stems
            is_image = is_image_name(file.name) and not is_second_copy
            (listing.images if is_image else listing.others).append(file)
    return listing


def count_passed_over(files: Iterable[Path]) -> dict[str, int]:
    """Count files that were not read, by suffix, as entries for `TaskData.skipped`."""
    counts = collections.Counter(_suffix(file.name) or "no suffix" for file in files)
    return {f"files passed over ({suffix})": count for suffix, count in sorted(counts.items())}


def _suffix(name: str) -> str:
    return os.path.splitext(name)[1].lower()  # noqa: PTH122 (many times faster than a Path)
