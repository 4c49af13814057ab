"""Finds the events that a recipe names, and batches them by length."""

from __future__ import annotations

import collections
import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tf_examples.data.cache import cached_folder
from tf_examples.data.order import LengthOrder, Order
from tf_examples.data.source import Source, Stream, digest
from tf_examples.data.splits import existing, matching
from tf_examples.errors import UsageError, import_extra, suggest
from tf_examples.models.physics.schemas import SCHEMAS, Schema
from tf_examples.tasks.definition import Context, Metadata, TaskData
from tf_examples.tasks.particle_flow.config import LEAST_EVENTS_TO_DRAW, EventData, ParticleFlowRecipe
from tf_examples.tasks.particle_flow.events.groups import GroupedOrder, batch_sizes_of
from tf_examples.tasks.particle_flow.events.records import Shard
from tf_examples.tasks.particle_flow.events.source import Events
from tf_examples.tasks.particle_flow.events.stored import StoredEvents
from tf_examples.tasks.particle_flow.events.synthetic import SyntheticEvents, random_lengths
from tf_examples.tasks.particle_flow.readers.find import (
    evaluation_shards,
    find_data_sets,
    has_only_a_test_split,
    training_shards,
)
from tf_examples.tasks.particle_flow.readers.tfds_folders import folders_named
from tf_examples.tasks.particle_flow.simulation.data_set import write_data_set
from tf_examples.tasks.pipeline import InputPipeline

# How many events are made where the recipe does not say.
_SYNTHETIC_TRAIN_EVENTS = 1024
_SYNTHETIC_EVAL_EVENTS = 128
_SIMULATED_TRAIN_EVENTS = 20_000
_SIMULATED_EVAL_EVENTS = 2000


@dataclass(frozen=True)
class EventMetadata(Metadata):
    """What reading events needs. Nothing of it is stored with a run: the recipe has the schema.

    Attributes:
        schema: The detector's layout.
        cache_dir: Where the indexes of event files are kept.
    """

    schema: Schema
    cache_dir: Path


@dataclass(frozen=True)
class EventSplits(TaskData[EventMetadata]):
    """The events of a run.

    Attributes:
        scaling_events: What the inputs' scale is measured on: the training split, before any part is held out.
    """

    scaling_events: Events | None


def schema_of(recipe: ParticleFlowRecipe) -> Schema:
    """Return the layout of the recipe's detector."""
    name = recipe.model.arguments.get("schema", "clic")
    if name not in SCHEMAS:
        raise UsageError(f"model.schema={name}: {suggest(str(name), SCHEMAS)}")
    return SCHEMAS[name]


def load_metadata(recipe: ParticleFlowRecipe, context: Context) -> EventMetadata:
    """Return what prediction needs in order to read events."""
    return EventMetadata(schema_of(recipe), context.cache_dir)


def load_data(recipe: ParticleFlowRecipe, context: Context) -> EventSplits:
    """Find, check and index the events."""
    metadata = load_metadata(recipe, context)
    if context.data is not None:
        raise UsageError("particle flow reads its events from files; pass a path or a data set's name")
    # A missing package should stop the run now, and not at its first evaluation or at its end.
    if recipe.physics_events:
        import_extra("fastjet", "jets")
    if recipe.data.eval_dataset and recipe.data.dataset == "synthetic":
        raise UsageError("data.eval_dataset does not go with --dataset=synthetic, which has its own evaluation events")
    if recipe.data.dataset == "synthetic":
        splits = _synthetic_splits(recipe.data, metadata)
    else:
        splits = _stored_splits(recipe.data, metadata, context.training)
    most_measured = min(recipe.physics_events, len(splits.eval or splits.train or ()))
    if context.training and most_measured >= LEAST_EVENTS_TO_DRAW:
        import_extra("mplhep", "mlpf")
    return splits


def open_events(
    shards: Sequence[Sequence[Shard]], limit: int | None, metadata: EventMetadata, pad_to: int = 1
) -> StoredEvents | None:
    """Return the first `limit` events of each data set's shards, or None if there is no data set."""
    if not shards:
        return None
    return StoredEvents(shards, limit, metadata.schema, metadata.cache_dir, pad_to)


def _synthetic_splits(settings: EventData, metadata: EventMetadata) -> EventSplits:
    def events(count: int, seed: int) -> Events:
        lengths = random_lengths(count, settings.synthetic_elements, seed)
        return SyntheticEvents(lengths, metadata.schema, seed, settings.pad_to)

    train = events(settings.train_events or _SYNTHETIC_TRAIN_EVENTS, seed=0)
    evaluation = events(settings.eval_events or _SYNTHETIC_EVAL_EVENTS, seed=1)
    return EventSplits(train, evaluation, metadata, scaling_events=train)


