"""Labelled images, from any of the formats they are kept in."""

from tf_examples.data.classification.detect import open_labelled_images
from tf_examples.data.classification.labelled import LabelledImages, ReadOptions

__all__ = ["LabelledImages", "ReadOptions", "open_labelled_images"]
