"""What every reader of images with masks returns, and the choice among those readers."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tf_examples.data.readers import find_reader
from tf_examples.data.splits import entries
from tf_examples.errors import UsageError
from tf_examples.tasks.segmentation import decoding
from tf_examples.tasks.segmentation.file_names import is_volume_name, stem_of

# The kind under which these readers are registered. Each has
#   recognizes(path): whether this folder or file is a data set in its format.
#   read(path) -> Layout: lists the pairs, without decoding them. For another file format, subclass `Pair`.
MASKED_IMAGES = "masked_images"

_CAMVID_VOID = 11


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

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        """Decode the files, or raise UsageError.

        Returns:
            A uint8 image or a standardised float volume, [*sides, channels], and the mask's integer values, [*sides].
        """
        page = self.page or 0
        if is_volume_name(self.images[0].name):
            image = decoding.read_volume(self.images)
            mask = decoding.read_volume_mask(self.mask) if self.mask else None
        else:
            image = decoding.read_image(self.images[0], page)
            mask = decoding.read_mask(self.mask, page) if self.mask else None
        if mask is None:
            mask = np.zeros(image.shape[:-1], int)
        return image, mask


@dataclass(frozen=True)
class Layout:
    """The pairs of a data set, and what it says about its masks.

    Attributes:
        splits: The pairs under each split's name, such as `train` or `val`. Data without splits is all `train`.
        class_names: The name of each mask value, if the data set has any.
        void: The mask value that is no class, if the data set is known to have one.
    """

    splits: dict[str, list[Pair]] = field(default_factory=dict)
    class_names: dict[int, str] = field(default_factory=dict)
    void: int | None = None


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


def known_void_value(path: Path) -> int | None:
    """Return CamVid's void value if `path` is that data set's folder or a file in it. Its files do not state it."""
    folder = path if path.is_dir() else path.parent
    is_camvid = any(entry.name == "trainannot" for entry in entries(folder))
    return _CAMVID_VOID if is_camvid else None
