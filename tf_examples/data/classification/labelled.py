"""What every reader of labelled images is given, and what it returns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

import numpy as np
import tensorflow as tf

from tf_examples.data.images import Window, cropped
from tf_examples.data.pixel_range import EACH_PICTURE_ALONE, Levels, PixelRule
from tf_examples.data.source import Source, Stream

# What an image has: one class, any number of classes, or numbers.
LabelKind = Literal["single", "multiple", "number"]


@dataclass(frozen=True)
class ReadOptions:
    """How labelled images are to be read.

    Attributes:
        cache_dir: Where an index of the files may be kept.
        training: False when only evaluating. A training split is then left unread, if there is another split.
        classes: The index of each class name, where a labels file or an earlier run has fixed it.
        num_classes: The number of classes, where it is known beforehand.
        first_label: The label of the first class in ImageNet-style records.
        skip_bad: Whether images that do not decode are left out. Otherwise they are an error.
        layout: The recipe's `data.layout`.
        data_dir: The folder that `--data_dir` names, in which a table's images are sought.
        image_dir: The folder of those images, where the user has named it.
        image_column: The table's column of images, where the user has named it.
        label: Its columns of labels, where the user has named them.
        stored_columns: The columns of labels that a stored run was trained on.
        label_kind: What they hold, where the user or a stored run says so.
        decimal: The decimal mark of numbers, where the user has given it.
        finds_groups: Whether a patient's images, and the copies of one picture, are to be held out together.
        table_is_named: Whether the user named the table of labels outright.
        unused: The tables or class folders of a test split that is not read, because there is a validation split.
    """

    cache_dir: Path
    training: bool = True
    classes: Mapping[str, int] | None = None
    num_classes: int | None = None
    first_label: int = 1
    skip_bad: bool = False
    layout: str = "auto"
    data_dir: Path | None = None
    image_dir: Path | None = None
    image_column: str | None = None
    label: Sequence[str] = ()
    stored_columns: Sequence[str] = ()
    label_kind: LabelKind | Literal["auto"] = "auto"
    decimal: str | None = None
    finds_groups: bool = False
    table_is_named: bool = False
    unused: Sequence[Path] = ()


class Decoder(Protocol):
    """Turns one row of a source into pixels, in a graph."""

    def __call__(
        self, example: Mapping[str, tf.Tensor], window: Window | None = None, rule: PixelRule = EACH_PICTURE_ALONE
    ) -> tf.Tensor:
        """Return the part of the example's image that `window` chooses, or all of it without a window."""


def stored_pixels(
    example: Mapping[str, tf.Tensor], window: Window | None = None, rule: PixelRule = EACH_PICTURE_ALONE
) -> tf.Tensor:
    """Decode an example whose `x` holds the pixels already."""
    return cropped(example["x"], window)


@dataclass(frozen=True)
class LabelledImages:
    """What a reader found. Each source's rows have the label as `y`, and whatever `decode` needs.

    Attributes:
        train: The training split. Data that has no splits is all here.
        eval: The evaluation split.
        class_names: The name of each class, by index.
        decode: Turns a row into pixels.
        shape: The shape of `x`, where the rows hold pixels of one shape. None where they must be decoded one by one.
        can_flip: False for digits and the like, whose mirror image is not of the same class.
        skipped: How many files or rows were left out, by reason.
        levels: The `Levels` of the training images, [n, 5]. Those of 8 bits need not be among them.
        label_kind: `y` is a class index for `single`, a 0 or 1 for each class for `multiple`, and for `number` a float
            for each of `class_names`.
        label_columns: The columns that the labels came from, if they came from a table.
        eval_is_test: Whether `eval` was found under the name `test`.
    """

    train: Source | Stream | None
    eval: Source | Stream | None
    class_names: list[str]
    decode: Decoder = stored_pixels
    shape: tuple[int, ...] | None = None
    can_flip: bool = True
    skipped: Mapping[str, int] = field(default_factory=dict)
    levels: np.ndarray = field(default_factory=lambda: np.zeros((0, len(Levels._fields))))
    label_kind: LabelKind = "single"
    label_columns: Sequence[str] = ()
    eval_is_test: bool = False


def numbered(count: int) -> list[str]:
    """Return the names of `count` classes that have only numbers: "0", "1", and so on."""
    return [str(index) for index in range(count)]


def names_by_index(classes: Mapping[str, int], count: int | None = None) -> list[str]:
    """Turn a mapping from names to indices into a list of at least `count` names.

    An index that has several names gets the first of them, and one that has none is named by its number.
    """
    highest_index = max(classes.values())
    names = numbered(max(count or 0, highest_index + 1))
    for name, index in reversed(list(classes.items())):
        names[index] = name
    return names
