"""Finds a classifier's data, and learns its classes and the shape of its inputs."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from tf_examples.config.families import family_named
from tf_examples.console import say
from tf_examples.data.classification import LabelledImages, ReadOptions, builtin, open_labelled_images
from tf_examples.data.classification.from_memory import read_from_memory
from tf_examples.data.classification.labelled import Decoder, LabelKind, names_by_index, numbered
from tf_examples.data.classification.labels_file import read_labels
from tf_examples.data.in_memory import as_splits, input_shape_of, read_through
from tf_examples.data.pixel_range import EACH_PICTURE_ALONE, PixelRule, decide_rule
from tf_examples.data.source import Columns, Source, Stream
from tf_examples.data.splits import existing
from tf_examples.errors import UsageError
from tf_examples.models.convert import preprocessing as checkpoint
from tf_examples.models.convert.locate import locate
from tf_examples.models.convert.tensors import is_hub_layout
from tf_examples.tasks.definition import Context, Metadata, TaskData
from tf_examples.tasks.image_classification.config import ImageClassificationRecipe

DEFAULT_IMAGE_SIZE = 224
# Synthetic data has CIFAR-10's number of classes up to this size, and ImageNet's above it.
_SMALL_IMAGE_SIZE = 64
_CLASSES_SHOWN = 20


@dataclass(frozen=True)
class ImageMetadata(Metadata):
    """What a classifier of images learned from its data.

    Attributes:
        class_names: The name of each class, by index. Empty for bare weights that do not tell them.
        image_size: The side of the model's square input.
        size_is_from_data: Whether the recipe left that size open, so that it has to be stored here.
        rule: How pictures of more than 8 bits become 0..255.
        label_kind: Whether an image has one class, several, or numbers. Numbers have their names in `class_names`.
        label_columns: The columns that the labels came from, if they came from a table.
        means: The mean of each number over the training split.
        scales: Its standard deviation. The model predicts in these units, counted from the mean.
    """

    class_names: list[str]
    image_size: int
    size_is_from_data: bool
    rule: PixelRule = EACH_PICTURE_ALONE
    label_kind: LabelKind = "single"
    label_columns: tuple[str, ...] = ()
    means: tuple[float, ...] = ()
    scales: tuple[float, ...] = ()

    @property
    def input_shape(self) -> tuple[int, int, int]:
        """The shape of one input of the model."""
        return (self.image_size, self.image_size, 3)

    def in_own_units(self, outputs: tf.Tensor) -> tf.Tensor:
        """Turn the outputs of a model of numbers, [n, numbers], into those numbers."""
        return outputs * self.scales + self.means

    def to_json(self) -> dict[str, Any]:
        """Return the classes, and whatever else the data has decided."""
        stored: dict[str, Any] = {"class_names": self.class_names, **self.rule.to_json()}
        if self.size_is_from_data:
            stored["image_size"] = self.image_size
        if self.label_columns:
            stored |= {"label_kind": self.label_kind, "label_columns": self.label_columns}
        if self.label_kind == "number":
            stored |= {"means": self.means, "scales": self.scales}
        return stored


@dataclass(frozen=True)
class ArrayMetadata(Metadata):
    """The same for a caller's own model, which gets the caller's own arrays untouched. They need not be images.

    Attributes:
        class_names: The name of each class, by index.
        array_shape: The shape of one example, or None if an example is several arrays.
        input_shape: What the model's constructor is offered. Several arrays give a list or a dictionary of shapes,
            which a run does not store.
    """

    class_names: list[str]
    array_shape: tuple[int, ...] | None
    input_shape: Any

    def to_json(self) -> dict[str, Any]:
        """Return the classes and the shape."""
        return {"class_names": self.class_names, "array_shape": self.array_shape}


ClassifierMetadata = ImageMetadata | ArrayMetadata


@dataclass(frozen=True)
class ClassificationData(TaskData[ClassifierMetadata]):
    """The splits, and what the input pipeline and the loss need to know of them.

    Attributes:
        decode: Turns one row of a split into pixels.
        stored_shape: The shape of the rows' pixels, if they have one and so can be batched as they are.
        can_flip: Whether a mirrored image is of the same class.
        loss: The Keras loss that a Python caller passed in place of cross-entropy, if any.
        has_compiled_metrics: Whether the Keras metrics come from `compile`, and the caller's own targets are at hand.
    """

    decode: Decoder
    stored_shape: tuple[int, ...] | None
    can_flip: bool
    loss: Any
    has_compiled_metrics: bool = False

    @property
    def label_kind(self) -> LabelKind:
        """Whether an example has one class, several, or numbers."""
        return self.metadata.label_kind if isinstance(self.metadata, ImageMetadata) else "single"


def load_data(recipe: ImageClassificationRecipe, context: Context) -> ClassificationData:
    """Find and check the data, for training and evaluation."""
    found = _read(recipe, context)
    _refuse_settings_for_files(recipe, found)
    class_names = _class_names(found.class_names, recipe, context)
    is_users_model = family_named(recipe.family).is_users_own
    keeps_arrays = context.data is not None and is_users_model and recipe.data.image_size is None
    if recipe.augment.mixes and (keeps_arrays or context.loss or isinstance(found.train, Stream)):
        raise UsageError("MixUp and CutMix need the usual loss, and images with random access and a data.image_size")

    rule = decide_rule(recipe.data.pixel_range, context.stored_metadata, found.levels)
    metadata: ClassifierMetadata
    if keeps_arrays:
        metadata = ArrayMetadata(class_names, found.shape, input_shape_of(found.train or found.eval))
    else:
        image_size = _image_size(found.shape, recipe, context)
        means, scales = _statistics(found, recipe, context)
        metadata = ImageMetadata(
            class_names,
            image_size,
            size_is_from_data=recipe.data.image_size is None,
            rule=rule,
            label_kind=found.label_kind,
            label_columns=tuple(found.label_columns),
            means=means,
            scales=scales,
        )
        if context.training and found.shape is None:
            _say_what_was_found(found, metadata)
    return ClassificationData(
        train=found.train,
        eval=found.eval,
        metadata=metadata,
        skipped=found.skipped,
        eval_is_test=found.eval_is_test,
        decode=functools.partial(found.decode, rule=rule),
        stored_shape=found.shape,
        can_flip=found.can_flip,
        loss=context.loss,
    )


def load_metadata(recipe: ImageClassificationRecipe, context: Context) -> ClassifierMetadata:
    """Return the metadata of a stored run, or what a checkpoint and `--labels` tell, without reading any data."""
    stored = context.stored_metadata
    class_names = stored.get("class_names") or _checkpoint_classes(recipe) or numbered(recipe.data.num_classes or 0)
    # A run's own names stand, but a labels file may name classes that have only numbers.
    may_be_renamed = not stored or class_names == numbered(len(class_names))
    labels_file = _labels_file(recipe, may_be_gone=bool(stored))
    if labels_file and may_be_renamed:
        class_names = names_by_index(read_labels(labels_file), len(class_names))

    if "array_shape" in stored:
        array_shape = None if stored["array_shape"] is None else tuple(stored["array_shape"])
        return ArrayMetadata(class_names, array_shape, input_shape=array_shape or ())
    image_size = _image_size(None, recipe, context)
    kind = _label_kind(recipe, context)
    return ImageMetadata(
        class_names,
        image_size,
        size_is_from_data="image_size" in stored,
        rule=decide_rule(recipe.data.pixel_range, stored),
        label_kind="single" if kind == "auto" else kind,
        label_columns=tuple(stored.get("label_columns", ())),
        means=tuple(stored.get("means", [0.0])),
        scales=tuple(stored.get("scales", [1.0])),
    )


def examples_per_class(split: Source | Stream, num_classes: int, kind: LabelKind) -> np.ndarray:
    """Return how many examples of a split have each class, [num_classes]."""
    counts = np.zeros(num_classes, np.int64)
    for rows in read_through(split):
        labels = rows["y"].reshape(len(rows["y"]), -1)
        if kind == "multiple":
            counts[: labels.shape[1]] += labels.sum(axis=0, dtype=np.int64)
        else:
            indices = labels.argmax(axis=1) if labels.shape[1] > 1 else labels[:, 0].astype(np.int64)
            counts += np.bincount(indices, minlength=num_classes)[:num_classes]
    return counts


def _say_what_was_found(found: LabelledImages, metadata: ImageMetadata) -> None:
    names = metadata.class_names
    origin = f" in {', '.join(metadata.label_columns)}" if 0 < len(metadata.label_columns) <= 2 else ""
    if metadata.label_kind == "number":
        described = zip(names, metadata.means, metadata.scales, strict=True)
        say(
            "numbers to predict: " + ", ".join(f"{name} ({mean:.4g} +- {scale:.4g})" for name, mean, scale in described)
        )
    elif isinstance(found.train, Columns):
        counts = examples_per_class(found.train, len(names), metadata.label_kind)
        shown = [f"{name} ({count:,})" for name, count in zip(names[:_CLASSES_SHOWN], counts, strict=False)]
        if len(names) > _CLASSES_SHOWN:
            shown.append("...")
        each = ", any number of them an image" if metadata.label_kind == "multiple" else ""
        say(f"{len(names):,} classes{origin}{each}: {', '.join(shown)}")
    for kind, (black, white) in metadata.rule.ranges.items():
        say(f"in {kind} pictures of more than 8 bits, {black:g} is black and {white:g} is white")


def _statistics(
    found: LabelledImages, recipe: ImageClassificationRecipe, context: Context
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The mean and the standard deviation of each number. Classes have none."""
    stored = context.stored_metadata
    split = found.train or found.eval
    if found.label_kind != "number" or not split:
        return (), ()
    if "means" in stored:
        return tuple(stored["means"]), tuple(stored["scales"])
    if _hub_checkpoint(recipe) and not context.training:
        return (0.0,), (1.0,)  # its head gives the numbers themselves
    values = np.concatenate([rows["y"] for rows in read_through(split)]).astype(np.float64)
    deviations = values.std(axis=0)
    scales = np.where(deviations > 0, deviations, 1)
    # As float32, so that hosts agree to the last digit.
    return tuple(values.mean(axis=0).astype(np.float32).tolist()), tuple(scales.astype(np.float32).tolist())


