"""The parts of a task, and the one table that names them.

The engine calls the parts from top to bottom of `TaskDefinition`. Each is given all that it needs as arguments, so
none depends on an earlier call having left something behind.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

import keras
from PIL import Image

from tf_examples.data.source import Arrays, Source, Stream
from tf_examples.tasks.base import Task
from tf_examples.tasks.pipeline import InputPipeline
from tf_examples.tasks.predictor import Predictor


@dataclass(frozen=True)
class Context:
    """What a task is told besides its recipe.

    Attributes:
        cache_dir: Where indexes and encoded data may be kept.
        training: Whether the run trains. If not, the training split need not be read.
        data: The training data that a Python caller passed, or that a plug-in's reader returned. None for files.
        eval_data: The same, for evaluation.
        loss: The Keras loss that a Python caller passed.
        run_folder: The stored run that is being read, if any. It holds the files of `Metadata.save_assets`.
        stored_metadata: What `Metadata.to_json` gave when that run was trained. Empty without a run.
        resumed_metadata: The same, for the run that is being resumed. Its metadata must come out the same again.
    """

    cache_dir: Path
    training: bool = True
    data: Any = None
    eval_data: Any = None
    loss: Any = None
    run_folder: Path | None = None
    stored_metadata: Mapping[str, Any] = field(default_factory=dict)
    resumed_metadata: Mapping[str, Any] = field(default_factory=dict)


class Metadata:
    """What was learned from the data, such as class names or a vocabulary. A task subclasses it as a dataclass."""

    def to_json(self) -> dict[str, Any]:
        """Return the JSON values to store with the run. A run does not resume if they have changed."""
        return {}

    def save_assets(self, folder: Path) -> None:
        """Write the files that prediction needs besides `to_json`, such as a vocabulary, into `folder`."""


MetadataT = TypeVar("MetadataT", bound=Metadata, covariant=True)


@dataclass(frozen=True)
class TaskData(Generic[MetadataT]):
    """The examples that a task found. A task may subclass it to carry more, such as a decoder.

    Attributes:
        train: The training split. Data that has no splits is all here, and the engine then holds out a part of it.
        eval: The evaluation split, or None.
        metadata: What was learned from them.
        skipped: How many files, examples or objects were left out or cut short, under the reason in a few words, such
            as `{"texts cut at 512 tokens": 3}`. Every run reports these, and has them in its result.
        eval_is_test: Whether `eval` is the data's test split, taken because it has no validation split. Nothing is then
            chosen on it.
    """

    train: Source | Stream | None
    eval: Source | Stream | None
    metadata: MetadataT
    skipped: Mapping[str, int] = field(default_factory=dict, kw_only=True)
    eval_is_test: bool = field(default=False, kw_only=True)

    def scoring_part_of_train(self, part: Source) -> TaskData[MetadataT]:
        """Return the same data with a part of the training split in the place of `eval`."""
        return replace(self, eval=part)


@dataclass(frozen=True)
class ClassCounts:
    """What `prepare` shows of a task's classes.

    Attributes:
        names: The classes, in the order of their indices. It is empty for a task without classes.
        counts: For each class, how much of it one split has.
        unit: What is counted, such as `examples`, `objects` or `pixels`.
    """

    names: Sequence[str] = ()
    counts: Sequence[int] = ()
    unit: str = "examples"


def _no_classes(data: Any, split: Source | Stream) -> ClassCounts:
    return ClassCounts()


def _unchanged_recipe(recipe: Any, context: Context) -> Any:
    return recipe


def _no_adaptation(recipe: Any, data: Any, model: keras.Model) -> None:
    return None


def _plain_pipeline(recipe: Any, data: Any, model: keras.Model) -> InputPipeline:
    return InputPipeline()


@dataclass(frozen=True, kw_only=True)
class TaskDefinition:
    """Everything that the engine needs in order to train, evaluate and serve one task.

    Attributes:
        complete_recipe: `(recipe, context) -> recipe`. Fills in the settings that follow from a checkpoint, such as
            its preprocessing. This is the last change to the recipe, and comes before any data is read.
        load_data: `(recipe, context) -> TaskData`. Finds and checks the data, for training and evaluation.
        load_metadata: `(recipe, context) -> Metadata`. Takes the place of `load_data` for prediction and export,
            which have a stored run or a checkpoint but no data.
        model_arguments: `(recipe, metadata) -> dict`. These are offered to the model's constructor, which is given
            those that it asks for.
        adapt_model: `(recipe, data, model)`. Sets the weights that come from the data and not from training, as
            Keras's `Normalization.adapt` does.
        create_pipeline: `(recipe, data, model) -> InputPipeline`. How examples become batches.
        create_task: `(recipe, data, model) -> Task`. The losses and the metrics. It refuses a model that does not
            suit the data.
        create_predictor: `(recipe, metadata, model) -> Predictor`. Prediction and export.
        count_classes: `(data, split) -> ClassCounts`, for `prepare`. The split may be a `Subset` of a loaded one.
        draw_batch: `(recipe, data, batch) -> Image`, for `prepare`. It draws a training batch of the pipeline, given as
            NumPy arrays, with its labels, boxes or masks. A task whose examples are not pictures has none.
    """

    complete_recipe: Callable[[Any, Context], Any] = _unchanged_recipe
    load_data: Callable[[Any, Context], TaskData[Any]]
    load_metadata: Callable[[Any, Context], Metadata]
    model_arguments: Callable[[Any, Any], dict[str, Any]]
    adapt_model: Callable[[Any, Any, keras.Model], None] = _no_adaptation
    create_pipeline: Callable[[Any, Any, keras.Model], InputPipeline] = _plain_pipeline
    create_task: Callable[[Any, Any, keras.Model], Task]
    create_predictor: Callable[[Any, Any, keras.Model], Predictor]
    count_classes: Callable[[Any, Source | Stream], ClassCounts] = _no_classes
    draw_batch: Callable[[Any, Any, Arrays], Image.Image | None] | None = None
