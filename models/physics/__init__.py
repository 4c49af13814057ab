"""Particle-flow reconstruction."""

from .mlpf import GnnDense, ParticleTransformer
from .mlpf_attention import ParticleAttention

__all__ = ["GnnDense", "ParticleAttention", "ParticleTransformer"]
