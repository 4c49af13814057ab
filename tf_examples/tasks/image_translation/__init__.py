"""The image translation task."""
