"""Models that make images."""

from .cyclegan import CycleGAN

__all__ = ["CycleGAN"]
