"""Particle-flow reconstruction."""

__all__: list[str] = []
