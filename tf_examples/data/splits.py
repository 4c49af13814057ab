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
from tf_examples.data.source import Source
from tf_examples.errors import UsageError

TRAIN_NAMES = ("train", "training")
VALIDATION_NAMES = ("val", "valid", "validation", "dev", "eval")
TEST_NAMES = ("test", "testing")

# Stands for the split of the files whose names mention none.
_NO_SPLIT = ""
_SHARD_NAME = re.compile(r"^part|-\d+-of-\d+|[_-]\d+(\.[a-z]+)*$")
_CLUTTER_NAMES = ("__macosx", "@eadir", "thumbs.db", "desktop.ini")


def is_clutter(name: str) -> bool:
    """Return whether a file is one of those that operating systems, office programs and notebooks leave in folders."""
    return name.startswith((".", "~$")) or name.lower() in _CLUTTER_NAMES


def entries(folder: Path) -> list[Path]:
    """Return the files and folders in `folder`, sorted and without clutter."""
    try:
        return sorted(path for path in folder.iterdir() if not is_clutter(path.name))
    except OSError as error:
        raise UsageError(f"cannot read {folder}: {error.strerror}") from error


def existing(path: str, what: str = "the data") -> Path:
    """Return `path`, or raise a `UsageError` that calls it `what` if it does not exist."""
    if not Path(path).exists():
        raise UsageError(f"{what} {path} does not exist")
    return Path(path)


def matching(pattern: str) -> list[Path]:
    """Return the path `pattern` if it exists, and otherwise the paths that it matches as a glob."""
    if Path(pattern).exists():
        return [Path(pattern)]
    paths = sorted(Path(path) for path in glob.glob(pattern, recursive=True))  # noqa: PTH207
    if not paths:
        raise UsageError(f"nothing matches {pattern}")
    return paths


def training_paths(where: DataSection) -> list[Path]:
    """Return the paths that `--train_data` names, without those that `--eval_data` names too."""
    paths = matching(where.train) if where.train else []
    return without_evaluation_files(paths, where)


def without_evaluation_files(paths: Sequence[Path], where: DataSection) -> list[Path]:
    """Return those of the training `paths` that `--eval_data` does not name, itself or by a folder above it.

    If it names all of them, the user wants the score on the training data, and they all stay.
    """
    if not (where.eval and where.separate_duplicates):
        return list(paths)
    named = {path.resolve() for path in matching(where.eval)}
    others = [path for path in paths if named.isdisjoint([path.resolve(), *path.resolve().parents])]
    return others or list(paths)


def split_word(name: str) -> str | None:
    """Return the split that a file's name mentions last, such as `train` in `flowers-train.tfrecord-00000-of-00002`."""
    for word in reversed(re.findall(r"[a-z]+", name.lower())):
        if word in TRAIN_NAMES + VALIDATION_NAMES + TEST_NAMES:
            return word
    return None


def pick_splits(names: Iterable[str], where: os.PathLike[str] | str) -> tuple[str | None, str | None]:
    """Choose the split to train on, and the one to evaluate on: validation, else test.

    Args:
        names: The names of the splits that the data has.
        where: The data's place, for the message about two candidates for one split.

    Returns:
        Two of `names`. Either is None if there is no such split.

    Example:
        >>> pick_splits(["test", "Train", "dev"], "data")
        ('Train', 'dev')
    """
    available = sorted(set(names))
    train = _only_name(available, TRAIN_NAMES, where)
    evaluation = _only_name(available, VALIDATION_NAMES, where) or _only_name(available, TEST_NAMES, where)
    return train, evaluation


def _only_name(available: list[str], accepted: Sequence[str], where: os.PathLike[str] | str) -> str | None:
    found = [name for name in available if name.lower() in accepted]
    if len(found) > 1:
        raise _two_candidates(where, found[0], found[1])
    return found[0] if found else None


def files_in(paths: Iterable[Path], accept: Callable[[Path], bool], kind: str) -> list[Path]:
    """Return each of `paths` that is a file, and the accepted files of each that is a folder.

    Args:
        paths: Files and folders.
        accept: Whether a file in a folder is wanted.
        kind: What is wanted, such as `table`, for the message about a folder that has none.
    """
    found: list[Path] = []
    for path in paths:
        if not path.is_dir():
            found.append(path)
            continue
        files = [file for file in entries(path) if file.is_file() and accept(file)]
        if not files:
            raise UsageError(f"no {kind} was found in {path}")
        found += files
    return found


