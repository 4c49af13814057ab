"""Gives every rank the batches of rank 0's stream, which an unseeded shuffle would otherwise make differ."""

from __future__ import annotations

import io
import zlib
from collections.abc import Iterator

import numpy as np

from tf_examples.data.source import Arrays
from tf_examples.distributed.strategies.base import Strategy


def same_on_every_rank(batches: Iterator[Arrays], strategy: Strategy) -> Iterator[Arrays]:
    """Yield rank 0's batches. Each rank reads its own for as long as they agree, and after that rank 0 sends them."""
    if strategy.world.size == 1:
        yield from batches
        return
    ranks_agree = True
    while True:
        own = next(batches, {}) if ranks_agree or strategy.is_chief else {}
        packed = _pack(own)
        ranks_agree = ranks_agree and len(set(strategy.exchange(zlib.crc32(packed)))) == 1
        rows = own if ranks_agree else _unpack(strategy.broadcast(packed))
        if not rows:
            return
        yield rows


def _pack(rows: Arrays) -> bytes:
    file = io.BytesIO()
    np.save(file, np.array(list(rows), str))
    for values in rows.values():
        np.save(file, values.astype(bytes) if values.dtype == object else values, allow_pickle=False)
    return file.getvalue()


def _unpack(packed: bytes) -> Arrays:
    file = io.BytesIO(packed)
    rows = {str(key): np.load(file) for key in np.load(file)}
    return {key: values.astype(object) if values.dtype.kind == "S" else values for key, values in rows.items()}
