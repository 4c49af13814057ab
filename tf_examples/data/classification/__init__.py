"""Labelled images, from any of the formats they are kept in."""

from .detect import open_labelled_images
from .labelled import LabelledImages, Wanted

__all__ = ["LabelledImages", "Wanted", "open_labelled_images"]
