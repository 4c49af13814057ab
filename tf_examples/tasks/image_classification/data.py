"""Finds a classifier's data, and learns its classes and the shape of its inputs."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tf_examples.config.families import family_named
from tf_examples.data.classification import LabelledImages, ReadOptions, builtin, open_labelled_images
from tf_examples.data.classification.from_memory import read_from_memory
from tf_examples.data.classification.labelled import Decoder, names_by_index, numbered
from tf_examples.data.classification.labels_file import read_labels
from tf_examples.data.in_memory import as_splits, input_shape_of
from tf_examples.data.source import Stream
from tf_examples.errors import UsageError
from tf_examples.models.convert.locate import locate
from tf_examples.models.convert.tensors import read_settings
from tf_examples.tasks.definition import Context, Metadata, TaskData
from tf_examples.tasks.image_classification.config import ImageClassificationRecipe

DEFAULT_IMAGE_SIZE = 224
# Synthetic data has CIFAR-10's number of classes up to this size, and ImageNet's above it.
_SMALL_IMAGE_SIZE = 64


@dataclass(frozen=True)
class ImageMetadata(Metadata):
    """What a classifier of images learned from its data.

    Attributes:
        class_names: The name of each class, by index. Empty for bare weights that do not tell them.
        image_size: The side of the model's square input.
        size_is_from_data: Whether the recipe left that size open, so that it has to be stored here.
    """

    class_names: list[str]
    image_size: int
    size_is_from_data: bool

    @property
    def input_shape(self) -> tuple[int, int, int]:
        """The shape of one input of the model."""
        return (self.image_size, self.image_size, 3)

    def to_json(self) -> dict[str, Any]:
        """Return the classes, and the size unless the recipe has it."""
        if self.size_is_from_data:
            return {"class_names": self.class_names, "image_size": self.image_size}
        return {"class_names": self.class_names}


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
        has_one_shape: Whether the rows hold pixels of one shape, which can be batched as they are.
        can_flip: Whether a mirrored image is of the same class.
        loss: The Keras loss that a Python caller passed in place of cross-entropy, if any.
    """

    decode: Decoder
    has_one_shape: bool
    can_flip: bool
    loss: Any


def load_data(recipe: ImageClassificationRecipe, context: Context) -> ClassificationData:
    """Find and check the data, for training and evaluation."""
    found = _read(recipe, context)
    class_names = _class_names(found.class_names, recipe, context)
    is_users_model = family_named(recipe.family).is_users_own
    keeps_arrays = context.data is not None and is_users_model and recipe.data.image_size is None
    if recipe.augment.mixes and (keeps_arrays or context.loss or isinstance(found.train, Stream)):
        raise UsageError("MixUp and CutMix need the usual loss, and images with random access and a data.image_size")

    metadata: ClassifierMetadata
    if keeps_arrays:
        metadata = ArrayMetadata(class_names, found.shape, input_shape_of(found.train or found.eval))
    else:
        image_size = _image_size(found.shape, recipe, context)
        metadata = ImageMetadata(class_names, image_size, size_is_from_data=recipe.data.image_size is None)
    return ClassificationData(
        train=found.train,
        eval=found.eval,
        metadata=metadata,
        decode=found.decode,
        has_one_shape=found.shape is not None,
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
    return ImageMetadata(class_names, image_size, size_is_from_data="image_size" in stored)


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


def _checkpoint_classes(recipe: ImageClassificationRecipe) -> list[str]:
    """A checkpoint of transformers names its classes, and one of timm only counts them."""
    if not recipe.model.weights:
        return []
    config = read_settings(locate(recipe.model.weights))
    names = config.get("id2label", {})
    count = len(names) or config.get("num_classes", 0)
    return [str(names.get(index, index)) for index in numbered(count)]


def _image_size(data_shape: tuple[int, ...] | None, recipe: ImageClassificationRecipe, context: Context) -> int:
    """The recipe's size, else a stored run's, else the short side of data that has one shape."""
    size_of_data = DEFAULT_IMAGE_SIZE
    if data_shape:
        is_image = len(data_shape) == 2 or (len(data_shape) == 3 and data_shape[2] <= 4)
        if not is_image:
            raise UsageError(f"data: images should be [height, width, channels], not {list(data_shape)}")
        size_of_data = min(data_shape[:2])
    return recipe.data.image_size or context.stored_metadata.get("image_size") or size_of_data
