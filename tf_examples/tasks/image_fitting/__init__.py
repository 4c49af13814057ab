"""The image fitting task."""
