"""Finds a recipe's task, and loads its data with both splits in place."""

from __future__ import annotations

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tf_examples.config.families import family_named
from tf_examples.config.recipe import Recipe
from tf_examples.config.settings import UserObjects
from tf_examples.console import say
from tf_examples.data.readers import EXAMPLES, find_reader
from tf_examples.data.source import Source, Splits, Stream
from tf_examples.data.splits import hold_out
from tf_examples.engine.checkpoint.run_folder import DataRecord
from tf_examples.errors import UsageError
from tf_examples.models.weights import WeightsError
from tf_examples.registry import TASKS
from tf_examples.tasks.definition import Context, TaskData, TaskDefinition
from tf_examples.tasks.regression.data import has_stored_shapes
from tf_examples.tasks.users_task import with_users_task

# The task whose data is the caller's own examples, passed on unchanged.
_TASK_ON_ARRAYS = "regression"


@dataclass(frozen=True)
class LoadedData:
    """A task with its data.

    Attributes:
        recipe: The final recipe, with what a checkpoint or the default data set filled in.
        definition: The task's parts.
        data: The splits. There is always an evaluation split.
        record: What identifies them, for the run folder.
        selection_split: A part of the training data that is not trained on, and on which the best checkpoint and the
            early stop are chosen. There is one only where the evaluation split is a test split.
    """

    recipe: Recipe
    definition: TaskDefinition
    data: TaskData[Any]
    record: DataRecord
    selection_split: Source | None = None

    @property
    def eval_split(self) -> Source | Stream:
        """The split to evaluate on."""
        assert self.data.eval is not None
        return self.data.eval

    @property
    def train_split(self) -> Source | Stream:
        """The split to train on, which data that was loaded for training has."""
        assert self.data.train is not None
        return self.data.train


def load_data(
    recipe: Recipe,
    user: UserObjects,
    context: Context,
    *,
    trained_on: str | None = None,
    needs_training_split: bool = True,
) -> LoadedData:
    """Read the data that the recipe names, or that the user passed.

    Args:
        recipe: The resolved recipe.
        user: The user's own data, loss and task, if any.
        context: The cache folder, whether the run trains, and the stored run that is being read.
        trained_on: The identity of the unsplit data that the stored run trained on. If this data is the same, only
            the part that the run held out is evaluated.
        needs_training_split: Whether a training run refuses data that has only an evaluation split.
    """
    if recipe.task_class and user.task is None:
        raise UsageError(
            f"this run has a task of its own, {recipe.task_class}; if you trust that code, "
            f"pass it again with --task (or task= in Python)"
        )
    recipe = _with_default_dataset(recipe, user)
    examples = _users_examples(recipe, user)
    context = dataclasses.replace(context, data=examples.train, eval_data=examples.eval, loss=user.loss)
    definition = find_definition(recipe, user, context)
    with weights_errors_as_usage_errors():
        recipe = definition.complete_recipe(recipe, context)
        found = definition.load_data(recipe, context)

    training = context.training and (needs_training_split or found.train is not None)
    splits = _both_splits(found, recipe, training, trained_on)
    record = DataRecord(
        metadata=json.loads(json.dumps(found.metadata.to_json())),
        train=_identity(splits.train),
        eval=_identity(splits.eval),
        unsplit=_identity(found.train) if found.eval is None else None,
    )
    return LoadedData(recipe, definition, dataclasses.replace(found, train=splits.train, eval=splits.eval), record)


def find_definition(recipe: Recipe, user: UserObjects, context: Context) -> TaskDefinition:
    """Return the parts of the recipe's task.

    A user's own `Task` replaces only the losses and metrics. With files it gets the batches of the family's task, and
    with data from Python it gets that data unchanged.
    """
    name = family_named(recipe.family).registered_task(recipe.task)
    if recipe.task_class and (context.data is not None or has_stored_shapes(context)):
        name = _TASK_ON_ARRAYS
    definition: TaskDefinition = TASKS[name].implementation
    return definition if user.task is None else with_users_task(definition, user.task)


@contextlib.contextmanager
def weights_errors_as_usage_errors() -> Iterator[None]:
    """`models/` knows nothing of flags, so its errors are given the flag's name here."""
    try:
        yield
    except WeightsError as error:
        raise UsageError(f"--weights: {error}") from error


def _with_default_dataset(recipe: Recipe, user: UserObjects) -> Recipe:
    where = recipe.data
    if user.data is not None or where.dir or where.dataset or where.train or where.eval:
        return recipe
    if recipe.default_dataset is None:
        raise UsageError(f"{recipe.family} needs data: give --data_dir, or --dataset=synthetic")
    return recipe.with_changes({"data.dataset": recipe.default_dataset})


def _users_examples(recipe: Recipe, user: UserObjects) -> Splits:
    """The data that was passed from Python, or else what a plug-in's reader makes of the recipe's paths."""
    if user.data is not None:
        return Splits(user.data, user.eval_data)
    where = recipe.data
    main_path = where.train or where.dir or where.eval
    found = _read_with_plugin(main_path) if main_path else None
    if found is None:
        return Splits(None, None)
    splits = found if isinstance(found, Splits) else Splits(found, None)
    if where.eval in (None, main_path):
        return splits
    evaluation = _read_with_plugin(str(where.eval))
    if evaluation is None or isinstance(evaluation, Splits):
        raise UsageError(f"--eval_data={where.eval} should be one split, in the format of {main_path}")
    return Splits(splits.train, evaluation)


def _read_with_plugin(path: str) -> Any:
    reader = find_reader(EXAMPLES, Path(path)) if Path(path).exists() else None
    return reader.read(Path(path)) if reader else None


def _identity(source: Source | Stream | None) -> str | None:
    return None if source is None else f"{len(source)} examples, fingerprint {source.fingerprint}"


def _both_splits(found: TaskData[Any], recipe: Recipe, training: bool, trained_on: str | None) -> Splits:
    """Check the splits that the task found, and hold out a part if there is nothing to evaluate on."""
    where = recipe.data
    origin = where.dir or where.train or where.eval or "the data"
    if where.fold is not None and found.eval is not None and training:
        raise UsageError(f"data.fold is for data without an evaluation split, and {origin} has one; see --train_data")
    for name, source in (("training", found.train), ("evaluation", found.eval)):
        if source is not None and not source:
            raise UsageError(f"the {name} split of {origin} has no examples")
    if found.train is None and (training or found.eval is None):
        raise UsageError(f"{origin} has no training split; name one with --train_data")

    if found.eval is not None:
        splits = Splits(found.train, found.eval)
    elif not training and _identity(found.train) != trained_on:
        splits = Splits(None, found.train)
    elif isinstance(found.train, Source):
        train, evaluation = hold_out(found.train, where.holdout, where.split_seed, where.fold, where.folds)
        say(f"the data has no evaluation split: holding out {len(evaluation):,} of {len(found.train):,} examples")
        splits = Splits(train, evaluation)
    else:
        raise UsageError("a part of a tf.data.Dataset cannot be held out; pass eval_data too")
    if isinstance(splits.eval, Stream) and splits.eval.length is None:
        raise UsageError("eval_data has no end; cut it with .take()")
    return splits