def split_files(where: DataSection, accept: Callable[[Path], bool], kind: str) -> tuple[list[Path], list[Path]]:
    """Find the files of both splits. In `--data_dir`, a split is one file, numbered shards, or a folder of its name.

    Args:
        where: The recipe's `data`. Its `train` and `eval` name a split outright, and `dir` is searched for the rest.
        accept: Whether a file in a folder is data.
        kind: What the data is, such as `table`, for messages.

    Returns:
        The training files and the evaluation files. Either list may be empty.
    """
    train = training_paths(where)
    evaluation = matching(where.eval) if where.eval else []
    if where.dir and not (train and evaluation):
        folder = existing(where.dir, "--data_dir")
        candidates = _candidates_by_split(folder, accept, already_named=train + evaluation)
        if not (candidates or train or evaluation):
            raise UsageError(f"no {kind} was found in {folder}")

        train_name, evaluation_name = pick_splits(candidates, folder)
        if train_name is None and not train:
            if _NO_SPLIT in candidates:
                train_name = _NO_SPLIT
            else:
                # With nothing else to train on, an evaluation split is data without a split.
                train_name = evaluation_name
                evaluation_name = None
        if train_name is not None and not train:
            train = _one_split(candidates[train_name], folder)
        if evaluation_name is not None and not evaluation:
            evaluation = _one_split(candidates[evaluation_name], folder)
    return without_evaluation_files(files_in(train, accept, kind), where), files_in(evaluation, accept, kind)


def _candidates_by_split(
    folder: Path, accept: Callable[[Path], bool], already_named: list[Path]
) -> dict[str, list[Path]]:
    if not folder.is_dir():
        return {"train": [folder]}
    candidates: dict[str, list[Path]] = {}
    for path in entries(folder):
        split = split_word(path.name)
        is_candidate = accept(path) if path.is_file() else split == path.name.lower()
        if is_candidate and path not in already_named:
            candidates.setdefault(split or _NO_SPLIT, []).append(path)
    return candidates


def _one_split(paths: list[Path], folder: Path) -> list[Path]:
    are_shards = all(_SHARD_NAME.search(path.name) for path in paths)
    if len(paths) > 1 and not are_shards:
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
    """Divide examples at random into a training part and a held-out part. Each of `source.groups` stays whole.

    Args:
        source: The examples.
        fraction: The share of the groups to hold out. Without groups, each example is one.
        seed: Chooses them.
        fold: If given, this one of `folds` equal parts is held out instead, counted from 0.
        folds: The number of parts for cross-validation.

    Returns:
        The training part and the held-out part. Neither is empty.
    """
    is_held = choose_held_out(len(source), source.groups, None, fraction, seed, fold, folds)
    return source.select(np.flatnonzero(~is_held)), source.select(np.flatnonzero(is_held))


def choose_held_out(
    count: int,
    groups: np.ndarray | None,
    identities: np.ndarray | None,
    fraction: float,
    seed: int,
    fold: int | None = None,
    folds: int = 5,
) -> np.ndarray:
    """Return whether each example is held out, [count] bool. The other arguments are those of `hold_out`.

    Args:
        count: The number of examples.
        groups: Each example's group, if they have groups.
        identities: Each example's hash, if equal examples are to be held out together, and their groups with them.
    """
    numbers = np.arange(count) if groups is None else np.unique(groups, return_inverse=True)[1]
    if identities is not None:
        numbers = _joined_by_equal_examples(numbers, identities, needed=2 if fold is None else folds)
    group_count = int(numbers.max()) + 1
    if group_count < 2:
        raise UsageError("the data has no evaluation split, and is too small to hold a part out; give --eval_data")
    if fold is not None and not fold < folds <= group_count:
        raise UsageError(
            f"data.fold={fold} should be below data.folds={folds}, which can be at most {group_count} here"
        )

    shuffled_groups = permutation(group_count, seed)
    if fold is None:
        held_count = min(group_count - 1, max(1, round(group_count * fraction)))
        held_groups = shuffled_groups[:held_count]
    else:
        held_groups = shuffled_groups[fold::folds]
    return np.isin(numbers, held_groups)


def _joined_by_equal_examples(groups: np.ndarray, identities: np.ndarray, needed: int) -> np.ndarray:
    """Number the groups anew, with one number for all those that have an example in common.

    One example that every group has, such as a blank slice, would join them all. They are then left as they were.
    """
    if len(np.unique(identities)) == len(identities):
        return groups
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    _, first_equal, inverse = np.unique(identities, return_index=True, return_inverse=True)
    group_count = int(groups.max()) + 1
    links = coo_array((np.ones(len(groups), bool), (groups, groups[first_equal[inverse]])), (group_count, group_count))
    joined_count, joined = connected_components(links, directed=False)
    has_examples_alone = group_count == len(groups)
    joins_most_groups = not has_examples_alone and np.bincount(joined).max() > group_count / 2
    return groups if joined_count < needed or joins_most_groups else joined[groups]
