"""Two sets of images that are not paired: trainA, trainB, testA and testB, as folders or in TensorFlow Datasets."""

from __future__ import annotations

import dataclasses

import numpy as np

from tf_examples.config.recipe import DataSection
from tf_examples.data import tfds
from tf_examples.data.classification import LabelledImages, ReadOptions, builtin
from tf_examples.data.classification.detect import prepared_tfds
from tf_examples.data.classification.folders import read_unlabelled
from tf_examples.data.classification.records import RecordLayout, read_records
from tf_examples.data.source import Arrays, Source, digest
from tf_examples.data.splits import TEST_NAMES, TRAIN_NAMES, VALIDATION_NAMES, entries, existing
from tf_examples.errors import UsageError


class Unpaired(Source):
    """As long as the larger set. The keys of each set start with `a/` or `b/`."""

    def __init__(self, a: Source, b: Source) -> None:
        self.a, self.b, self.fingerprint = a, b, digest(a.fingerprint, b.fingerprint)

    def __len__(self) -> int:
        return max(len(self.a), len(self.b))

    def fetch(self, indices: np.ndarray) -> Arrays:
        return self.fetch_each(indices, indices)

    def fetch_each(self, of_a: np.ndarray, of_b: np.ndarray) -> Arrays:
        parts = {"a": self.a.fetch(of_a % len(self.a)), "b": self.b.fetch(of_b % len(self.b))}
        return {f"{domain}/{key}": column for domain, rows in parts.items() for key, column in rows.items()}


def open_domains(where: DataSection, wanted: ReadOptions, size: int) -> list[LabelledImages]:
    """A's images and B's, each with its splits."""
    if where.dataset == "synthetic":
        return [builtin.synthetic(32, size, classes) for classes in (1, 9)]
    if where.train or where.eval:
        raise UsageError("CycleGAN takes --data_dir, with trainA and trainB in it, or --dataset=cycle_gan/horse2zebra")
    folder = (
        tfds.folder_of(where.dataset, where.dir, wanted.cache_dir)
        if where.dataset
        else existing(str(where.dir), "--data_dir")
    )
    info = tfds.read_info(prepared) if (prepared := prepared_tfds(folder)) else None
    names = {
        name.lower().replace("_", ""): name
        for name in (info.splits if info else (path.name for path in entries(folder)))
    }
    domains = []
    for domain in "ab":
        train, test = (
            next((names[word + domain] for word in words if word + domain in names), None)
            for words in (TRAIN_NAMES, VALIDATION_NAMES + TEST_NAMES)
        )
        if not train and (wanted.training or not test):
            raise UsageError(f"{folder} has no train{domain.upper()}")
        if info:
            layout = RecordLayout("image", "label", 0, info.file_format and info.file_format.value == "array_record")
            domains.append(
                read_records(tfds.split_files(info, train), tfds.split_files(info, test), wanted, layout, ["A", "B"])
            )
        else:
            train_images, test_images = (
                read_unlabelled(folder / name, wanted) if name else None for name in (train, test)
            )
            either = train_images or test_images
            assert either
            sources = [images.train if images else None for images in (train_images, test_images)]
            domains.append(dataclasses.replace(either, train=sources[0], eval=sources[1]))
    return domains
