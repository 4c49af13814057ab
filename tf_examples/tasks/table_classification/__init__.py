"""The table classification task."""
