"""Particle-flow reconstruction."""

from .mlpf import GnnDense, ParticleTransformer

__all__ = ["GnnDense", "ParticleTransformer"]
