"""Models for tables of clicks."""

from .wide_deep import WideDeep

__all__ = ["WideDeep"]
