"""Tells annotation files apart without parsing them, and finds the pictures that they name."""

from __future__ import annotations

import re
from pathlib import Path, PurePosixPath

from tf_examples.data.image_files import is_image_name
from tf_examples.data.splits import entries, split_word

# In lower case.
IMAGE_FOLDERS = ("jpegimages", "images", "image", "imgs", "img")

_SAMPLED_BYTES = 1 << 16
# How many folders above an annotation file may be the one that lies beside the pictures' folder.
_MIRRORED_DEPTH = 3


def mentions(path: Path, pattern: re.Pattern[bytes]) -> bool:
    """Return whether the start or the end of a file matches `pattern`. False for what cannot be read."""
    try:
        with path.open("rb") as file:
            sample = file.read(_SAMPLED_BYTES)
            file.seek(max(len(sample), path.stat().st_size - _SAMPLED_BYTES))
            sample += file.read(_SAMPLED_BYTES)
    except OSError:
        return False
    # Without its zeros, UTF-16 spells the same ASCII as the other encodings.
    return pattern.search(sample.replace(b"\0", b"").replace(b"\r", b"\n")) is not None


def as_posix(written: str) -> PurePosixPath:
    """Return a path that was written on any system."""
    return PurePosixPath(written.strip().replace("\\", "/"))


def relocated(written: str, folder: Path) -> Path | None:
    """Find a path that may have been written on another machine, or from another working folder.

    Returns:
        `folder / written` if that exists, else the longest end of `written` that exists in `folder`, else None.

    Example:
        >>> relocated("/content/drive/fish/train/images", Path("fish"))
        PosixPath('fish/train/images')
    """
    path = as_posix(written)
    if (folder / path).exists():
        return folder / path
    for start in range(1, len(path.parts)):
        candidate = folder.joinpath(*path.parts[start:])
        if candidate.exists():
            return candidate
        left_out_next = path.parts[start]
        if split_word(left_out_next) == left_out_next.lower():
            # What remains without this folder could belong to another split.
            break
    return None


class PictureFinder:
    """Finds the picture of an annotation file that is named after it. Each folder is listed only once."""

    def __init__(self) -> None:
        self._near: dict[Path, dict[str, Path]] = {}

    def find(self, annotation_file: Path, stem: str) -> Path | None:
        """Return the picture called `stem`, in any case, beside the file or in a folder such as `images` near it."""
        folder = annotation_file.parent
        if folder not in self._near:
            self._near[folder] = {}
            for image_folder in (*_mirrors_of(folder.absolute()), folder):
                self._near[folder] |= {path.stem.casefold(): path for path in pictures_in(image_folder)}
        return self._near[folder].get(stem.casefold())


def pictures_in(folder: Path) -> list[Path]:
    """Return the pictures directly in `folder`."""
    return [path for path in entries(folder) if is_image_name(path.name)]


def _mirrors_of(folder: Path) -> list[Path]:
    """Such as `images/train` for `annotations/train`. The likeliest comes last."""
    mirrors = []
    for above in [folder, *folder.parents][:_MIRRORED_DEPTH]:
        for name in ("JPEGImages", "Images", "IMAGES", *IMAGE_FOLDERS):
            mirror = above.parent / name / folder.relative_to(above)
            if mirror.is_dir():
                mirrors.append(mirror)
    return mirrors[::-1]
