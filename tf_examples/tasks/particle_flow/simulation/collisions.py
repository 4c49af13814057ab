"""Electron-positron collisions at 380 GeV, from Pythia 8."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tf_examples.errors import UsageError, import_extra, suggest
from tf_examples.tasks.particle_flow.events.columns import CHARGED_HADRON, ELECTRON, MUON, NEUTRAL_HADRON, PHOTON

# Pythia's settings for each process.
PROCESSES = {
    "ttbar": ("Top:ffbar2ttbar(s:gmZ) = on",),
    "qq": ("WeakSingleBoson:ffbar2ffbar(s:gmZ) = on", "23:onMode = off", "23:onIfAny = 1 2 3 4 5"),
    "ww_fullhad": ("WeakDoubleBoson:ffbar2WW = on", "24:onMode = off", "24:onIfAny = 1 2 3 4 5"),
    "zh_tautau": ("HiggsSM:ffbar2HZ = on", "25:onMode = off", "25:onIfAny = 15"),
}
_COMMON_SETTINGS = ("Beams:idA = 11", "Beams:idB = -11", "Beams:eCM = 380", "Print:quiet = on", "Random:setSeed = on")
_LARGEST_SEED = 900_000_000
_LEAST_PT = 0.01
_CLASS_OF_CODE = {22: PHOTON, 11: ELECTRON, 13: MUON}


@dataclass(frozen=True)
class Collision:
    """The visible particles that leave one collision.

    Attributes:
        vectors: Their four-vectors, [particles, 4].
        classes: Their classes, [particles].
        charges: The signs of their charges, [particles].
    """

    vectors: np.ndarray
    classes: np.ndarray
    charges: np.ndarray


def check_process(process: str) -> None:
    """Refuse a name that is not one of `PROCESSES`."""
    if process not in PROCESSES:
        raise UsageError(f"no process is called {process}; {suggest(process, PROCESSES)}")


def collisions(process: str, seed: int) -> Iterator[Collision]:
    """Yield collisions of one of `PROCESSES`, without end."""
    check_process(process)
    pythia = import_extra("pythia8mc", "simulate").Pythia("", False)
    for setting in (*_COMMON_SETTINGS, *PROCESSES[process], f"Random:seed = {seed % _LARGEST_SEED + 1}"):
        pythia.readString(setting)
    if not pythia.init():
        raise RuntimeError("Pythia did not start")

    while True:
        if not pythia.next():
            continue
        event = pythia.event
        history = [event.at(number) for number in range(event.size())]
        particles = [particle for particle in history if _can_be_seen(particle)]
        if particles:
            yield Collision(
                vectors=np.array([(each.px(), each.py(), each.pz(), each.e()) for each in particles]),
                classes=np.array([_class_of(particle) for particle in particles]),
                charges=np.sign([particle.charge() for particle in particles]),
            )


def _can_be_seen(particle: Any) -> bool:
    return particle.isFinal() and particle.isVisible() and particle.pT() > _LEAST_PT


def _class_of(particle: Any) -> int:
    hadron = CHARGED_HADRON if particle.isCharged() else NEUTRAL_HADRON
    return _CLASS_OF_CODE.get(particle.idAbs(), hadron)
