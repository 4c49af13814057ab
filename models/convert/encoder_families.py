"""The mappings of all the encoders, by the name of their family."""

from __future__ import annotations

from . import albert, bert, distilbert, electra, roberta

MAPPINGS = {
    "albert": albert.MAPPING,
    "bert": bert.MAPPING,
    "distilbert": distilbert.MAPPING,
    "electra": electra.MAPPING,
    "roberta": roberta.MAPPING,
}


def encoder_family(model_type: object) -> str | None:
    """Return the family that loads checkpoints with this `model_type` in their config.json, if it is an encoder's."""
    for family, mapping in MAPPINGS.items():
        if model_type in (mapping.config.model_type, *mapping.config.other_model_types):
            return family
    return None
