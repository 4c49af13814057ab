"""One shard of simulated events. It runs as a process of its own, without TensorFlow:

python -m tf_examples.data.events.generate PROCESS SEED COUNT FILE
"""

from __future__ import annotations

import sys
from collections.abc import Iterator

import numpy as np
from safetensors.numpy import save_file

from tf_examples.errors import import_extra
from tf_examples.tasks.particle_flow.events.columns import (
    CHARGED_HADRON,
    ELECTRON,
    MUON,
    NEUTRAL_HADRON,
    PHOTON,
    TRACK,
    Y,
    four_vectors,
)
from tf_examples.tasks.particle_flow.events.detector import Particles, detect
from tf_examples.tasks.particle_flow.events.jets import find_jets
from tf_examples.tasks.particle_flow.events.rule_based import reconstruct

PROCESSES = {
    "ttbar": ("Top:ffbar2ttbar(s:gmZ) = on",),
    "qq": ("WeakSingleBoson:ffbar2ffbar(s:gmZ) = on", "23:onMode = off", "23:onIfAny = 1 2 3 4 5"),
    "ww_fullhad": ("WeakDoubleBoson:ffbar2WW = on", "24:onMode = off", "24:onIfAny = 1 2 3 4 5"),
    "zh_tautau": ("HiggsSM:ffbar2HZ = on", "25:onMode = off", "25:onIfAny = 15"),
}
_BEAMS = ("Beams:idA = 11", "Beams:idB = -11", "Beams:eCM = 380", "Print:quiet = on", "Random:setSeed = on")
_CLASSES = {22: PHOTON, 11: ELECTRON, 13: MUON}


def collisions(process: str, seed: int) -> Iterator[Particles]:
    """The visible final particles of each Pythia 8 event."""
    pythia = import_extra("pythia8mc", "simulate").Pythia("", False)
    for setting in (*_BEAMS, *PROCESSES[process], f"Random:seed = {seed % 900_000_000 + 1}"):
        pythia.readString(setting)
    if not pythia.init():
        raise RuntimeError("Pythia did not start")
    while True:
        if not pythia.next():
            continue
        event = pythia.event
        final = [p for p in map(event.at, range(event.size())) if p.isFinal() and p.isVisible() and p.pT() > 0.01]
        if final:
            classes = [_CLASSES.get(p.idAbs(), CHARGED_HADRON if p.isCharged() else NEUTRAL_HADRON) for p in final]
            vectors = [(p.px(), p.py(), p.pz(), p.e()) for p in final]
            yield Particles(np.array(vectors), np.array(classes), np.sign([p.charge() for p in final]))


def events(process: str, seed: int) -> Iterator[dict[str, np.ndarray]]:
    random = np.random.default_rng(seed)
    for particles in collisions(process, seed):
        elements, truth = detect(particles, random)
        # As in the published data, an event needs both tracks and clusters.
        if 0 < np.sum(elements[:, 0] == TRACK) < len(elements):
            real = truth[:, Y.PDG] > 0
            truth[real, Y.jet_idx] = find_jets(four_vectors(truth[real]), "ee_genkt", 5.0, with_members=True)[1]
            yield {"X": elements, "ygen": truth, "ycand": reconstruct(elements)}


def main(process: str, seed: str, count: str, path: str) -> None:
    made = [event for _, event in zip(range(int(count)), events(process, int(seed)), strict=False)]
    arrays = {key: np.concatenate([event[key] for event in made], dtype=np.float32) for key in made[0]}
    save_file({**arrays, "lengths": np.array([len(event["X"]) for event in made])}, path)


if __name__ == "__main__":
    main(*sys.argv[1:])
