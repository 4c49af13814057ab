"""Finds a recipe's task, and loads its data with both splits in place."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from tf_examples.config.families import family_named
from tf_examples.config.recipe import Recipe
from tf_examples.config.settings import UserObjects
from tf_examples.config.stored import read_recipe_file
from tf_examples.console import say
from tf_examples.data.classification.from_memory import NotClassLabels
from tf_examples.data.duplicates import Identities
from tf_examples.data.in_memory import as_source, first_rows
from tf_examples.data.nested import SAMPLE_WEIGHT, keys_of
from tf_examples.data.readers import EXAMPLES, find_reader
from tf_examples.data.source import Columns, Source, Splits, Stream, digest
from tf_examples.engine.checkpoint.run_folder import DataRecord, RunFolder, describe_split, described_size
from tf_examples.engine.setup.division import Division, StoredRun, divide_for_evaluation, divide_for_training
from tf_examples.engine.setup.program import task_for, with_task
from tf_examples.errors import UsageError
from tf_examples.models.weights import WeightsError
from tf_examples.registry import TASKS
from tf_examples.tasks.definition import Context, TaskData, TaskDefinition
from tf_examples.tasks.image_classification.data import ClassificationData
from tf_examples.tasks.regression.data import SUPERVISED, has_stored_shapes
from tf_examples.tasks.regression.program import Program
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
        whole_train: The training split with `selection_split` and the evaluation split's examples still in it.
        trained: The identities of the trained examples, for the run folder. None if they cannot be told.
        shared_examples: How many evaluation examples `whole_train` has too. None if that cannot be told.
        program: The user's Keras losses, metrics and optimizer.
        not_labels: Why the targets are not classes, if the user gave no loss. Only a compiled model can use them then.
    """

    recipe: Recipe
    definition: TaskDefinition
    data: TaskData[Any]
    record: DataRecord
    selection_split: Source | None = None
    whole_train: Source | Stream | None = None
    trained: Identities | None = None
    shared_examples: int | None = None
    program: Program = dataclasses.field(default_factory=Program)
    not_labels: UsageError | None = None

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
    run: StoredRun | None = None,
    needs_training_split: bool = True,
) -> LoadedData:
    """Read the data that the recipe names, or that the user passed.

    Args:
        recipe: The resolved recipe.
        user: The user's own data, loss and task, if any.
        context: The cache folder, whether the run trains, and the stored run that is being read.
        run: The stored run that is being resumed or scored. What it trained on is not scored.
        needs_training_split: Whether a training run refuses data that has only an evaluation split.
    """
    if recipe.task_class and user.task is None:
        raise UsageError(
            f"this run has a task of its own, {recipe.task_class}; if you trust that code, "
            f"pass it again with --task (or task= in Python)"
        )
    recipe = _with_default_dataset(recipe, user)
    if user.infers_task:
        eval_source = None if user.eval_data is None else as_source(user.eval_data)
        user = dataclasses.replace(user, data=as_source(user.data), eval_data=eval_source)
        recipe = with_task(recipe, task_for(Splits(user.data, user.eval_data), user.loss))
    not_labels = None
    try:
        recipe, definition, found = _read(recipe, user, context)
    except NotClassLabels as error:
        if user.loss is not None:
            raise UsageError(f"{error}. To leave such examples out, give the loss an ignore_class") from error
        not_labels = UsageError(f"{error}. For regression, pass a loss")
        if not user.infers_task:
            raise not_labels from error
        recipe, definition, found = _read(with_task(recipe, SUPERVISED), user, context)
    if user.data is not None:
        _refuse_unused_sample_weights(found, recipe)
    training = context.training and (needs_training_split or found.train is not None)
    _check_splits(found, recipe, training)
    if training and isinstance(found.train, Stream) and found.train.batches:
        recipe, stream = _settle_batches(recipe, found.train, run)
        found = dataclasses.replace(found, train=stream)
    if training:
        division = divide_for_training(found, recipe, run, run.trained if run else _inherited_examples(recipe))
        _say_what_is_held_out(found, division)
    else:
        recover = functools.partial(_recover_trained_examples, recipe, user, context, run)
        division = divide_for_evaluation(found, recipe.data, run, recover)
    if isinstance(division.eval, Stream) and division.eval.length is None:
        raise UsageError("eval_data has no end; cut it with .take()")

    record = DataRecord(
        metadata=json.loads(json.dumps(found.metadata.to_json())),
        train=describe_split(division.whole_train or division.train),
        trained=describe_split(division.train),
        eval=describe_split(division.eval),
        unsplit=describe_split(found.train) if found.eval is None else None,
    )
    skipped = {**found.skipped, **division.skipped}
    return LoadedData(
        recipe,
        definition,
        dataclasses.replace(found, train=division.train, eval=division.eval, skipped=skipped),
        record,
        selection_split=division.selection,
        whole_train=division.whole_train,
        trained=division.trained,
        shared_examples=division.shared,
        program=Program(user.loss, metrics=user.metrics),
        not_labels=not_labels,
    )


