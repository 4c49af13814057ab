"""Finds the files of each split, and holds examples out where there is no split."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from ..errors import UsageError
from .order import permutation
from .source import Source, Subset

TRAIN_NAMES = ("train", "training")
VALIDATION_NAMES = ("val", "valid", "validation", "dev", "eval")
TEST_NAMES = ("test", "testing")


def is_clutter(name: str) -> bool:
    """What operating systems and notebooks leave in folders."""
    return name.startswith((".", "~$")) or name.lower() in ("__macosx", "@eadir", "thumbs.db", "desktop.ini")


def entries(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if not is_clutter(path.name))
    except OSError as error:
        raise UsageError(f"cannot read {folder}: {error.strerror}") from error


def existing(path: str, what: str = "the data") -> Path:
    if not Path(path).exists():
        raise UsageError(f"{what} {path} does not exist")
    return Path(path)


def matching(pattern: str) -> list[Path]:
    """A path, or the paths that a glob matches."""
    if Path(pattern).exists():
        return [Path(pattern)]
    paths = sorted(Path(path) for path in glob.glob(pattern, recursive=True))  # noqa: PTH207
    if not paths:
        raise UsageError(f"nothing matches {pattern}")
    return paths


def split_word(name: str) -> str | None:
    """The split that a file's name mentions, such as `train` in `flowers-train.tfrecord-00000-of-00002`."""
    words = re.findall(r"[a-z]+", name.lower())
    return next((word for word in reversed(words) if word in TRAIN_NAMES + VALIDATION_NAMES + TEST_NAMES), None)


def pick_splits(names: Iterable[str], where: os.PathLike[str] | str) -> tuple[str | None, str | None]:
    """Among `names`, the training split and the one to evaluate on: validation, else test."""
    available = sorted(set(names))

    def only(accepted: Sequence[str]) -> str | None:
        found = [name for name in available if name.lower() in accepted]
        if len(found) > 1:
            raise UsageError(
                f"{os.fspath(where)} has two candidates for one split, {found[0]} and {found[1]}; "
                "choose with --train_data and --eval_data"
            )
        return found[0] if found else None

    return only(TRAIN_NAMES), only(VALIDATION_NAMES) or only(TEST_NAMES)


def hold_out(source: Source, fraction: float, seed: int) -> tuple[Source, Source]:
    """A seeded split into a training part and a held-out part. Groups stay whole."""
    groups = np.arange(len(source)) if source.groups is None else np.unique(source.groups, return_inverse=True)[1]
    count = int(groups.max()) + 1
    if count < 2:
        raise UsageError("the data has no evaluation split, and is too small to hold a part out; give --eval_data")
    held = np.isin(groups, permutation(count, seed)[: min(count - 1, max(1, round(count * fraction)))])
    return Subset(source, np.flatnonzero(~held)), Subset(source, np.flatnonzero(held))
