"""Chooses this process's accelerator cards, and keeps the jobs of one host off each other's."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import tempfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tf_examples.console import warn
from tf_examples.distributed.devices.errors import devices_already_fixed
from tf_examples.distributed.world import World
from tf_examples.errors import UsageError

LOCK_FOLDER = Path(tempfile.gettempdir())
DEVICE_FOLDER = Path("/dev")

# The files of NVIDIA's cards, of Intel's and AMD's, and of Gaudis.
_DEVICE_FILES = ("nvidia[0-9]*", "dri/renderD*", "accel/accel[0-9]*")
# Slurm sets these only if it has given cards to the job.
_SLURM_CARD_VARIABLES = ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_GPUS_ON_NODE")

# The descriptor of each lock file that this process holds. The system frees a lock when its process ends.
_held: dict[Path, int] = {}


def claim_cards(tf: Any, name: str, card_ids: Sequence[str], world: World, count: int | None) -> list[str]:
    """Chooses cards for this process and, if TensorFlow has not started yet, hides the others from it.

    Whatever was arranged before stays as it is: cards that were hidden, and cards split into logical devices.

    Args:
        tf: The `tensorflow` module.
        name: The kind of card, such as "gpu".
        card_ids: What the host calls the cards that TensorFlow lists. Empty if that is 0, 1, 2 and so on.
        world: This process's place in the job.
        count: How many devices to take, or None for all that are visible.

    Returns:
        The TensorFlow names of the chosen devices.
    """
    kind = name.upper()
    cards = tf.config.list_physical_devices(kind)
    if not cards:
        raise UsageError(f"--device={name}: TensorFlow sees no {kind}; `tf-examples doctor` says why")
    if len(card_ids) != len(cards):
        card_ids = [str(number) for number in range(len(cards))]

    # The card behind each device that TensorFlow has, or will have. A card that is split appears several times.
    visible = tf.config.get_visible_devices(kind)
    devices = []
    for card in visible:
        parts = tf.config.get_logical_device_configuration(card) or [card]
        devices += [card] * len(parts)
    count = count or max(len(devices), 1)

    # One visible card is this rank's own if Slurm gave it, or if the others were hidden from this process.
    has_own_card = len(devices) == 1 and (world.launcher == "slurm" or len(cards) > 1)
    local_rank = 0 if has_own_card else world.local_rank
    local_size = 1 if has_own_card else world.local_size
    needed = count * local_size
    if needed > max(len(devices), len(cards)):
        raise UsageError(f"this host needs {needed} {kind} devices, and has {len(cards)}")
    if needed > len(devices):
        alternative = f"pass num_devices={len(devices)}" if devices and world.size == 1 else "pass device='cpu'"
        raise devices_already_fixed(f"{len(devices)} of the {len(cards)} {kind} cards", str(needed), alternative)

    device_ids = [card_ids[cards.index(card)] for card in devices]
    positions = reserve(name, device_ids, local_rank, local_size, count)
    is_split = any(tf.config.get_logical_device_configuration(card) for card in visible)
    if not is_split and _hide_other_cards(tf, kind, [devices[position] for position in positions]):
        # TensorFlow numbers the cards that stay visible from 0.
        positions = list(range(count))
    return [f"/{kind}:{position}" for position in positions]


def reserve(kind: str, cards: Sequence[str], first: int = 0, stride: int = 1, count: int = 1) -> list[int]:
    """Locks cards that no other tf-examples process holds. If too few are free, it warns and shares some.

    Local rank `first` of `stride` tries its own card, then the same place in each later group of `stride` cards. That
    keeps a job's cards together. It never takes the first choice of another rank, so a job's ranks never share a card.

    Args:
        kind: The kind of card, such as "gpu".
        cards: What the host calls each card.
        first: This process's local rank.
        stride: The number of ranks on this host.
        count: How many cards to take.

    Returns:
        Positions in `cards`, in rising order.
    """
    preferred = list(range(first, len(cards), stride))
    order = preferred + [position for position in range(stride, len(cards)) if position not in preferred]
    locked: list[int] = []
    for position in order:
        if len(locked) < count and _lock(kind, cards[position]):
            locked.append(position)

    taken_by_others = [position for position in order if position not in locked]
    shared = taken_by_others[: count - len(locked)]
    if shared:
        names = ", ".join(cards[position] for position in shared)
        warn(f"no {kind} is free, so this job shares {names} with another")
    return sorted(locked + shared)


def _hide_other_cards(tf: Any, kind: str, chosen: list[Any]) -> bool:
    """Returns False if TensorFlow has started with other cards, and so keeps them."""
    try:
        tf.config.set_visible_devices(chosen, kind)
    except RuntimeError:
        return False
    # Without growth TensorFlow takes a card's whole memory at once. If it has done so already, training still works.
    with contextlib.suppress(RuntimeError):
        for card in chosen:
            tf.config.experimental.set_memory_growth(card, True)
    return True


def _numbering() -> str:
    """Returns a text that processes share if a card's number means the same card to them. It is empty on a plain host.

    A scheduler gives each job its own cards, and numbers them from 0 in each. Slurm says so in its variables. Others,
    such as PBS, show it only by denying a job the device files of the other cards.
    """
    files = sorted(file for pattern in _DEVICE_FILES for file in DEVICE_FOLDER.glob(pattern))
    usable = [file.name for file in files if os.access(file, os.R_OK | os.W_OK)]
    facts = []
    if any(name in os.environ for name in _SLURM_CARD_VARIABLES):
        facts.append(os.environ.get("SLURM_JOB_ID", ""))
    if len(usable) < len(files):
        facts += usable
    return f"{zlib.crc32(' '.join(facts).encode()):08x}-" if facts else ""


def _lock(kind: str, card: str) -> bool:
    """Returns False only if another process holds the card."""
    safe_name = re.sub("[^A-Za-z0-9.-]", "_", card)
    path = LOCK_FOLDER / f"tf-examples-{kind}-{_numbering()}{safe_name}.lock"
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
