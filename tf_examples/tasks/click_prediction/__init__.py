"""The click prediction task."""
