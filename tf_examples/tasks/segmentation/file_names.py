"""What the names of files say: which are volumes, which are masks, and which are modalities of one case."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from tf_examples.data.splits import is_clutter

# Patterns for lower-case names. The short words count only where they stand alone.
MASK_WORDS = r"annotations?|annot|labels?|masks?|segmentations?(?:class)?|(?<![a-z])(?:seg|gt)(?![a-z])"
IMAGE_WORDS = r"(?:jpeg)?images?|(?<![a-z])imgs?(?![a-z])|volume"

# A wider choice of words, for names that `spaced` has taken apart.
ANY_MASK_WORD = re.compile(
    r"[a-z]*(?:annotations?|annot|labels?|masks?)\b|\b(?:segmentations?(?: ?class)?|seg[ms]?|gts?|gtfine|ann|anno|lbl"
    r"|ground ?truths?|truths?|manual|trimaps?|targets?)\b"
)
ANY_IMAGE_WORD = re.compile(
    r"\b(?:left ?img 8 bit|(?:jpeg ?)?images?|imgs?|volumes?|imaging|inputs?|originals?|raw|sat|photos?|scans?)\b"
)

# The endings of the files of one case, in the order of the model's channels. BraTS renamed its four in 2023.
_MODALITIES = ("t1", "t1n", "t1ce", "t1c", "t1gd", "t2", "t2w", "flair", "t2f", "adc", "dwi")
_NAMED_MODALITY = re.compile(rf"(?i)(?:(.*)[_-])?({'|'.join(_MODALITIES)})")
# nnU-Net numbers the channels of a case.
_NUMBERED_CHANNEL = re.compile(r"(.+)_(00\d\d)")
_SORTED_DIGITS = 12


def spaced(name: str) -> str:
    """Return a name's words and numbers with spaces between them: `case 01 ground truth` for `case01_GroundTruth`."""
    apart = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
    return " ".join(re.findall(r"\d+|[^\W\d_]+", apart.lower()))


def natural_order(name: str) -> str:
    """Return a key that sorts a2 before a10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(_SORTED_DIGITS), name)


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


def group_modalities(paths: Sequence[Path], channels: int | None = None) -> dict[Path, tuple[Path, ...]]:
    """Return the files of each case, under a path that leaves out the modality. Any other file is a case of its own.

    Args:
        paths: The files.
        channels: If given, files that end in `_0000`, `_0001` and so on are one case where there are this many.

    Example:
        >>> group_modalities([Path("a_t2.nii"), Path("a_t1.nii")])
        {Path("a.nii"): (Path("a_t1.nii"), Path("a_t2.nii"))}
    """
    numbered = {case: files for case, files in numbered_channels(paths).items() if len(files) == channels}
    taken = set().union(*numbered.values())
    ranked: dict[Path, list[tuple[int, Path]]] = {}
    for path in paths:
        match = _NAMED_MODALITY.fullmatch(stem_of(path)) if is_volume_name(path.name) else None
        if match:
            case = path.with_name(f"{match[1] or 'image'}.nii")
            ranked.setdefault(case, []).append((_MODALITIES.index(match[2].lower()), path))
        elif path not in taken:
            ranked.setdefault(path, []).append((-1, path))

    cases = {}
    for case, files in ranked.items():
        # A file that is there both plain and compressed counts once.
        cases[case] = tuple(dict(sorted(files)).values())
    return cases | numbered


def numbered_channels(paths: Sequence[Path]) -> dict[Path, tuple[Path, ...]]:
    """Return the sets of files whose names end in `_0000`, `_0001` and so on without a gap, under a path without it."""
    found: dict[Path, dict[int, Path]] = {}
    for path in paths:
        match = _NUMBERED_CHANNEL.fullmatch(stem_of(path))
        if match:
            suffix = ".nii" if is_volume_name(path.name) else path.suffix
            found.setdefault(path.with_name(match[1] + suffix), {})[int(match[2])] = path
    whole = {case: files for case, files in found.items() if max(files) == len(files) - 1}
    return {case: tuple(files[number] for number in range(len(files))) for case, files in whole.items()}
