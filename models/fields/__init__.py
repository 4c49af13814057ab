"""Narrow MLPs and their input encodings."""

from .config import FieldNetwork, encoding_from_config, network_from_config
from .encodings import FrequencyEncoding, IdentityEncoding, SphericalHarmonics
from .grid import HashGrid
from .mlp import FusedMLP

__all__ = [
    "FieldNetwork",
    "FrequencyEncoding",
    "FusedMLP",
    "HashGrid",
    "IdentityEncoding",
    "SphericalHarmonics",
    "encoding_from_config",
    "network_from_config",
]
