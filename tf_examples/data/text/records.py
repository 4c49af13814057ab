"""TFRecords that hold token ids."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tf_examples.data import tfrecords
from tf_examples.data.source import Arrays
from tf_examples.errors import UsageError


def integer_records(paths: Sequence[Path], required: Sequence[str]) -> Iterator[tuple[str, Arrays]]:
    """Yield each record's location, for messages, and its features as int64 arrays.

    Args:
        paths: The files.
        required: The features that every record must have.
    """
    for path in paths:
        for location, _, features in tfrecords.examples(path):
            if not set(required).issubset(features):
                raise UsageError(f"{location} has {', '.join(sorted(features))}; expected {', '.join(required)}")
            arrays = {}
            for name, feature in features.items():
                # BERT's records store their weights of 0 and 1 as floats.
                arrays[name] = np.array(feature.int64_list.value or feature.float_list.value, np.int64)
            yield location, arrays
