"""The one place where tasks, optimizers, schedules, loggers and readers are registered.

Each entry names the class of its settings and its implementation. The built-in ones are named by import path, so that
listing them or checking a recipe does not import TensorFlow. A plug-in adds entries through `tf_examples.register_*`.
Model families are the files in `recipes/`; see `config/families.py`.
"""

from __future__ import annotations

import pkgutil
from collections.abc import Iterator
from typing import Any

from tf_examples.errors import UsageError, suggest

PLUGIN_HINT = "(one of your own needs its --plugin)"


class Entry:
    """One registered component. A string in place of an object is a `module:name` path, imported on first use.

    Attributes:
        name: What recipes and flags call it.
        kind: For a reader, the kind of data that it returns.
        built_in: False if a plug-in or a script registered it.
    """

    def __init__(self, name: str, implementation: Any, settings: Any = None, kind: str = "") -> None:
        self.name = name
        self.kind = kind
        self.built_in = isinstance(implementation, str)
        self._implementation = implementation
        self._settings = settings

    @property
    def implementation(self) -> Any:
        """What does the work."""
        return _imported(self._implementation)

    @property
    def settings(self) -> Any:
        """The class that declares and checks the component's recipe fields."""
        return _imported(self._settings)


def _imported(value: Any) -> Any:
    return pkgutil.resolve_name(f"tf_examples.{value}") if isinstance(value, str) else value


class Registry:
    """The components of one sort, by name."""

    def __init__(self, noun: str) -> None:
        self.noun = noun
        self._entries: dict[str, Entry] = {}

    def add(self, name: str, implementation: Any, settings: Any = None, *, kind: str = "") -> None:
        """Register a component. A user's own may be registered again, as happens when a notebook cell is rerun."""
        if name in self._entries and self._entries[name].built_in:
            raise UsageError(f"a built-in {self.noun} is already called {name}; choose another name")
        self._entries[name] = Entry(name, implementation, settings, kind)

    def entries(self, kind: str = "") -> list[Entry]:
        """Return the entries of one kind in the order of registration, except that users' own come first."""
        matching = [entry for entry in self._entries.values() if entry.kind == kind]
        return sorted(matching, key=lambda entry: entry.built_in)

    def require(self, name: str) -> None:
        """Raise a UsageError, with the nearest name, unless `name` is registered."""
        if name not in self._entries:
            raise UsageError(f"no {self.noun} is called {name}; {suggest(name, self._entries)} {PLUGIN_HINT}")

    def __getitem__(self, name: str) -> Entry:
        self.require(name)
        return self._entries[name]

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)


# A task's folder has its `TaskDefinition` in definition.py, and its recipe class in config.py.
TASKS = Registry("task")
for _name, _recipe in {
    "click_prediction": "ClickPredictionRecipe",
    "detection": "DetectionRecipe",
    "image_classification": "ImageClassificationRecipe",
    "image_features": "ImageFeaturesRecipe",
    "image_fitting": "ImageFittingRecipe",
    "image_translation": "ImageTranslationRecipe",
    "language_modeling": "LanguageModelingRecipe",
    "particle_flow": "ParticleFlowRecipe",
    "pretraining": "PretrainingRecipe",
    "question_answering": "QuestionAnsweringRecipe",
    "regression": "RegressionRecipe",
    "segmentation": "SegmentationRecipe",
    "table_classification": "TableClassificationRecipe",
    "table_regression": "TableRegressionRecipe",
    "text_classification": "TextClassificationRecipe",
    "text_features": "TextFeaturesRecipe",
    "text_to_text": "TextToTextRecipe",
    "token_classification": "TokenClassificationRecipe",
}.items():
    TASKS.add(_name, f"tasks.{_name}.definition:DEFINITION", f"tasks.{_name}.config:{_recipe}")

OPTIMIZERS = Registry("optimizer")
OPTIMIZERS.add("sgd", "optimizers.sgd:SGD", "optimizers.settings:SGDSettings")
OPTIMIZERS.add("adam", "optimizers.adam:Adam", "optimizers.settings:AdamSettings")
OPTIMIZERS.add("adamw", "optimizers.adam:AdamW", "optimizers.settings:AdamSettings")
OPTIMIZERS.add("rmsprop", "optimizers.rmsprop:RMSprop", "optimizers.settings:RMSpropSettings")
OPTIMIZERS.add("lars", "optimizers.layerwise:Lars", "optimizers.settings:LarsSettings")
OPTIMIZERS.add("lamb", "optimizers.layerwise:Lamb", "optimizers.settings:LambSettings")
OPTIMIZERS.add("ftrl", "optimizers.ftrl:Ftrl", "optimizers.settings:FtrlSettings")
OPTIMIZERS.add("custom", "optimizers.keras_optimizer:missing_optimizer", "optimizers.settings:CustomSettings")

