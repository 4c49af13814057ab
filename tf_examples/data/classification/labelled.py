"""What every reader of labelled images is given, and what it returns."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import tensorflow as tf

from tf_examples.data.images import Window, cropped
from tf_examples.data.source import Source, Stream

# From an example and, optionally, a Window.
Decoder = Callable[..., tf.Tensor]


@dataclass(frozen=True)
class ReadOptions:
    cache_dir: Path
    # False when only evaluating: a training split is then left unread, if there is another.
    training: bool = True
    # Class name -> index, where a labels file or an earlier run has fixed it.
    classes: Mapping[str, int] | None = None
    num_classes: int | None = None
    first_label: int = 1
    skip_bad: bool = False


def stored_pixels(example: Mapping[str, tf.Tensor], window: Window | None = None) -> tf.Tensor:
    return cropped(example["x"], window)


@dataclass(frozen=True)
class LabelledImages:
    """Each source's rows have the class index as `y`, and whatever `decode` turns into an image."""

    train: Source | Stream | None
    eval: Source | Stream | None
    class_names: list[str]
    decode: Decoder = stored_pixels
    # Where all images have one shape.
    shape: tuple[int, ...] | None = None
    # False for digits and the like, whose mirror image is not of the same class.
    can_flip: bool = True
    skipped: int = 0


def numbered(count: int) -> list[str]:
    return [str(index) for index in range(count)]


def names_by_index(classes: Mapping[str, int], count: int | None = None) -> list[str]:
    names = numbered(max(count or 0, max(classes.values()) + 1))
    for name, index in reversed(list(classes.items())):
        names[index] = name
    return names
