"""The folders trainA and trainB, with testA and testB if there are any."""

from __future__ import annotations

import collections
import dataclasses
from pathlib import Path

from tf_examples.data.classification import LabelledImages, ReadOptions
from tf_examples.data.classification.folders import read_unlabelled
from tf_examples.data.readers import Reader
from tf_examples.data.splits import entries
from tf_examples.tasks.image_translation.readers.split_names import find_split_names, is_test


def read_folders(folder: Path, domain: str, options: ReadOptions) -> LabelledImages:
    """Read every image at any depth in one domain's folders."""
    train_name, eval_name = find_split_names([path.name for path in entries(folder)], domain, folder, options.training)
    # Each folder is read as a data set of its own, all of whose images are its `train`.
    train = read_unlabelled(folder / train_name, options) if train_name else None
    evaluation = read_unlabelled(folder / eval_name, options) if eval_name else None
    either = train or evaluation
    assert either is not None
    skipped: collections.Counter[str] = collections.Counter()
    for split in filter(None, (train, evaluation)):
        skipped.update(split.skipped)
    return dataclasses.replace(
        either,
        train=train.train if train else None,
        eval=evaluation.train if evaluation else None,
        skipped=skipped,
        eval_is_test=is_test(eval_name),
    )


# It takes any folder, so it is registered last.
READER = Reader(recognizes=Path.is_dir, read=read_folders)
