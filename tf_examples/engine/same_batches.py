"""Gives every rank the batches of rank 0's stream, which an unseeded shuffle would otherwise make differ."""

from __future__ import annotations

from collections.abc import Iterator

import tensorflow as tf

from tf_examples.data.source import Arrays
from tf_examples.distributed.strategies.base import Strategy
from tf_examples.engine.fit.batches import Batch, sent_by_chief


def same_on_every_rank(batches: Iterator[Arrays], strategy: Strategy) -> Iterator[Arrays]:
    """Yield rank 0's batches. Each rank reads its own for as long as they agree, and after that rank 0 sends them."""
    if strategy.world.size == 1:
        yield from batches
        return
    ranks_agree = True
    specs: dict[str, tf.TensorSpec] = {}
    while True:
        own = next(batches, {}) if ranks_agree or strategy.is_chief else {}
        specs = specs or {key: tf.TensorSpec(None, tf.as_dtype(values.dtype)) for key, values in own.items()}
        batch = Batch([own[key] for key in specs]) if own else None
        fingerprints = strategy.exchange(batch.fingerprint() if batch else None)
        if fingerprints[0] is None:
            return
        ranks_agree = ranks_agree and len(set(fingerprints)) == 1
        if ranks_agree:
            yield own
        else:
            sent = sent_by_chief(batch, list(specs.values()), strategy)
            yield {key: leaf.numpy() for key, leaf in zip(specs, sent.leaves, strict=True)}
