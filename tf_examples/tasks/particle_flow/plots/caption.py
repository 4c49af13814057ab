"""The words on a plot: the detector, the sample and the jets."""

from __future__ import annotations

import re
import textwrap
from dataclasses import dataclass

from tf_examples.models.physics.schemas import Schema
from tf_examples.tasks.particle_flow.events.jets import JetDefinition
from tf_examples.tasks.particle_flow.plots.canvas import Heading

PT = r"$p_\mathrm{T}$"
ETA = r"$\eta$"
MISSING_PT = r"$p_\mathrm{T}^\mathrm{miss}$"

_ALGORITHMS = {"ee_genkt": r"$e^+e^-$ gen-$k_t$ ($p$ = −1)", "antikt": r"Anti-$k_t$"}  # noqa: RUF001
_PUBLISHED_NAME = re.compile(r"(clic_edm|cld_edm|clic_fastsim|cms_pf|delphes)_(\w+?)(_pu10|_nopu)?(_hits)?(_pf)?")
_PROCESSES = {
    "ttbar": r"$\mathrm{t\bar{t}}$",
    "qq": r"$\mathrm{q\bar{q}}$",
    "ww_fullhad": "WW (hadronic)",
    "zz": "ZZ",
    "zh_tautau": r"ZH ($\mathrm{H}\to\tau\tau$)",
    "ztt": r"$\mathrm{Z}\to\tau\tau$",
    "qcd": "QCD",
    "qcd_high_pt": f"high-{PT} QCD",
}
_LONGEST_NAME = 40
_MOST_NAMES = 3


@dataclass(frozen=True)
class Caption:
    """What some events are.

    Attributes:
        schema: Their detector.
        samples: The names of their data sets.
        jets: What counts as a jet.
    """

    schema: Schema
    samples: tuple[str, ...]
    jets: JetDefinition

    def heading(self, event_count: int) -> Heading:
        """Return the lines above a plot. Every data set of particle flow is simulated, and no plot is official."""
        events = f"{event_count:,} event{'' if event_count == 1 else 's'}"
        if self.samples == ("synthetic",):
            return Heading("Synthetic", "Random numbers, no physics", events)
        samples = ", ".join(map(_describe_sample, self.samples))
        if len(self.samples) > _MOST_NAMES or (len(self.samples) > 1 and not all(map(_is_known, self.samples))):
            samples = f"{len(self.samples)} samples"
        if any("fastsim" in name for name in self.samples):
            return Heading("CLIC-like", "Fast simulation, not official", f"{samples}, {events}")
        return Heading(self.schema.detector, "Simulation, not official", f"{samples}, {events}")

    def jet_note(self) -> str:
        """Return the definition of the jets, on two lines."""
        jets = self.jets
        return f"{_ALGORITHMS[jets.algorithm]} jets\n$R$ = {jets.radius:g}, {PT} > {jets.least_pt:g} GeV"

    def class_names(self) -> list[str]:
        """Return the particle classes as words."""
        return [name.replace("_", " ").capitalize().replace("Hf ", "HF ") for name in self.schema.classes]


def _is_known(name: str) -> bool:
    parts = _PUBLISHED_NAME.fullmatch(name)
    return parts is not None and parts[2] in _PROCESSES


def _describe_sample(name: str) -> str:
    parts = _PUBLISHED_NAME.fullmatch(name)
    if parts is None or not _is_known(name):
        # A user's name is plain text, and Matplotlib would read what lies between dollar signs as a formula.
        (shortened, *_) = textwrap.wrap(name, _LONGEST_NAME) or ["events"]
        return shortened.replace("$", r"\$")
    source, process, pileup, hits, _ = parts.groups()
    words = _PROCESSES[process]
    if source.startswith(("clic", "cld")):
        words = r"$e^+e^-\to$ " + words
    if pileup == "_pu10" or (source == "cms_pf" and pileup is None):
        words += " + pileup"
    return words + (" (hits)" if hits else "")
