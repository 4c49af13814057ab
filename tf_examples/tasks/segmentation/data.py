"""Finds the images and masks, and learns their classes."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tf_examples.console import say
from tf_examples.data.pixel_range import decide_rule
from tf_examples.data.source import Source, Stream
from tf_examples.errors import UsageError
from tf_examples.tasks.definition import ClassCounts, Context, Metadata, TaskData
from tf_examples.tasks.segmentation.cases import Cases, cases_at
from tf_examples.tasks.segmentation.classes import VOID, MaskClasses, count_values, learn_classes
from tf_examples.tasks.segmentation.colours import GREY_STEP, WHITE
from tf_examples.tasks.segmentation.config import SegmentationDataSection, SegmentationRecipe
from tf_examples.tasks.segmentation.file_names import is_volume_name
from tf_examples.tasks.segmentation.mask_pixels import MaskCoding
from tf_examples.tasks.segmentation.readers.class_tables import ClassTable, find_class_table, read_class_table
from tf_examples.tasks.segmentation.readers.layouts import Layout, Pair, Reading
from tf_examples.tasks.segmentation.splits import find_pairs, hold_out_groups
from tf_examples.tasks.segmentation.survey import decide_coding, has_soft_masks, survey
from tf_examples.tasks.segmentation.volumes import Grid, learn_grid


@dataclass(frozen=True)
class SegmentationMetadata(Metadata):
    """What a segmenter takes and gives.

    Attributes:
        classes: The classes, and their values in the masks.
        channels: 1 for grey images and 3 for colour, or the number of a volume's modalities.
        reading: How files become pixels and mask values.
    """

    classes: MaskClasses
    channels: int
    reading: Reading = field(default_factory=Reading)

    def to_json(self) -> dict[str, Any]:
        stored = {"classes": self.classes.model_dump(), "channels": self.channels, **self.reading.pixel_rule.to_json()}
        if self.reading.coding != MaskCoding():
            stored["mask_coding"] = self.reading.coding.model_dump()
        if self.reading.grid:
            stored["grid"] = self.reading.grid.model_dump()
        return stored

    @property
    def has_colours(self) -> bool:
        """Whether the mask values are colours, 0xRRGGBB."""
        kind = self.reading.coding.kind
        return kind == "colour" or (kind == "each_file" and max(self.classes.values) > WHITE)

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
    found = find_pairs(settings, context.cache_dir)
    train_pairs = [] if found.eval and not context.training else found.train
    splits = [pairs for pairs in (train_pairs, found.eval) if pairs]
    if not splits:
        raise UsageError(f"{settings.dir or settings.train or settings.eval} has no images with masks")

    stored = load_metadata(recipe, context) if "classes" in context.stored_metadata else None
    table = ClassTable() if stored else _class_table(found.layout, settings)
    names = dict(zip(stored.classes.values, stored.classes.names, strict=True)) if stored else table.names
    splits = [[pair.with_classes(names) for pair in pairs] for pairs in splits]
    if stored:
        readings = [_reading_of_stored_run(stored, pairs, context.cache_dir) for pairs in splits]
    else:
        readings = [_learn_reading(splits, table, settings, context.cache_dir)] * len(splits)
    sources = []
    for pairs, reading in zip(splits, readings, strict=True):
        sources.append(Cases(pairs, reading, context.cache_dir, hold_out_groups(pairs, settings)))
    metadata = stored or _learn_metadata(sources, table, readings[0], settings)

    for source in sources:
        for case in source.cases:
            check_shape(case.shape, case.name, recipe, metadata)
            # This refuses a value that is no class.
            metadata.classes.lookup_table(case)
    _describe(metadata, count_values(sources[0].cases))
    train = sources[0] if train_pairs else None
    evaluation = sources[-1] if found.eval else None
    return TaskData(train, evaluation, metadata, skipped=found.skipped, eval_is_test=found.eval_is_test)


def load_metadata(recipe: SegmentationRecipe, context: Context) -> SegmentationMetadata:
    """Return the classes and channels of a stored run, and the rules by which it reads files."""
    stored = context.stored_metadata
    if "classes" not in stored:
        raise UsageError("a segmenter needs its run's classes; give --model_dir")
    reading = Reading(
        coding=MaskCoding(**stored.get("mask_coding", {})),
        pixel_rule=decide_rule(recipe.data.pixel_range, stored),
        grid=Grid(**stored["grid"]) if "grid" in stored and recipe.data.spacing != "as_stored" else None,
    )
    return SegmentationMetadata(MaskClasses(**stored["classes"]), stored["channels"], reading)


def count_classes(data: SegmentationData, split: Source | Stream) -> ClassCounts:
    """Count the pixels of each class."""
    assert isinstance(split, Source)
    classes = data.metadata.classes
    counts = np.zeros(len(classes.names), np.int64)
    for case in cases_at(split, np.arange(len(split))):
        labels = classes.lookup_table(case)
        np.add.at(counts, labels[labels != VOID], np.array(case.counts)[labels != VOID])
    return ClassCounts(classes.names, counts.tolist(), "pixels")


def check_shape(shape: Sequence[int], name: str, recipe: SegmentationRecipe, metadata: SegmentationMetadata) -> None:
    """Raise a UsageError about `name` unless the model can take an input of this shape, [*sides, channels]."""
    *sides, channels = shape
    if len(sides) != len(recipe.data.patch):
        raise UsageError(f"{name} has {len(sides)} axes, and {recipe.model.name} takes {len(recipe.data.patch)}")
    if recipe.data.has_volumes and channels != metadata.channels:
        raise UsageError(f"{name} has {channels} modalities, not {metadata.channels}")


def _class_table(layout: Layout, settings: SegmentationDataSection) -> ClassTable:
    if settings.labels:
        return read_class_table(Path(settings.labels))
    return layout.classes if layout.classes.names else find_class_table(layout.homes)


def _learn_reading(
    splits: Sequence[Sequence[Pair]], table: ClassTable, settings: SegmentationDataSection, cache_dir: Path
) -> Reading:
    """The masks of both splits show how masks were saved. All else is learned from the first."""
    surveys = [survey(pairs, cache_dir) for pairs in splits]
    masks = []
    for split_survey in surveys:
        masks += split_survey.masks
    coding = MaskCoding(kind="grey")
    if settings.mask_values == "each_file":
        coding = MaskCoding()
    elif masks:
        kind = None if settings.mask_values == "auto" else settings.mask_values
        coding = decide_coding(masks, table, kind, keep_soft=settings.threshold is not None)

    volumes = [pair.images[0] for pair in splits[0] if is_volume_name(pair.images[0].name)]
    grid = None
    if volumes and settings.spacing != "as_stored":
        grid = learn_grid(volumes, None if settings.spacing == "auto" else settings.spacing)
    elif not isinstance(settings.spacing, str):
        raise UsageError("data.spacing is for NIfTI volumes")
    return Reading(coding, decide_rule(settings.pixel_range, {}, np.array(surveys[0].levels)), grid)


def _reading_of_stored_run(metadata: SegmentationMetadata, pairs: Sequence[Pair], cache_dir: Path) -> Reading:
    """A run that was trained on exact masks may be scored on compressed ones, which then stand for its classes."""
    coding = metadata.reading.coding
    classes = metadata.classes
    may_need_colours = coding.kind in ("grey", "colour") and not coding.true_colours and classes.threshold is None
    if not (may_need_colours and has_soft_masks(survey(pairs, cache_dir).masks)):
        return metadata.reading
    step = GREY_STEP if coding.kind == "grey" else 1
    values = classes.values if classes.void is None else [*classes.values, classes.void]
    coding = MaskCoding(kind=coding.kind, true_colours=sorted(value * step for value in values))
    return dataclasses.replace(metadata.reading, coding=coding)


def _learn_metadata(
    sources: Sequence[Cases], table: ClassTable, reading: Reading, settings: SegmentationDataSection
) -> SegmentationMetadata:
    """The classes are those of the first split. The channels are the most that any image has."""
    classes = learn_classes(sources[0].cases, table, reading.coding.kind, settings.void, settings.threshold)
    channels = 1
    for source in sources:
        channels = max(channels, *(case.shape[-1] for case in source.cases))
    return SegmentationMetadata(classes, channels, reading)


def _describe(metadata: SegmentationMetadata, pixel_counts: Counter[int]) -> None:
    classes = metadata.classes
    say(f"classes: {', '.join(classes.names)}; their mask values: {classes.values}")
    if classes.void is not None and classes.void in pixel_counts:
        share = pixel_counts[classes.void] / pixel_counts.total()
        say(f"void: the mask value {classes.void}, {share:.1%} of the pixels, is left out of the loss and the scores")
    grid = metadata.reading.grid
    if grid:
        say(f"volumes: orientation {grid.orientation}, voxels of {' x '.join(map('{:g}'.format, grid.spacing))} mm")
