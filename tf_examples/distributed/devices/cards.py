"""Keeps the jobs of one host off each other's cards."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tf_examples.console import warn

LOCK_FOLDER = Path(tempfile.gettempdir())

# Lock file -> descriptor. The system frees a lock when its process ends.
_held: dict[Path, int] = {}


def reserve(kind: str, cards: Sequence[str], first: int = 0, stride: int = 1, count: int = 1) -> list[int]:
    """Positions in `cards` of `count` that no other tf-examples process holds.

    Rank `first` of `stride` tries its own card, then that place in each later group, so a job's cards stay together.
    """
    order = sorted(range(len(cards)), key=lambda position: (position % stride != first, position))
    chosen: list[int] = []
    for position in order:
        if len(chosen) < count and _lock(kind, cards[position]):
            chosen.append(position)
    shared = [position for position in order if position not in chosen][: count - len(chosen)]
    if shared:
        warn(f"no {kind} is free, so this job shares {', '.join(cards[position] for position in shared)} with another")
    return sorted(chosen + shared)


def _lock(kind: str, card: str) -> bool:
    path = LOCK_FOLDER / f"tf-examples-{kind}-{re.sub('[^A-Za-z0-9.-]', '_', card)}.lock"
    if path in _held:
        return True
    with contextlib.suppress(OSError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o444))
    try:
        # Read-only, so that it works on another user's file too.
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    except OSError:
        return True
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        return False
    _held[path] = descriptor
    return True