def read_stored_run(folder: RunFolder) -> StoredRun:
    """Return what a run folder says of its data."""
    recipe_tree = read_recipe_file(folder.config) if folder.config.is_file() else {}
    return StoredRun(folder.read_data_record(), recipe_tree.get("data") or {}, folder.read_trained_examples())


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


def _read(recipe: Recipe, user: UserObjects, context: Context) -> tuple[Recipe, TaskDefinition, TaskData[Any]]:
    """The final recipe, its task, and the splits as the task finds them."""
    examples = _users_examples(recipe, user)
    context = dataclasses.replace(context, data=examples.train, eval_data=examples.eval, loss=user.loss)
    definition = find_definition(recipe, user, context)
    with weights_errors_as_usage_errors():
        recipe = definition.complete_recipe(recipe, context)
        return recipe, definition, definition.load_data(recipe, context)


def _with_default_dataset(recipe: Recipe, user: UserObjects) -> Recipe:
    where = recipe.data
    if user.data is not None or where.origin or where.eval:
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


def _refuse_unused_sample_weights(found: TaskData[Any], recipe: Recipe) -> None:
    if not isinstance(found, ClassificationData):
        return
    for split in filter(None, (found.train, found.eval)):
        if keys_of(first_rows(split), SAMPLE_WEIGHT):
            raise UsageError(
                f"the {recipe.task} task takes no sample weights; use class_weight, or pass a model of your own and "
                "name no task"
            )


def _settle_batches(recipe: Recipe, stream: Stream, run: StoredRun | None) -> tuple[Recipe, Stream]:
    """A stream's own batches are the global batches, unless the user asks for another size."""
    assert stream.batches is not None
    own_size = stream.batches.size
    # The fingerprint tells a resumed run which of the two it began with.
    as_it_is = dataclasses.replace(stream, fingerprint=digest(stream.fingerprint, "own batches"))
    began_rebatched = run is not None and run.record.trained == describe_split(stream)
    asks_for_other_size = "batch_size" in recipe.user_keys and recipe.batch_size != own_size
    if not (began_rebatched or asks_for_other_size):
        return recipe.with_changes({"batch_size": own_size}), as_it_is
    if stream.dataset is None or any(None in shape for shape in stream.batches.shapes.values()):
        raise UsageError(
            f"batch_size={recipe.batch_size}, but the data comes in batches of {own_size} that cannot be cut anew; "
            "those are the global batches, so leave batch_size out"
        )
    say(f"the data set's batches of {own_size} are cut anew, into batches of {recipe.batch_size}")
    return recipe, dataclasses.replace(stream, batches=None)


def _check_splits(found: TaskData[Any], recipe: Recipe, training: bool) -> None:
    where = recipe.data
    origin = where.dir or where.train or where.eval or "the data"
    if where.fold is not None and found.eval is not None and training:
        raise UsageError(f"data.fold is for data without an evaluation split, and {origin} has one; see --train_data")
    for name, source in (("training", found.train), ("evaluation", found.eval)):
        if source is not None and not source:
            raise UsageError(f"the {name} split of {origin} has no examples")
    if found.train is None and (training or found.eval is None):
        raise UsageError(f"{origin} has no training split; name one with --train_data")


def _say_what_is_held_out(found: TaskData[Any], division: Division) -> None:
    if found.eval is None:
        total = len(found.train or ())
        say(f"the data has no evaluation split: holding out {len(division.eval):,} of {total:,} examples")
    if division.selection:
        say(
            f"the data has a test split and no validation split: holding out {len(division.selection):,} training "
            "examples to choose the best checkpoint on"
        )


def _inherited_examples(recipe: Recipe) -> Identities | None:
    """What the run in `--weights` trained on. A model that starts from it has seen those examples too."""
    if not recipe.model.weights:
        return None
    return RunFolder(Path(recipe.model.weights).expanduser()).read_trained_examples()


def _recover_trained_examples(
    recipe: Recipe, user: UserObjects, context: Context, run: StoredRun | None
) -> Identities | None:
    """Split the data of a run that stored no identities as it did, if that data is still where and what it was."""
    assert run is not None
    stored = run.split_settings
    # A named data set might have to be downloaded.
    if not (stored.dir or stored.train) or stored.dataset:
        return None
    changes = {f"data.{key}": value for key, value in run.data_settings.items()}
    no_data = dataclasses.replace(user, data=None, eval_data=None)
    try:
        recipe, _, found = _read(recipe.with_changes(changes), no_data, dataclasses.replace(context, training=True))
        found = dataclasses.replace(found, train=_as_it_was(found.train, run.record))
        division = divide_for_training(found, recipe) if found.train else None
    except (UsageError, ValidationError):
        return None
    return division.trained if division and describe_split(division.train) == run.record.trained else None


def _as_it_was(source: Source | Stream | None, record: DataRecord) -> Source | Stream | None:
    """A table without the rows that were added to its end since the run. Its fingerprint shows if that is right."""
    description = record.unsplit or record.trained
    if not isinstance(source, Columns) or description is None or len(source) <= described_size(description):
        return source
    size = described_size(description)
    first_rows = source.select(np.arange(size))
    first_rows.fingerprint = Columns({key: column[:size] for key, column in source.columns.items()}).fingerprint
    return first_rows