def _label_kind(recipe: ImageClassificationRecipe, context: Context) -> LabelKind | Literal["auto"]:
    """A stored run keeps its kind, whatever other data looks like. So does a checkpoint's head, outside training."""
    if context.stored_metadata:
        return context.stored_metadata.get("label_kind", "single")
    weights = _hub_checkpoint(recipe)
    if weights and not context.training and recipe.data.label_kind == "auto":
        return checkpoint.label_kind(weights) or "auto"
    return recipe.data.label_kind


def _refuse_settings_for_files(recipe: ImageClassificationRecipe, found: LabelledImages) -> None:
    settings = recipe.data
    is_about_a_table = settings.label or settings.image_column or settings.label_kind not in ("auto", "single")
    if is_about_a_table and not found.label_columns:
        raise UsageError("data.label, data.image_column and data.label_kind are for images that a table lists")
    if found.shape is not None and not isinstance(settings.pixel_range, str):
        raise UsageError("data.pixel_range is for image files; scale arrays to 0..255 yourself")
    if found.label_kind != "single" and settings.num_classes not in (None, len(found.class_names)):
        raise UsageError(f"data.num_classes={settings.num_classes}, but the labels have {len(found.class_names)}")


def _read(recipe: ImageClassificationRecipe, context: Context) -> LabelledImages:
    settings = recipe.data
    stored_names = context.stored_metadata.get("class_names", [])
    num_classes = settings.num_classes or recipe.model.arguments.get("num_classes") or len(stored_names) or None

    if context.data is not None:
        splits = as_splits(context.data, context.eval_data, allow_non_finite=recipe.allow_non_finite_data)
        # This refuses examples that have no target.
        input_shape_of(splits.train or splits.eval)
        return read_from_memory(splits, num_classes)
    if settings.dataset == "digits":
        return builtin.digits()
    if settings.dataset == "synthetic":
        size = settings.image_size or DEFAULT_IMAGE_SIZE
        usual_classes = 10 if size <= _SMALL_IMAGE_SIZE else 1000
        return builtin.synthetic(settings.synthetic_examples, size, num_classes or usual_classes)

    labels_file = _labels_file(recipe, may_be_gone=bool(stored_names))
    stored_classes = {name: index for index, name in enumerate(stored_names)}
    options = ReadOptions(
        context.cache_dir,
        training=context.training,
        classes=read_labels(labels_file) if labels_file else stored_classes,
        num_classes=num_classes,
        first_label=settings.first_label,
        skip_bad=settings.skip_bad,
        layout=settings.layout,
        image_dir=existing(settings.image_dir, "data.image_dir") if settings.image_dir else None,
        image_column=settings.image_column,
        label=[settings.label] if isinstance(settings.label, str) else settings.label or (),
        stored_columns=context.stored_metadata.get("label_columns", ()),
        label_kind=_label_kind(recipe, context),
        decimal=settings.decimal,
    )
    return open_labelled_images(settings, options)


