"""Finds the images and masks, and learns their classes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tf_examples.console import say
from tf_examples.data.classification.labels_file import read_labels
from tf_examples.data.splits import existing, matching, pick_splits
from tf_examples.errors import UsageError
from tf_examples.tasks.definition import Context, Metadata, TaskData
from tf_examples.tasks.segmentation.cases import Cases
from tf_examples.tasks.segmentation.classes import MaskClasses, learn_classes
from tf_examples.tasks.segmentation.config import SegmentationDataSection, SegmentationRecipe
from tf_examples.tasks.segmentation.readers.layouts import Layout, Pair, read_layout
from tf_examples.tasks.segmentation.readers.synthetic import synthetic_folder


@dataclass(frozen=True)
class SegmentationMetadata(Metadata):
    """What a segmenter takes and gives.

    Attributes:
        classes: The classes, and their values in the masks.
        channels: 1 for grey images and 3 for colour, or the number of a volume's modalities.
    """

    classes: MaskClasses
    channels: int

    def to_json(self) -> dict[str, Any]:
        return {"classes": self.classes.model_dump(), "channels": self.channels}

    def as_model_input(self, image: np.ndarray) -> np.ndarray:
        """Return [*sides, channels] values as float32 with the model's channels, turning colour to grey or back."""
        if image.shape[-1] > self.channels:
            image = image.mean(-1, keepdims=True)
        return np.broadcast_to(image, (*image.shape[:-1], self.channels)).astype(np.float32)


SegmentationData = TaskData[SegmentationMetadata]


def load_data(recipe: SegmentationRecipe, context: Context) -> SegmentationData:
    """Find, check and decode the pairs. A stored run keeps its classes, and a new run learns them here."""
    settings = recipe.data
    if context.data is not None or settings.dataset not in (None, "synthetic"):
        raise UsageError("segmentation reads images and masks from files; give --data_dir")
    layout, train_pairs, eval_pairs = _find_pairs(settings, context.cache_dir)
    if settings.skip_empty:
        train_pairs = [pair for pair in train_pairs if pair.has_mask]
    if eval_pairs and not context.training:
        train_pairs = []

    train = _decode(train_pairs, settings, context.cache_dir)
    evaluation = _decode(eval_pairs, settings, context.cache_dir)
    sources = [source for source in (train, evaluation) if source]
    if not sources:
        raise UsageError(f"{settings.dir or settings.train or settings.eval} has no images with masks")
    if "classes" in context.stored_metadata:
        metadata = load_metadata(recipe, context)
    else:
        metadata = _learn_metadata(sources, layout, settings)

    for source in sources:
        for case in source.cases:
            check_shape(case.shape, case.name, recipe, metadata)
            # This refuses a value that is no class.
            metadata.classes.lookup_table(case)
    say(f"classes: {', '.join(metadata.classes.names)}; their mask values: {metadata.classes.values}")
    return TaskData(train, evaluation, metadata)


def load_metadata(recipe: SegmentationRecipe, context: Context) -> SegmentationMetadata:
    """Return the classes and channels of a stored run."""
    stored = context.stored_metadata
    if "classes" not in stored:
        raise UsageError("a segmenter needs its run's classes; give --model_dir")
    return SegmentationMetadata(MaskClasses(**stored["classes"]), stored["channels"])


def check_shape(shape: Sequence[int], name: str, recipe: SegmentationRecipe, metadata: SegmentationMetadata) -> None:
    """Raise a UsageError about `name` unless the model can take an input of this shape, [*sides, channels]."""
    *sides, channels = shape
    if len(sides) != len(recipe.data.patch):
        raise UsageError(f"{name} has {len(sides)} axes, and {recipe.model.name} takes {len(recipe.data.patch)}")
    if recipe.data.has_volumes and channels != metadata.channels:
        raise UsageError(f"{name} has {channels} modalities, not {metadata.channels}")


def _find_pairs(settings: SegmentationDataSection, cache_dir: Path) -> tuple[Layout, list[Pair], list[Pair]]:
    """The layout that describes the masks, the training pairs and the evaluation pairs."""
    folder = None
    if settings.dataset:
        folder = synthetic_folder(len(settings.patch), cache_dir)
    elif settings.dir and not (settings.train and settings.eval):
        folder = existing(settings.dir, "--data_dir")

    layout = Layout()
    train_pairs: list[Pair] = []
    eval_pairs: list[Pair] = []
    if folder:
        layout = read_layout(folder)
        train_name, eval_name = pick_splits(layout.splits, folder)
        train_pairs = layout.splits[train_name] if train_name else []
        eval_pairs = layout.splits[eval_name] if eval_name else []
    if settings.train:
        layout, train_pairs = _all_pairs(settings.train)
    if settings.eval:
        layout, eval_pairs = _all_pairs(settings.eval)
    return layout, train_pairs, eval_pairs


def _all_pairs(pattern: str) -> tuple[Layout, list[Pair]]:
    """The first layout that a path or a glob names, and the pairs of every split of all that it names."""
    layouts = [read_layout(path) for path in matching(pattern)]
    pairs = []
    for layout in layouts:
        for split in layout.splits.values():
            pairs += split
    return layouts[0], pairs


def _decode(pairs: Sequence[Pair], settings: SegmentationDataSection, cache_dir: Path) -> Cases | None:
    if not pairs:
        return None
    groups = None
    if all(pair.is_slice for pair in pairs):
        # Neighbouring slices look alike, so they are held out in runs.
        run_count = round(1 / settings.holdout) if settings.fold is None else settings.folds
        groups = np.arange(len(pairs)) * run_count // len(pairs)
    return Cases(pairs, cache_dir, groups)


def _learn_metadata(
    sources: Sequence[Cases], layout: Layout, settings: SegmentationDataSection
) -> SegmentationMetadata:
    """The classes are those of the first split. The channels are the most that any image has."""
    names = layout.class_names
    if settings.labels:
        names = {value: name for name, value in read_labels(Path(settings.labels)).items()}
    void = layout.void if settings.void is None else settings.void
    classes = learn_classes(sources[0].cases, names, void, settings.threshold)

    channels = 1
    for source in sources:
        channels = max(channels, *(case.shape[-1] for case in source.cases))
    return SegmentationMetadata(classes, channels)
