"""The detectors' layouts. Columns 0 to 5 always mean element type, pt, eta, sin phi, cos phi and energy."""

from __future__ import annotations

from typing import NamedTuple

_CLIC_CLASSES = ("none", "charged_hadron", "neutral_hadron", "photon", "electron", "muon")


class Schema(NamedTuple):
    features: int
    # Including 0, which marks padding.
    element_types: int
    classes: tuple[str, ...]


SCHEMAS = {
    "clic": Schema(17, 3, _CLIC_CLASSES),
    "clic_hits": Schema(15, 3, _CLIC_CLASSES),
    "delphes": Schema(12, 3, _CLIC_CLASSES),
    "cms": Schema(42, 12, (*_CLIC_CLASSES[:3], "hf_hadronic", "hf_electromagnetic", *_CLIC_CLASSES[3:])),
}


def schema_named(name: str) -> Schema:
    if name not in SCHEMAS:
        raise ValueError(f"schema should be one of {', '.join(SCHEMAS)}, not {name!r}")
    return SCHEMAS[name]
