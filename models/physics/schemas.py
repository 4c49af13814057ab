"""The detectors that MLPF knows, and what their elements and particles look like."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Schema:
    """The layout of one detector's data.

    Attributes:
        name: What `model.schema` calls it.
        features: The number of columns of an element. The first six are the same everywhere; see `columns`.
        element_types: The number of element types, including 0, which marks padding.
        classes: The names of the particle classes. Class 0 means that the element gives no particle.
        used_types: The element types that the attention network has weights for, in the order of those weights.
    """

    name: str
    features: int
    element_types: int
    classes: tuple[str, ...]
    used_types: tuple[int, ...] = (1, 2)

    @property
    def detector(self) -> str:
        """The detector's name, as physicists write it."""
        name, _, _ = self.name.partition("_")
        return "Delphes" if name == "delphes" else name.upper()


_CLIC_CLASSES = ("none", "charged_hadron", "neutral_hadron", "photon", "electron", "muon")
_CMS_CLASSES = (
    "none",
    "charged_hadron",
    "neutral_hadron",
    "hf_hadronic",
    "hf_electromagnetic",
    "photon",
    "electron",
    "muon",
)
_CMS_USED_TYPES = (1, 4, 5, 6, 8, 9, 10, 11)

SCHEMAS = {
    "clic": Schema("clic", features=17, element_types=3, classes=_CLIC_CLASSES),
    "clic_hits": Schema("clic_hits", features=15, element_types=3, classes=_CLIC_CLASSES),
    "delphes": Schema("delphes", features=12, element_types=3, classes=_CLIC_CLASSES),
    "cms": Schema("cms", features=42, element_types=12, classes=_CMS_CLASSES, used_types=_CMS_USED_TYPES),
    # These came with version 3 of the data sets, which left `clic` as it was.
    "cld": Schema("cld", features=17, element_types=3, classes=_CLIC_CLASSES),
    "clic_hits_v3": Schema("clic_hits_v3", features=12, element_types=3, classes=_CLIC_CLASSES),
    "cld_hits": Schema("cld_hits", features=12, element_types=3, classes=_CLIC_CLASSES),
    "cms_v3": Schema(
        "cms_v3", features=55, element_types=12, classes=(*_CMS_CLASSES, "tau"), used_types=_CMS_USED_TYPES
    ),
}


def schema_named(name: str) -> Schema:
    """Return the schema called `name`, or raise a ValueError that lists the choices."""
    if name not in SCHEMAS:
        raise ValueError(f"schema should be one of {', '.join(SCHEMAS)}, not {name!r}")
    return SCHEMAS[name]
