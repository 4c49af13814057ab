"""What the names of files say: which are volumes, which are masks, and which are modalities of one case."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from tf_examples.data.splits import is_clutter

# Patterns for lower-case names. The short words count only where they stand alone.
MASK_WORDS = r"annotations?|annot|labels?|masks?|segmentations?(?:class)?|(?<![a-z])(?:seg|gt)(?![a-z])"
IMAGE_WORDS = r"(?:jpeg)?images?|(?<![a-z])imgs?(?![a-z])|volume"

# The endings of BraTS's four files for a case, in the order of the model's channels.
_MODALITIES = ("t1", "t1ce", "t2", "flair")
_NO_MODALITY = ""


def is_volume_name(name: str) -> bool:
    """Return whether a file of this name is a NIfTI volume."""
    return name.lower().endswith((".nii", ".nii.gz")) and not name.startswith(".")


def is_mask_name(name: str) -> bool:
    """Return whether a name or a path has a word such as `mask` or `label` in it."""
    return re.search(MASK_WORDS, name.lower()) is not None


def stem_of(path: Path) -> str:
    """Return a file's name without its suffix, which may be a double one such as `.nii.gz`."""
    return Path(re.sub(r"(?i)\.gz$", "", path.name)).stem


def volume_files(folder: Path) -> list[Path]:
    """Return the NIfTI files at any depth in `folder`, in order."""
    files = []
    for path in folder.rglob("*"):
        if is_volume_name(path.name) and not any(map(is_clutter, path.relative_to(folder).parts)):
            files.append(path)
    return sorted(files)


def group_modalities(paths: Sequence[Path]) -> dict[Path, tuple[Path, ...]]:
    """Return the files of each case, under a path that leaves out the modality. Any other file is a case of its own.

    Example:
        >>> group_modalities([Path("a_t2.nii"), Path("a_t1.nii")])
        {Path("a.nii"): (Path("a_t1.nii"), Path("a_t2.nii"))}
    """
    files_by_case: dict[Path, dict[str, Path]] = {}
    for path in paths:
        case_name, _, ending = stem_of(path).rpartition("_")
        if is_volume_name(path.name) and ending.lower() in _MODALITIES:
            files_by_case.setdefault(path.with_name(f"{case_name}.nii"), {})[ending.lower()] = path
        else:
            files_by_case.setdefault(path, {})[_NO_MODALITY] = path

    cases = {}
    for case, files in files_by_case.items():
        cases[case] = tuple(files[modality] for modality in (_NO_MODALITY, *_MODALITIES) if modality in files)
    return cases
