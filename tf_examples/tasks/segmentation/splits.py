"""Finds the pairs of each split, and which of them must be held out together."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tf_examples.data.image_groups import image_groups
from tf_examples.data.splits import TEST_NAMES, existing, matching, pick_splits, training_paths
from tf_examples.errors import UsageError
from tf_examples.tasks.segmentation.config import SegmentationDataSection
from tf_examples.tasks.segmentation.readers.folders import read_named_folders
from tf_examples.tasks.segmentation.readers.layouts import Layout, Pair, read_layout
from tf_examples.tasks.segmentation.readers.synthetic import synthetic_folder

EMPTY = "images without a mask (data.skip_empty)"

_LEAST_PATIENTS = 3


@dataclass
class FoundPairs:
    """The pairs of a run.

    Attributes:
        train: The training split, or all the data if it has no splits.
        eval: The evaluation split.
        layout: The data set that declares the classes.
        skipped: See `TaskData.skipped`.
        eval_is_test: See `TaskData.eval_is_test`.
    """

    train: list[Pair] = field(default_factory=list)
    eval: list[Pair] = field(default_factory=list)
    layout: Layout = field(default_factory=Layout)
    skipped: Counter[str] = field(default_factory=Counter)
    eval_is_test: bool = False


def find_pairs(settings: SegmentationDataSection, cache_dir: Path) -> FoundPairs:
    """List the pairs that the settings name."""
    found = FoundPairs()
    has_named_splits = settings.train and settings.eval and not (settings.image_dir or settings.mask_dir)
    layout = None if has_named_splits else _whole_layout(settings, cache_dir)
    if layout:
        splits = _splits_of(layout, settings)
        train_name, eval_name = pick_splits(splits, settings.dir or settings.image_dir or "the data")
        found.layout = layout
        found.skipped.update(layout.skipped)
        found.train = splits[train_name] if train_name else []
        found.eval = splits[eval_name] if eval_name else []
        found.eval_is_test = eval_name in TEST_NAMES and not settings.eval
    if settings.train:
        found.layout, found.train = _all_pairs(training_paths(settings), settings, found.skipped)
    if bool(settings.eval_image_dir) != bool(settings.eval_mask_dir):
        raise UsageError("data.eval_image_dir and data.eval_mask_dir go together; give both")
    if settings.eval_image_dir and settings.eval_mask_dir and not settings.eval:
        images = existing(settings.eval_image_dir, "data.eval_image_dir")
        layout = read_named_folders(images, existing(settings.eval_mask_dir, "data.eval_mask_dir"))
        found.skipped.update(layout.skipped)
        found.eval = list(itertools.chain.from_iterable(_splits_of(layout, settings).values()))
        found.eval_is_test = False
    if settings.eval:
        layout, found.eval = _all_pairs(matching(settings.eval), settings, found.skipped)
        if not found.train or not (found.layout.classes.names or found.layout.homes):
            found.layout = layout

    if settings.skip_empty:
        found.skipped += Counter(EMPTY for pair in found.train if not pair.has_mask)
        found.train = [pair for pair in found.train if pair.has_mask]
    found.train = [pair.unpacked(cache_dir) for pair in found.train]
    found.eval = [pair.unpacked(cache_dir) for pair in found.eval]
    return found


def hold_out_groups(pairs: Sequence[Pair], settings: SegmentationDataSection) -> np.ndarray | None:
    """Return a group for each pair if some look alike, as the slices of one patient or of one stack do."""
    paths = [pair.images[0] for pair in pairs]
    folders = sorted({str(path.parent) for path in paths})
    is_by_patient = all(path.name.startswith(path.parent.name) for path in paths)
    has_enough_patients = (
        len(pairs) > len(folders) >= max(_LEAST_PATIENTS, settings.folds if settings.fold is not None else 0)
    )
    if settings.declared_splits and is_by_patient and has_enough_patients:
        return np.searchsorted(folders, [str(path.parent) for path in paths])
    if all(pair.is_slice for pair in pairs):
        run_count = round(1 / settings.holdout) if settings.fold is None else settings.folds
        return np.arange(len(pairs)) * run_count // len(pairs)
    return image_groups(paths) if settings.separate_duplicates else None


def _whole_layout(settings: SegmentationDataSection, cache_dir: Path) -> Layout | None:
    if bool(settings.image_dir) != bool(settings.mask_dir):
        raise UsageError("--image_dir and --mask_dir go together; give both")
    if settings.dataset:
        return read_layout(synthetic_folder(len(settings.patch), cache_dir))
    if settings.image_dir and settings.mask_dir:
        if settings.dir or settings.train:
            raise UsageError(
                "--image_dir and --mask_dir take the place of --data_dir and --train_data; leave those out"
            )
        image_folder = existing(settings.image_dir, "--image_dir")
        return read_named_folders(image_folder, existing(settings.mask_dir, "--mask_dir"))
    return read_layout(existing(settings.dir, "--data_dir")) if settings.dir else None


def _splits_of(layout: Layout, settings: SegmentationDataSection) -> dict[str, list[Pair]]:
    return layout.splits if settings.declared_splits else layout.undeclared_splits or layout.splits


def _all_pairs(
    paths: Sequence[Path], settings: SegmentationDataSection, skipped: Counter[str]
) -> tuple[Layout, list[Pair]]:
    """The layout of the first path, and the pairs of every split of all. What they leave out is added to `skipped`."""
    layouts = [read_layout(path) for path in paths]
    pairs = []
    for layout in layouts:
        skipped.update(layout.skipped)
        for split in _splits_of(layout, settings).values():
            pairs += split
    return layouts[0], pairs
