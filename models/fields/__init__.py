"""Neural fields: narrow MLPs, and the encodings of their inputs."""

from .encodings import FrequencyEncoding, IdentityEncoding, SphericalHarmonics
from .fused_mlp import FieldNetwork
from .grid import HashGrid
from .mlp import FusedMLP
from .tiny_cuda_nn import encoding_from_config, network_from_config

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
