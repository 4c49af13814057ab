"""The question answering task."""
