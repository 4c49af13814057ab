"""What every reader of images with masks returns, and the choice among those readers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tf_examples.data.pixel_range import PixelRule
from tf_examples.data.readers import find_reader
from tf_examples.data.source import identity_of
from tf_examples.data.splits import entries
from tf_examples.errors import UsageError
from tf_examples.tasks.segmentation import decoding
from tf_examples.tasks.segmentation.file_names import is_volume_name, stem_of
from tf_examples.tasks.segmentation.mask_pixels import MaskCoding, join_parts, open_mask
from tf_examples.tasks.segmentation.readers.class_tables import ClassTable
from tf_examples.tasks.segmentation.volumes import Grid, Scan

# The kind under which these readers are registered. Each has
#   recognizes(path): whether this folder or file is a data set in its format.
#   read(path) -> Layout: lists the pairs, without decoding them. For another file format, subclass `Pair`.
MASKED_IMAGES = "masked_images"


@dataclass(frozen=True)
class Reading:
    """The rules by which a run reads all its files.

    Attributes:
        coding: How masks become values.
        pixel_rule: How pictures of more than 8 bits become 0..255.
        grid: The orientation and spacing that volumes are brought to. With None they stay as they are stored.
    """

    coding: MaskCoding = field(default_factory=MaskCoding)
    pixel_rule: PixelRule = field(default_factory=PixelRule)
    grid: Grid | None = None


class Decoded(NamedTuple):
    """One example.

    Attributes:
        image: A uint8 image or a standardised float volume, [*sides, channels].
        mask: The mask's integer values, [*sides].
        identity: A hash of the image's own values.
    """

    image: np.ndarray
    mask: np.ndarray
    identity: int


@dataclass(frozen=True)
class Pair:
    """Where an image or a volume and its mask are stored.

    Attributes:
        images: The image's file. A volume may have one for each modality.
        mask: The mask's file. None means that all of the image is background.
        page: Which image of those files it is, where they hold several.
    """

    images: tuple[Path, ...]
    mask: Path | None
    page: int | None = None

    @property
    def name(self) -> str:
        """What messages call it."""
        path = self.mask or self.images[0]
        return str(path) if self.page is None else f"{path}, page {self.page + 1}"

    @property
    def has_mask(self) -> bool:
        """False where the data set marks the image as all background by giving it no mask."""
        return self.mask is not None

    @property
    def is_slice(self) -> bool:
        """Whether it seems to be one of a run of similar images: a page of a stack, or a file named by a number."""
        return self.page is not None or stem_of(self.images[0]).isdecimal()

    @property
    def is_volume(self) -> bool:
        """Whether it has three axes."""
        return is_volume_name(self.images[0].name)

    @property
    def files(self) -> tuple[Path, ...]:
        """All that `read` reads."""
        return (*self.images, self.mask) if self.mask else self.images

    def with_classes(self, names: Mapping[int, str]) -> Pair:
        """Return the same example for a run whose mask values have these names. This matters where labels are words."""
        return self

    def unpacked(self, cache_dir: Path) -> Pair:
        """Return the same example in files that can be read at any position. They may be copies in the cache."""
        return self

    def read(self, reading: Reading) -> Decoded:
        """Decode the files, or raise UsageError."""
        if self.is_volume:
            scan = Scan(self.images, reading.grid)
            image, identity = scan.read()
            mask = self._volume_mask(scan)
        else:
            values = decoding.read_channels(self.images, self.page or 0)
            image = decoding.to_pixels(values, reading.pixel_rule)
            identity = identity_of(values)
            mask = self._picture_mask(reading.coding, image.shape[:-1])
        return Decoded(image, np.zeros(image.shape[:-1], int) if mask is None else mask, identity)

    def _volume_mask(self, scan: Scan) -> np.ndarray | None:
        return scan.read_mask(self.mask) if self.mask else None

    def _picture_mask(self, coding: MaskCoding, sides: tuple[int, ...]) -> np.ndarray | None:
        return coding.read(self.mask, self.page or 0) if self.mask else None


@dataclass(frozen=True)
class PairWithParts(Pair):
    """An image with a black and white mask for each object or class.

    Attributes:
        parts: Each of those files, and the value that its foreground gets.
    """

    parts: tuple[tuple[Path, int], ...] = ()

    @property
    def has_mask(self) -> bool:
        return True

    @property
    def files(self) -> tuple[Path, ...]:
        return (*self.images, *(path for path, _ in self.parts))

    def _volume_mask(self, scan: Scan) -> np.ndarray:
        return join_parts([(str(path), scan.read_mask(path) > 0, value) for path, value in self.parts])

    def _picture_mask(self, coding: MaskCoding, sides: tuple[int, ...]) -> np.ndarray:
        return join_parts([(str(path), open_mask(path).foreground(), value) for path, value in self.parts])


@dataclass(frozen=True)
class Layout:
    """The pairs of a data set, and what it says about its masks.

    Attributes:
        splits: The pairs under each split's name, such as `train` or `val`. Data without splits is all `train`.
        classes: The classes that the data set declares, if any.
        homes: The folders in which a table of classes may lie.
        skipped: How many files were left out, by reason.
        undeclared_splits: If `splits` follows a declaration that runs of format 1 passed over, the splits without it.
    """

    splits: dict[str, list[Pair]] = field(default_factory=dict)
    classes: ClassTable = field(default_factory=ClassTable)
    homes: list[Path] = field(default_factory=list)
    skipped: dict[str, int] = field(default_factory=dict)
    undeclared_splits: dict[str, list[Pair]] | None = None


def read_layout(path: Path) -> Layout:
    """List the pairs of a folder, a list file, a TFRecord file or a Decathlon's dataset.json."""
    reader = find_reader(MASKED_IMAGES, path)
    layout = reader.read(path) if reader else Layout()
    if not layout.splits:
        raise UsageError(f"no images with masks were found in {path}")
    return layout


def files_at(path: Path) -> list[Path]:
    """Return the files directly in a folder, or the one file that `path` is."""
    candidates = entries(path) if path.is_dir() else [path]
    return [candidate for candidate in candidates if candidate.is_file()]
