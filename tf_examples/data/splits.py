"""Finds the files of each split, and holds examples out where there is no split."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from tf_examples.config.recipe import DataSection
from tf_examples.data.order import permutation
from tf_examples.data.source import Source, Subset
from tf_examples.errors import UsageError

TRAIN_NAMES = ("train", "training")
VALIDATION_NAMES = ("val", "valid", "validation", "dev", "eval")
TEST_NAMES = ("test", "testing")

_SHARD = re.compile(r"^part|-\d+-of-\d+|[_-]\d+(\.[a-z]+)*$")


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
            raise _two_candidates(where, found[0], found[1])
        return found[0] if found else None

    return only(TRAIN_NAMES), only(VALIDATION_NAMES) or only(TEST_NAMES)


def files_in(paths: Iterable[Path], accept: Callable[[Path], bool], kind: str) -> list[Path]:
    """Each named file, and the accepted files of each named folder."""
    found: list[Path] = []
    for path in paths:
        files = [file for file in entries(path) if file.is_file() and accept(file)] if path.is_dir() else [path]
        if not files:
            raise UsageError(f"no {kind} was found in {path}")
        found += files
    return found


def split_files(where: DataSection, accept: Callable[[Path], bool], kind: str) -> tuple[list[Path], list[Path]]:
    """The training and evaluation files. A split is one file, numbered shards, or a folder named after it."""
    named = [matching(pattern) if pattern else [] for pattern in (where.train, where.eval)]
    if where.dir and not all(named):
        folder = existing(where.dir, "--data_dir")
        candidates: dict[str, list[Path]] = {} if folder.is_dir() else {"train": [folder]}
        for path in entries(folder) if folder.is_dir() else ():
            if (accept(path) if path.is_file() else split_word(path.name) == path.name.lower()) and path not in [
                *named[0],
                *named[1],
            ]:
                candidates.setdefault(split_word(path.name) or "", []).append(path)
        if not (candidates or any(named)):
            raise UsageError(f"no {kind} was found in {folder}")
        words = list(pick_splits(candidates, folder))
        if not (words[0] or named[0]):
            # With nothing else to train on, an evaluation split is data without a split.
            words = ["", words[1]] if "" in candidates else [words[1], None]
        for place, word in enumerate(words):
            if word is not None and not named[place]:
                named[place] = _one_split(candidates[word], folder)
    return files_in(named[0], accept, kind), files_in(named[1], accept, kind)


def _one_split(paths: list[Path], folder: Path) -> list[Path]:
    if len(paths) > 1 and not all(_SHARD.search(path.name) for path in paths):
        raise _two_candidates(folder, paths[0].name, paths[1].name)
    return paths


def _two_candidates(where: os.PathLike[str] | str, first: str, second: str) -> UsageError:
    return UsageError(
        f"{os.fspath(where)} has two candidates for one split, {first} and {second}; "
        "choose with --train_data and --eval_data"
    )


def hold_out(
    source: Source, fraction: float, seed: int, fold: int | None = None, folds: int = 5
) -> tuple[Source, Source]:
    """A seeded split into a training part and a held-out part, which is `fraction` or a `fold`. Groups stay whole."""
    groups = np.arange(len(source)) if source.groups is None else np.unique(source.groups, return_inverse=True)[1]
    count = int(groups.max()) + 1
    if count < 2:
        raise UsageError("the data has no evaluation split, and is too small to hold a part out; give --eval_data")
    shuffled = permutation(count, seed)
    if fold is not None and not fold < folds <= count:
        raise UsageError(f"data.fold={fold} should be below data.folds={folds}, which can be at most {count} here")
    held = np.isin(
        groups, shuffled[: min(count - 1, max(1, round(count * fraction)))] if fold is None else shuffled[fold::folds]
    )
    return Subset(source, np.flatnonzero(~held)), Subset(source, np.flatnonzero(held))