def _stored_splits(settings: EventData, metadata: EventMetadata, training: bool) -> EventSplits:
    data_sets = find_data_sets(_data_paths(settings, metadata.cache_dir), metadata.cache_dir)
    eval_sets = data_sets
    if settings.eval:
        eval_sets = find_data_sets(matching(settings.eval), metadata.cache_dir)
    elif settings.eval_dataset:
        eval_sets = find_data_sets(_named_folders(settings.eval_dataset, settings.dir), metadata.cache_dir)

    eval_shards = evaluation_shards(eval_sets)
    evaluation = open_events(eval_shards, settings.eval_events, metadata, settings.pad_to) or None
    if evaluation is None and settings.eval:
        # Files that have no splits, as parquet files do not, call all their events `train`.
        eval_shards = training_shards(eval_sets)
        evaluation = open_events(eval_shards, settings.eval_events, metadata, settings.pad_to)

    train = None
    if training or not evaluation:
        train_shards = training_shards(data_sets)
        if settings.separate_duplicates:
            train_shards = _without_shards(train_shards, eval_shards)
        train = open_events(train_shards, settings.train_events, metadata, settings.pad_to)

    skipped: collections.Counter[str] = collections.Counter()
    for events in (train, evaluation):
        if events is not None:
            skipped += events.skipped
            events.keeps_events = settings.keep_in_memory
        if events and settings.target == "baseline" and not events.has_baseline:
            raise UsageError(f"data.target=baseline, but {', '.join(events.sample.names)} has no rule-based particles")
    eval_is_test = not settings.eval and any(map(has_only_a_test_split, eval_sets))
    return EventSplits(
        train, evaluation, metadata, scaling_events=train, skipped=dict(skipped), eval_is_test=eval_is_test
    )


def _without_shards(train: list[list[Shard]], evaluation: list[list[Shard]]) -> list[list[Shard]]:
    """Each data set's training shards without the evaluation's, or all of them if that would leave none."""
    scored = {shard.origin.resolve() for shard in itertools.chain.from_iterable(evaluation)}
    kept = []
    for shards in train:
        others = [shard for shard in shards if shard.origin.resolve() not in scored]
        if others:
            kept.append(others)
    return kept or train


def _data_paths(settings: EventData, cache_dir: Path) -> list[Path]:
    if settings.dataset == "simulated":
        return [_simulated_folder(settings, cache_dir)]
    if settings.dataset:
        return _named_folders(settings.dataset, settings.dir)
    if settings.train:
        return matching(settings.train)
    if settings.dir:
        return [existing(settings.dir, "--data_dir")]
    return []


def _named_folders(names: str, data_dir: str | None) -> list[Path]:
    return [folder for name in names.split(",") for folder in folders_named(name.strip(), data_dir)]


def _simulated_folder(settings: EventData, cache_dir: Path) -> Path:
    """Return the folder of the simulated events, which are made the first time that they are asked for."""
    counts = {
        "train": settings.train_events or _SIMULATED_TRAIN_EVENTS,
        "test": settings.eval_events or _SIMULATED_EVAL_EVENTS,
    }

    version = settings.simulation_version

    def simulate(folder: Path) -> None:
        write_data_set(folder, settings.process, counts, settings.simulation_seed, os.cpu_count() or 1, version)

    key = digest(str((settings.process, counts, settings.simulation_seed)))
    return cached_folder(cache_dir, f"simulated-{version}-{key}", simulate)


class EventPipeline(InputPipeline):
    """Batches events of similar length together, so that little of a batch is padding.

    Args:
        max_batch_elements: The most elements in a batch, with its padding. None sets no limit.
        batch_shares: The share of the batch size that some data sets have, under their names.
    """

    def __init__(self, max_batch_elements: int | None, batch_shares: Mapping[str, float] | None = None) -> None:
        self._batch_shares = batch_shares
        self._max_batch_elements = max_batch_elements

    def order(self, source: Source | Stream, batch_size: int, seed: int) -> Order:
        """Return which events each step gets."""
        assert isinstance(source, Source) and source.lengths is not None, "`load_data` returns only events"
        if self._batch_shares:
            batch_sizes = batch_sizes_of(source, batch_size, self._batch_shares)
            return GroupedOrder(source.lengths, batch_sizes, seed, self._max_batch_elements)
        return LengthOrder(source.lengths, batch_size, seed, self._max_batch_elements)
