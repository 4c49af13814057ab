"""What the readers of unpaired images share: their kind, and the names of a domain's splits, such as trainA."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from tf_examples.data.splits import TEST_NAMES, TRAIN_NAMES, VALIDATION_NAMES
from tf_examples.errors import UsageError

# The kind under which these readers are registered. Each has
#   recognizes(folder): whether the folder holds a data set in its format.
#   read(folder, domain, options) -> LabelledImages: reads the splits of the domain `a` or `b`. Labels are not used.
UNPAIRED_IMAGES = "unpaired_images"


def find_split_names(names: Iterable[str], domain: str, folder: Path, training: bool) -> tuple[str | None, str | None]:
    """Return the names of a domain's training and evaluation splits, or None for one that is not there.

    Args:
        names: Those to choose from. Their letter case and underscores do not matter.
        domain: `a` or `b`.
        folder: The data set's folder, for messages.
        training: Whether the training split is needed even where there is another.
    """
    by_key = {name.lower().replace("_", ""): name for name in names}
    train_name = _first_present(by_key, TRAIN_NAMES, domain)
    eval_name = _first_present(by_key, VALIDATION_NAMES + TEST_NAMES, domain)
    if train_name is None and (training or eval_name is None):
        raise UsageError(f"{folder} has no train{domain.upper()}")
    return train_name, eval_name


def is_test(split_name: str | None) -> bool:
    """Return whether a name that `find_split_names` gave is that of a test split."""
    return split_name is not None and split_name.lower().startswith(TEST_NAMES)


def _first_present(by_key: Mapping[str, str], split_words: Sequence[str], domain: str) -> str | None:
    for word in split_words:
        if word + domain in by_key:
            return by_key[word + domain]
    return None
