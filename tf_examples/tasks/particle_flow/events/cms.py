"""The corrections that particleflow makes to CMS events of version 3 as it reads them."""

from __future__ import annotations

import numpy as np

from tf_examples.models.physics.schemas import SCHEMAS
from tf_examples.tasks.particle_flow.events.columns import Element, Particle

CMS_V3 = SCHEMAS["cms_v3"]

_STORES_NO_PT = 10
_CHARGED = ("charged_hadron", "electron", "muon")
_ANY = CMS_V3.classes[1:]
# On these element types, particles of these classes become that class, since the element cannot show the difference.
_RELABELLING = (
    ((1,), ("neutral_hadron", "photon"), "charged_hadron"),  # tracks
    ((4,), ("charged_hadron", "muon"), "photon"),  # the electromagnetic calorimeter
    ((5, 10, 11), _CHARGED, "neutral_hadron"),  # the hadronic calorimeter, its outer part, and superclusters
    ((8,), _ANY, "hf_electromagnetic"),  # the two parts of the forward calorimeter
    ((9,), _ANY, "hf_hadronic"),
)


def with_missing_pt(elements: np.ndarray) -> np.ndarray:
    """Return the elements, [n, 55], with energy / cosh(eta) as the pt of the type that stores none."""
    filled = elements.copy()
    chosen = elements[:, Element.elemtype] == _STORES_NO_PT
    with np.errstate(over="ignore"):
        filled[chosen, Element.pt] = elements[chosen, Element.energy] / np.cosh(elements[chosen, Element.eta])
    return filled


def relabelled(targets: np.ndarray, elements: np.ndarray) -> np.ndarray:
    """Return the target particles, each with a class that its element can have."""
    changed = targets.copy()
    for element_types, old_names, new_name in _RELABELLING:
        old_classes = [CMS_V3.classes.index(name) for name in old_names]
        chosen = np.isin(elements[:, Element.elemtype], element_types) & np.isin(targets[:, Particle.PDG], old_classes)
        changed[chosen, Particle.PDG] = CMS_V3.classes.index(new_name)
    return changed