def _labels_file(recipe: ImageClassificationRecipe, may_be_gone: bool) -> Path | None:
    """The file that `--labels` names. A stored run does without it, since it has the names itself."""
    if not recipe.data.labels:
        return None
    path = Path(recipe.data.labels)
    return None if may_be_gone and not path.exists() else path


def _class_names(found: list[str], recipe: ImageClassificationRecipe, context: Context) -> list[str]:
    """A stored run's names, or else the data's, with numbers added up to `data.num_classes`."""
    stored = context.stored_metadata.get("class_names")
    if stored and len(found) > len(stored):
        raise UsageError(f"the data has {len(found)} classes, and the run was trained on {len(stored)}")
    count = recipe.data.num_classes or len(found)
    if count < len(found):
        raise UsageError(f"data.num_classes={count}, but the data has {len(found)} classes")
    return stored or found + numbered(count)[len(found) :]


def _hub_checkpoint(recipe: ImageClassificationRecipe) -> str | None:
    """The weights, if they are of transformers or timm."""
    weights = recipe.model.weights
    return weights if weights and is_hub_layout(locate(weights)) else None


def _checkpoint_classes(recipe: ImageClassificationRecipe) -> list[str]:
    weights = _hub_checkpoint(recipe)
    return checkpoint.class_names(weights) if weights else []


def _image_size(data_shape: tuple[int, ...] | None, recipe: ImageClassificationRecipe, context: Context) -> int:
    """The recipe's size, else a stored run's, else the short side of data that has one shape."""
    size_of_data = DEFAULT_IMAGE_SIZE
    if data_shape:
        is_image = len(data_shape) == 2 or (len(data_shape) == 3 and data_shape[2] <= 4)
        if not is_image:
            raise UsageError(f"data: images should be [height, width, channels], not {list(data_shape)}")
        size_of_data = min(data_shape[:2])
    return recipe.data.image_size or context.stored_metadata.get("image_size") or size_of_data
