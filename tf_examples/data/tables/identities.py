"""Hashes a row's cells, so that the row is known again in another file, and under other vocabularies."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping

import numpy as np

from tf_examples.data.order import mix
from tf_examples.data.tables.cells import distinct
from tf_examples.data.tables.chunks import Chunk, Column
from tf_examples.data.tables.schema import Schema, tidy_key

# Longer runs of digits are ids, which a float would round.
_NUMBER = re.compile(r"[-+]?(?:[0-9]{1,15}(?:\.[0-9]*)?|\.[0-9]+)(?:e[-+]?[0-9]{1,2})?")
_HASH_BYTES = 8


def row_identities(chunk: Chunk, schema: Schema, numbers: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return a hash of each row, [n] uint64. Runs store these, so they must never change.

    The order of the columns, the spelling of the cells and the columns that only number the rows make no difference.

    Args:
        chunk: The rows.
        schema: Names the columns.
        numbers: The columns that have been read as numbers already.
    """
    identities = np.zeros(len(chunk), np.uint64)
    for name in schema.columns:
        if name in schema.numbering or name not in chunk.columns:
            continue
        hashes = _number_hashes(numbers[name]) if name in numbers else _cell_hashes(chunk.columns[name])
        identities += mix(np.array(_text_hash(name), np.uint64), hashes)
    return identities


def _number_hashes(values: np.ndarray) -> np.ndarray:
    # A fraction is the same whether a file holds it in 32 bits or in 64. Adding 0 turns -0.0 into 0.0.
    with np.errstate(over="ignore"):
        rounded = np.where(values == np.round(values), values, values.astype(np.float32)) + 0.0
    rounded[np.isnan(rounded)] = np.nan
    return rounded.view(np.uint64)


def _cell_hashes(column: Column) -> np.ndarray:
    cells, inverse = distinct(column)
    keys = list(map(tidy_key, cells))
    numbers = np.array([float(key) if _NUMBER.fullmatch(key) else np.nan for key in keys])
    hashes = _number_hashes(numbers)
    words = [index for index in np.flatnonzero(np.isnan(numbers)).tolist() if keys[index]]
    hashes[words] = np.array([_text_hash(keys[index]) for index in words], np.uint64)
    return hashes[inverse]


def _text_hash(text: str) -> int:
    hashed = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=_HASH_BYTES)
    return int.from_bytes(hashed.digest(), "little")
