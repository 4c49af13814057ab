"""Finds the two sets of images, and serves them side by side."""

from __future__ import annotations

import collections
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tf_examples.data import tfds
from tf_examples.data.classification import LabelledImages, ReadOptions, builtin
from tf_examples.data.classification.labelled import Decoder
from tf_examples.data.pixel_range import PixelRule, decide_rule
from tf_examples.data.readers import find_reader
from tf_examples.data.source import Arrays, Source, Stream, digest
from tf_examples.data.splits import choose_held_out, existing
from tf_examples.errors import UsageError
from tf_examples.models.generative.cyclegan import DOMAINS
from tf_examples.tasks.definition import ClassCounts, Context, Metadata, TaskData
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

    def example_count(self) -> int:
        """A row pairs two images by chance, so the examples are the images: those of `a`, and then those of `b`."""
        return len(self.a) + len(self.b)

    def has_identities(self) -> bool:
        return self.a.has_identities() and self.b.has_identities()

    def identities(self) -> np.ndarray:
        return np.concatenate([self.a.identities(), self.b.identities()])

    def fetch(self, indices: np.ndarray) -> Arrays:
        return self.fetch_with_partners(indices, indices)

    def select(self, indices: np.ndarray) -> UnpairedImages:
        """Return some of the images. A set of which none is chosen stays whole, since every row needs both."""
        in_a = indices[indices < len(self.a)]
        in_b = indices[indices >= len(self.a)] - len(self.a)
        a = self.a.select(in_a) if len(in_a) else self.a
        b = self.b.select(in_b) if len(in_b) else self.b
        return UnpairedImages(a, b)

    def fetch_with_partners(self, indices: np.ndarray, partners: np.ndarray) -> Arrays:
        """Return the larger set's images at `indices`, beside the smaller set's at `partners`, which wrap around."""
        if len(self.a) >= len(self.b):
            return _rows("a", self.a, indices) | _rows("b", self.b, partners)
        return _rows("a", self.a, partners) | _rows("b", self.b, indices)


def _rows(domain: str, source: Source, indices: np.ndarray) -> Arrays:
    return {f"{domain}/{key}": column for key, column in source.fetch(indices % len(source)).items()}


@dataclass(frozen=True)
class TranslationMetadata(Metadata):
    """The `rule` by which pictures of more than 8 bits become 0..255. It is one for both domains."""

    rule: PixelRule

    def to_json(self) -> dict[str, Any]:
        """Return the rule."""
        return self.rule.to_json()


@dataclass(frozen=True)
class UnpairedData(TaskData[TranslationMetadata]):
    """The splits, and as `decoders` the function for each domain that turns one of its rows into an image."""

    decoders: Mapping[str, Decoder]


def load_data(recipe: ImageTranslationRecipe, context: Context) -> UnpairedData:
    """Find and check both domains' images. A domain without an evaluation split has a part of it held out."""
    if context.data is not None:
        raise UsageError("CycleGAN reads its images from files; give a path or a data set's name")
    settings = recipe.data
    layout = "format_1" if settings.pixel_range == "high_byte" else "auto"
    options = ReadOptions(context.cache_dir, context.training, skip_bad=settings.skip_bad, layout=layout)
    domains = _read_domains(settings, options)
    levels = np.concatenate([images.levels for images in domains.values()])
    rule = decide_rule(settings.pixel_range, context.stored_metadata, levels)

    skipped = collections.Counter(domains["a"].skipped) + collections.Counter(domains["b"].skipped)
    train_a, eval_a = _splits_of(domains["a"], settings)
    train_b, eval_b = _splits_of(domains["b"], settings)
    return UnpairedData(
        train=UnpairedImages(train_a, train_b) if train_a and train_b else None,
        eval=UnpairedImages(eval_a, eval_b) if eval_a and eval_b else None,
        metadata=TranslationMetadata(rule),
        decoders={domain: functools.partial(images.decode, rule=rule) for domain, images in domains.items()},
        skipped=dict(skipped),
        eval_is_test=any(images.eval_is_test for images in domains.values()),
    )


def load_metadata(recipe: ImageTranslationRecipe, context: Context) -> TranslationMetadata:
    """Return a stored run's rule for pixels."""
    return TranslationMetadata(decide_rule(recipe.data.pixel_range, context.stored_metadata))


def count_classes(data: UnpairedData, split: Source | Stream) -> ClassCounts:
    """Count the images of each domain."""
    assert isinstance(split, UnpairedImages)
    return ClassCounts(["A", "B"], [len(split.a), len(split.b)], unit="images")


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
    """One domain's splits. If it has no evaluation split, a part is held out, with equal images together."""
    # Only data that is passed from Python can be a stream.
    train = images.train if isinstance(images.train, Source) else None
    evaluation = images.eval if isinstance(images.eval, Source) else None
    if evaluation or not train:
        return train, evaluation
    identities = train.identities() if settings.separate_duplicates else None
    is_held = choose_held_out(len(train), None, identities, settings.holdout, settings.split_seed)
    return train.select(np.flatnonzero(~is_held)), train.select(np.flatnonzero(is_held))
