"""Finds the two sets of images, and serves them side by side."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tf_examples.data import tfds
from tf_examples.data.classification import LabelledImages, ReadOptions, builtin
from tf_examples.data.classification.labelled import Decoder
from tf_examples.data.readers import find_reader
from tf_examples.data.source import Arrays, Source, digest
from tf_examples.data.splits import existing, hold_out
from tf_examples.errors import UsageError
from tf_examples.models.generative.cyclegan import DOMAINS
from tf_examples.tasks.definition import Context, Metadata, TaskData
from tf_examples.tasks.image_translation.config import ImageTranslationRecipe, UnpairedDataSection
from tf_examples.tasks.image_translation.readers.split_names import UNPAIRED_IMAGES

_SYNTHETIC_IMAGES = 32
# Synthetic images are tinted by their class, so this gives one domain a single colour and the other many.
_SYNTHETIC_CLASSES = {"a": 1, "b": 9}


class UnpairedImages(Source):
    """Two sets of images side by side. It is as long as the larger one, and the smaller one repeats.

    The keys of each set's rows start with `a/` or `b/`.
    """

    def __init__(self, a: Source, b: Source) -> None:
        self.a = a
        self.b = b
        self.fingerprint = digest(a.fingerprint, b.fingerprint)

    def __len__(self) -> int:
        return max(len(self.a), len(self.b))

    def fetch(self, indices: np.ndarray) -> Arrays:
        return self.fetch_with_partners(indices, indices)

    def fetch_with_partners(self, indices: np.ndarray, partners: np.ndarray) -> Arrays:
        """Return the larger set's images at `indices`, beside the smaller set's at `partners`, which wrap around."""
        if len(self.a) >= len(self.b):
            return _rows("a", self.a, indices) | _rows("b", self.b, partners)
        return _rows("a", self.a, partners) | _rows("b", self.b, indices)


def _rows(domain: str, source: Source, indices: np.ndarray) -> Arrays:
    return {f"{domain}/{key}": column for key, column in source.fetch(indices % len(source)).items()}


@dataclass(frozen=True)
class UnpairedData(TaskData[Metadata]):
    """The splits, and as `decoders` the function for each domain that turns one of its rows into an image."""

    decoders: Mapping[str, Decoder]


def load_data(recipe: ImageTranslationRecipe, context: Context) -> UnpairedData:
    """Find and check both domains' images. A domain without an evaluation split has a part of it held out."""
    if context.data is not None:
        raise UsageError("CycleGAN reads its images from files; give a path or a data set's name")
    settings = recipe.data
    domains = _read_domains(settings, ReadOptions(context.cache_dir, context.training, skip_bad=settings.skip_bad))
    train_a, eval_a = _splits_of(domains["a"], settings)
    train_b, eval_b = _splits_of(domains["b"], settings)
    return UnpairedData(
        train=UnpairedImages(train_a, train_b) if train_a and train_b else None,
        eval=UnpairedImages(eval_a, eval_b) if eval_a and eval_b else None,
        metadata=Metadata(),
        decoders={domain: images.decode for domain, images in domains.items()},
    )


def load_metadata(recipe: ImageTranslationRecipe, context: Context) -> Metadata:
    """Return empty metadata, since translation learns nothing from the data but its weights."""
    return Metadata()


def _read_domains(settings: UnpairedDataSection, options: ReadOptions) -> dict[str, LabelledImages]:
    if settings.dataset == "synthetic":
        return {
            domain: builtin.synthetic(_SYNTHETIC_IMAGES, settings.image_size, _SYNTHETIC_CLASSES[domain])
            for domain in DOMAINS
        }
    if settings.train or settings.eval:
        raise UsageError("CycleGAN takes --data_dir, with trainA and trainB in it, or --dataset=cycle_gan/horse2zebra")
    if settings.dataset:
        folder = tfds.folder_of(settings.dataset, settings.dir, options.cache_dir)
    else:
        folder = existing(str(settings.dir), "--data_dir")
    reader = find_reader(UNPAIRED_IMAGES, folder)
    if reader is None:
        raise UsageError(f"--data_dir {folder} should be a folder, with trainA and trainB in it")
    return {domain: reader.read(folder, domain, options) for domain in DOMAINS}


def _splits_of(images: LabelledImages, settings: UnpairedDataSection) -> tuple[Source | None, Source | None]:
    # Only data that is passed from Python can be a stream.
    train = images.train if isinstance(images.train, Source) else None
    evaluation = images.eval if isinstance(images.eval, Source) else None
    if train and not evaluation:
        return hold_out(train, settings.holdout, settings.split_seed)
    return train, evaluation