# A schedule is its own settings class.
SCHEDULES = Registry("schedule")
for _name, _schedule in {
    "constant": "Constant",
    "step": "StepDecay",
    "cosine": "Cosine",
    "polynomial": "Polynomial",
    "exponential": "Exponential",
    "inverse_sqrt": "InverseSqrt",
    "one_cycle": "OneCycle",
}.items():
    SCHEDULES.add(_name, f"optimizers.schedules:{_schedule}", f"optimizers.schedules:{_schedule}")

LOGGERS = Registry("logger")
LOGGERS.add("tensorboard", "loggers.tensorboard:TensorBoardLogger", "loggers.settings:LoggerSettings")
LOGGERS.add("wandb", "loggers.wandb:WandbLogger", "loggers.settings:WandbSettings")
LOGGERS.add("mlflow", "loggers.mlflow:MlflowLogger", "loggers.settings:MlflowSettings")

# Each is a `data.readers.Reader`. Those of one kind are tried in this order.
READERS = Registry("reader")
# Labelled images.
READERS.add("tfds_images", "data.classification.tfds_images:READER", kind="labelled_images")
READERS.add("cifar10", "data.classification.cifar:READER", kind="labelled_images")
READERS.add("imagenet_records", "data.classification.records:READER", kind="labelled_images")
READERS.add("hugging_face_images", "data.classification.hugging_face_images:READER", kind="labelled_images")
READERS.add("image_lists", "data.classification.image_lists:READER", kind="labelled_images")
READERS.add("class_folders", "data.classification.folders:READER", kind="labelled_images")

# Images with boxes.
READERS.add("coco_records", "tasks.detection.readers.coco_records:READER", kind="annotated_images")
READERS.add("pascal_voc", "tasks.detection.readers.voc:READER", kind="annotated_images")
READERS.add("coco", "tasks.detection.readers.coco:READER", kind="annotated_images")
READERS.add("cvat", "tasks.detection.readers.drawings:CVAT_READER", kind="annotated_images")
READERS.add("labelme", "tasks.detection.readers.drawings:LABELME_READER", kind="annotated_images")
READERS.add("box_table", "tasks.detection.readers.box_tables:READER", kind="annotated_images")
READERS.add("yolo", "tasks.detection.readers.yolo:READER", kind="annotated_images")

# Images and volumes with masks.
READERS.add("decathlon", "tasks.segmentation.readers.decathlon:READER", kind="masked_images")
READERS.add("brats_records", "tasks.segmentation.readers.brats_records:READER", kind="masked_images")
READERS.add("mask_lists", "tasks.segmentation.readers.lists:READER", kind="masked_images")
READERS.add("mask_folders", "tasks.segmentation.readers.folders:READER", kind="masked_images")

# Two sets of images that are not paired.
READERS.add("unpaired_tfds", "tasks.image_translation.readers.tfds:READER", kind="unpaired_images")
READERS.add("unpaired_folders", "tasks.image_translation.readers.folders:READER", kind="unpaired_images")

# Tables.
READERS.add("tfrecord_table", "data.tables.readers.records:READER", kind="table")
READERS.add("parquet_table", "data.tables.readers.parquet:READER", kind="table")
READERS.add("arrow_table", "data.tables.readers.arrow:READER", kind="table")
READERS.add("csv_table", "data.tables.readers.delimited:READER", kind="table")

# Text.
READERS.add("text_json_lines", "data.text.table_readers:JSON_LINES", kind="text_table")
READERS.add("text_shards", "data.text.table_readers:SHARDS", kind="text_table")
READERS.add("text_delimited", "data.text.table_readers:DELIMITED", kind="text_table")
READERS.add("bert_records", "tasks.pretraining.readers.bert_records:READER", kind="corpus")
READERS.add("text_column", "tasks.pretraining.readers.text_column:READER", kind="corpus")
READERS.add("plain_text", "tasks.pretraining.readers.plain_text:READER", kind="corpus")
READERS.add("squad_pairs", "tasks.text_to_text.readers.squad:READER", kind="text_pairs")
READERS.add("tensor2tensor", "tasks.text_to_text.readers.tensor2tensor:READER", kind="text_pairs")
READERS.add("table_pairs", "tasks.text_to_text.readers.table:READER", kind="text_pairs")
READERS.add("tagged_lists", "tasks.token_classification.readers.lists:READER", kind="tagged_text")
READERS.add("word_table", "tasks.token_classification.readers.word_table:READER", kind="tagged_text")
READERS.add("conll", "tasks.token_classification.readers.conll:READER", kind="tagged_text")

# Particle-flow events.
READERS.add("tfds_events", "tasks.particle_flow.readers.tfds_folders:READER", kind="events")
READERS.add("parquet_events", "tasks.particle_flow.readers.parquet:READER", kind="events")
