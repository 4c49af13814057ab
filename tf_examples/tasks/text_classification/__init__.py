"""The text classification task."""
